package keyindex

import (
	"slices"
	"sort"
	"strings"

	"github.com/foldlog/foldlog/internal/storage/locator"
)

// A block is versions, by key and then by offset. It has their number, the heads of four columns, the columns, the
// bytes that each key does not share with the one before, and a checksum. The first key shares nothing, so that a
// search can read it alone.
const (
	blockBytes   = 1 << 10
	blockEntries = 64 // A seek decodes a whole block.

	// maxBlockKeyBytes bounds what a block's keys take once they are decoded, beyond the block's own size.
	maxBlockKeyBytes = 64 << 10
)

// These are a block's columns.
const (
	sharedColumn = iota // how many bytes the key shares with the one before
	lengthColumn        // of the whole key
	offsetColumn
	kindColumn
	columns
)

// blockFields are the columns' numbers.
type blockFields [columns][blockEntries]uint64

// blockHead says where the parts of an encoded block lie.
type blockHead struct {
	count   int
	columns [columns]column
	keysAt  int
}

// read reports whether the columns lie within data.
func (h *blockHead) read(data []byte) bool {
	if len(data) == 0 || data[0] == 0 || data[0] > blockEntries {
		return false
	}
	at := 1
	for i := range h.columns {
		at = h.columns[i].readHead(data, at)
	}
	if at < 0 {
		return false
	}
	h.count = int(data[0])
	for i := range h.columns {
		c := &h.columns[i]
		c.start, at = 8*uint(at), at+(h.count*int(c.width)+7)/8
	}
	h.keysAt = at
	return at <= len(data)
}

// appendBlock encodes the first count of fields, and the keys' own bytes.
func appendBlock(data []byte, fields *blockFields, count int, keys []byte) []byte {
	var all [columns]column
	data = append(data, byte(count))
	for i := range all {
		all[i] = columnOf(fields[i][:count])
		data = all[i].appendHead(data)
	}
	for i := range all {
		data = all[i].appendNumbers(data, fields[i][:count])
	}
	return append(data, keys...)
}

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
	if size <= sumBytes || r.sum(data[:size-sumBytes], -n) != le.Uint32(data[size-sumBytes:]) || !b.decode(data[:size-sumBytes]) {
		return ErrDamaged
	}
	return nil
}

func (b *block) decode(data []byte) bool {
	var h blockHead
	if !h.read(data) {
		return false
	}
	var fields blockFields
	for i := range h.columns {
		h.columns[i].unpack(data, fields[i][:h.count])
	}
	b.entries = slices.Grow(b.entries, h.count)[:h.count]
	for i := range min(len(b.entries), blockEntries) {
		b.entries[i].offset, b.entries[i].kind = int64(fields[offsetColumn][i]), Kind(fields[kindColumn][i])
	}
	return b.decodeKeys(data, h.keysAt, &fields)
}

// decodeKeys takes the keys' own bytes from data[at:].
func (b *block) decodeKeys(data []byte, at int, fields *blockFields) bool {
	const word = 8
	keys, entries, start, end := b.keys[:cap(b.keys)], b.entries, 0, 0
	var low, high uint64 // These are the last key's first two words.
	for i := range min(len(entries), blockEntries) {
		if shared, length := fields[sharedColumn][i], fields[lengthColumn][i]; shared != length || length != uint64(end-start) {
			if shared > min(length, uint64(end-start)) || length-shared > uint64(len(data)-at) || end > maxBlockKeyBytes+len(data) {
				return false
			}
			shared, length := int(shared), int(length)
			if len(keys)-end < length+2*word {
				keys = slices.Grow(keys[:end], length+2*word)
				keys = keys[:cap(keys)]
			}
			// A short key is put together in registers. Reading the last back from memory would wait for its stores.
			if from := at - shared; length <= 2*word && from >= 0 && from+2*word <= len(data) {
				own, out, mask := (*[2 * word]byte)(data[from:]), (*[2 * word]byte)(keys[end:]), &firstBytes[shared&31]
				low, high = low&mask[0]|le.Uint64(own[:])&^mask[0], high&mask[1]|le.Uint64(own[word:])&^mask[1]
				le.PutUint64(out[:], low)
				le.PutUint64(out[word:], high)
			} else {
				copy(keys[end:], keys[start:start+shared])
				copy(keys[end+shared:], data[at:at+length-shared])
				low, high = le.Uint64(keys[end:]), le.Uint64(keys[end+word:])
			}
			start, end, at = end, end+length, at+length-shared
		}
		entries[i].start, entries[i].end = uint32(start), uint32(end)
	}
	b.keys = keys[:end]
	return true
}

// firstBytes masks so many bytes of two words.
var firstBytes = func() (masks [32][2]uint64) {
	for n := range masks {
		masks[n] = [2]uint64{1<<(8*n) - 1, 1<<max(8*n-64, 0) - 1}
	}
	return masks
}()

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
		var h blockHead
		if !h.read(data) {
			return 0, ErrDamaged
		}
		length := h.columns[lengthColumn].at(data, 0)
		if length > uint64(len(data)-h.keysAt) {
			return 0, ErrDamaged
		}
		if before(data[h.keysAt:][:length], int64(h.columns[offsetColumn].at(data, 0)), key, offset) {
			low = mid
		} else {
			high = mid
		}
	}
	return low, nil
}

// before reports whether one version sorts before another.
func before(key []byte, offset int64, otherKey string, otherOffset int64) bool {
	order := strings.Compare(AsString(key), otherKey)
	return order < 0 || order == 0 && offset < otherOffset
}

// small reports whether the block's memory is worth keeping for another.
func (b *block) small() bool { return cap(b.keys) <= 64<<10 && cap(b.entries) <= 4<<10 }
