package keyindex

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
)

// headOf returns a key's first eight bytes, padded with zeros. Keys whose heads differ are in the order of those.
func headOf(key string) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64([]byte(key[:8]))
	}
	var head [8]byte
	copy(head[:], key)
	return binary.BigEndian.Uint64(head[:])
}

// A sorter orders words, each of which has a few bytes of a key above the key's id. Those bytes decide most
// comparisons without a cache miss.
type sorter struct {
	*Memtable
	idMask    uint64
	headBytes int
	scratch   []uint64
}

// sorted returns the ids in (from, to], in the byte order of their keys.
func (d *Memtable) sorted(from, to uint32) []uint32 {
	ids := make([]uint32, to-from)
	for i := range ids {
		ids[i] = from + uint32(i) + 1
	}
	// Keys that grow with time come in order.
	if slices.IsSortedFunc(ids, func(a, b uint32) int { return bytes.Compare(d.key(a), d.key(b)) }) {
		return ids
	}
	words, idBytes := make([]uint64, len(ids)), (bits.Len32(to)+7)/8
	for i, id := range ids {
		words[i] = uint64(id)
	}
	s := sorter{Memtable: d, idMask: 1<<(8*idBytes) - 1, headBytes: 8 - idBytes}
	s.sortFrom(words, 0)
	for i, word := range words {
		ids[i] = uint32(word & s.idMask)
	}
	return ids
}

func (s *sorter) keyOf(word uint64) []byte { return s.key(uint32(word & s.idMask)) }

// tail returns a key from a depth on, which may lie beyond its end.
func (s *sorter) tail(word uint64, depth int) []byte {
	key := s.keyOf(word)
	return key[min(depth, len(key)):]
}

// sortFrom sorts keys that agree on their first depth bytes, if those that are shorter are padded with zeros.
func (s *sorter) sortFrom(words []uint64, depth int) {
	const few = 8
	if len(words) <= few {
		s.sortByKey(words)
		return
	}
	depth += s.sharedFrom(words, depth)
	longer := false
	for i, word := range words {
		tail := s.tail(word, depth)
		words[i], longer = headOf(AsString(tail))&^s.idMask|word&s.idMask, longer || len(tail) > 0
	}
	if !longer {
		s.sortByKey(words)
		return
	}
	s.sortByHead(words)
	for len(words) > 0 {
		same := 1
		for same < len(words) && words[same]^words[0] <= s.idMask {
			same++
		}
		if same > 1 {
			s.sortFrom(words[:same], depth+s.headBytes)
		}
		words = words[same:]
	}
}

func (s *sorter) sortByKey(words []uint64) {
	slices.SortFunc(words, func(a, b uint64) int { return bytes.Compare(s.keyOf(a), s.keyOf(b)) })
}

// sharedFrom returns how many more bytes all of the keys share.
func (s *sorter) sharedFrom(words []uint64, depth int) int {
	shared := s.tail(words[len(words)-1], depth)
	for i := 0; i < len(words) && len(shared) > 0; i++ {
		shared = shared[:commonPrefix(shared, s.tail(words[i], depth))]
	}
	return len(shared)
}

// sortByHead is a radix sort, on the eight highest bits in which the heads differ.
func (s *sorter) sortByHead(words []uint64) {
	const few = 24
	if len(words) <= few {
		for i, word := range words {
			for ; i > 0 && word < words[i-1]; i-- {
				words[i] = words[i-1]
			}
			words[i] = word
		}
		return
	}
	var differing uint64
	for _, word := range words {
		differing |= word ^ words[0]
	}
	if differing <= s.idMask {
		return
	}
	shift := uint(bits.Len64(differing)-8) & 63
	var next [256]uint32 // each bucket's size, then its start, and in the end its end
	for _, word := range words {
		next[byte(word>>shift)]++
	}
	start := uint32(0)
	for b, size := range &next {
		next[b], start = start, start+size
	}
	s.scratch = slices.Grow(s.scratch[:0], len(words))[:len(words)]
	for _, word := range words {
		b := byte(word >> shift)
		s.scratch[next[b]] = word
		next[b]++
	}
	copy(words, s.scratch)
	start = 0
	for _, end := range &next {
		if end-start > 1 {
			s.sortByHead(words[start:end])
		}
		start = end
	}
}
