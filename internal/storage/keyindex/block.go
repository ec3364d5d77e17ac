package keyindex

import (
	"slices"
	"sort"
	"strings"

	"github.com/foldlog/foldlog/internal/storage/locator"
)

// A block is entries, by key and then by offset, and a checksum. An entry is one version:
//
//   - a uvarint with how many bytes its key shares with the one before, above one of the tags below,
//   - the rest of the key, and
//   - a uvarint with its offset above its kind. The offset counts from the run's From, or for sameKey from the
//     version before.
//
// The first entry of a block shares nothing, so that a search can read it alone.
const (
	blockBytes   = 1 << 10
	blockEntries = 64 // A seek decodes a whole block.

	sameKey    = 0
	sameLength = 1
	newLength  = 2 // The length of the rest follows, as a uvarint.
	tagBits    = 2
	kindBits   = 2

	// maxBlockKeyBytes bounds what a block's keys take once they are decoded, beyond the block's own size.
	maxBlockKeyBytes = 64 << 10
)

// block is a decoded block, which can be stepped through in either direction.
type block struct {
	keys    []byte
	entries []blockEntry
	hints   []locator.Hint // Only format 1 has them.
}

// The versions of one key have the same start.
type blockEntry struct {
	offset     int64
	start, end uint32
	kind       Kind
}

func (b *block) keyAt(i int) []byte { return b.keys[b.entries[i].start:b.entries[i].end] }

func (r *Run) blocks() int64 {
	if r.old != nil {
		return r.old.Groups()
	}
	if n := len(r.shards); n > 0 {
		return r.shards[n-1].FirstBlock + r.shards[n-1].Blocks
	}
	return 0
}

// fence returns where a shard's block lies. The block's checksum vouches for that.
func (r *Run) fence(s *shard, n int64) (position, size int64, _ error) {
	data, err := r.slice(s.FencesAt+8*(n-s.FirstBlock), 16)
	if err != nil {
		return 0, 0, err
	}
	position = int64(le.Uint64(data))
	return position, int64(le.Uint64(data[8:])) - position, nil
}

// load checks and decodes the run's nth block.
func (r *Run) load(n int64, b *block) error {
	b.keys, b.entries, b.hints = b.keys[:0], b.entries[:0], b.hints[:0]
	if r.old != nil {
		return r.old.load(n, b)
	}
	s := &r.shards[sort.Search(len(r.shards), func(i int) bool { return r.shards[i].FirstBlock > n })-1]
	position, size, err := r.fence(s, n)
	if err != nil {
		return err
	}
	data, err := r.slice(position, size)
	if err != nil {
		return err
	}
	// The checksum has the block's number, so that no fence can lead to another block.
	if size <= sumBytes || r.sum(data[:size-sumBytes], -n) != le.Uint32(data[size-sumBytes:]) || !b.decode(data[:size-sumBytes], r.From) {
		return ErrDamaged
	}
	return nil
}

func (b *block) decode(data []byte, from int64) bool {
	keys, entries := b.keys, b.entries
	var e blockEntry
	for at := 0; at < len(data); {
		head, next := uvarint(data, at)
		base := e.offset
		if tag := head & (1<<tagBits - 1); tag != sameKey {
			shared, length := head>>tagBits, uint64(e.end-e.start)
			rest := length - shared
			if tag != sameLength {
				rest, next = uvarint(data, next)
			}
			if next < 0 || shared > length || rest > uint64(len(data)-next) || len(keys) > maxBlockKeyBytes+len(data) {
				return false
			}
			start := len(keys)
			keys = appendKey(keys, int(e.start), int(shared), data[next:], int(rest))
			e.start, e.end, next, base = uint32(start), uint32(len(keys)), next+int(rest), from
		}
		word, next := uvarint(data, next)
		if next < 0 {
			return false
		}
		e.offset, e.kind, at = base+int64(word>>kindBits), Kind(word&(1<<kindBits-1))+1, next
		entries = append(entries, e)
	}
	b.keys, b.entries = keys, entries
	return true
}

// appendKey appends the shared bytes from keys[previous:], and the first rest of data. Short parts are copied
// as whole words, which spares two calls.
func appendKey(keys []byte, previous, shared int, data []byte, rest int) []byte {
	const word = 16
	n := len(keys)
	if shared > word || rest > word || len(data) < word || cap(keys)-n < 2*word {
		keys = slices.Grow(keys, shared+rest+2*word)
		return append(append(keys, keys[previous:previous+shared]...), data[:rest]...)
	}
	keys = keys[:n+2*word]
	first := [word]byte(keys[previous:])
	*(*[word]byte)(keys[n:]) = first
	*(*[word]byte)(keys[n+shared:]) = [word]byte(data)
	return keys[:n+shared+rest]
}

// uvarint returns the number at data[at:] and the position after it. A negative position is an error, and
// passes through.
func uvarint(data []byte, at int) (n uint64, _ int) {
	for shift := uint(0); uint(at) < uint(len(data)); shift += 7 {
		c := data[at]
		n, at = n|uint64(c&0x7f)<<(shift&63), at+1
		if c < 0x80 {
			return n, at
		}
	}
	return 0, -1
}

// search returns the last block that starts before the given version, or else 0. It checks no block, so the
// answer is only where to begin.
func (r *Run) search(key string, offset int64) (int64, error) {
	if r.old != nil {
		return r.old.GroupOf(key)
	}
	s := r.shardOf(key)
	low, high := s.FirstBlock, s.FirstBlock+s.Blocks
	for high-low > 1 {
		mid := (low + high) / 2
		position, size, err := r.fence(s, mid)
		if err != nil {
			return 0, err
		}
		data, err := r.slice(position, size)
		if err != nil {
			return 0, err
		}
		length, at := uvarint(data, 1)
		if at < 0 || length > uint64(len(data)-at) {
			return 0, ErrDamaged
		}
		word, _ := uvarint(data, at+int(length))
		if before(data[at:][:length], r.From+int64(word>>kindBits), key, offset) {
			low = mid
		} else {
			high = mid
		}
	}
	return low, nil
}

// before reports whether one version sorts before another.
func before(key []byte, offset int64, otherKey string, otherOffset int64) bool {
	order := strings.Compare(view(key), otherKey)
	return order < 0 || order == 0 && offset < otherOffset
}

// small reports whether the block's memory is worth keeping for another.
func (b *block) small() bool { return cap(b.keys) <= 64<<10 && cap(b.entries) <= 4<<10 }
