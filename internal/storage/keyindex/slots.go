package keyindex

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// lookahead is how many keys' cache misses are overlapped.
const lookahead = 32

// slot is the two words of a snapshot's slot.
type slot struct {
	entry uint64
	place place
}

// hashTable reads the entries back, which costs less memory than keeping each one's hash and place.
func (w *Writer) hashTable() ([]slot, error) {
	if w.err != nil {
		return nil, w.err
	}
	h := &w.header
	in := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(w.file, headerBytes, w.flushed), bytes.NewReader(w.buf)),
		int(min(h.EntryBytes, copyStep))+w.longestKey+2*binary.MaxVarintLen64)
	slots := make([]slot, h.Slots)
	type pending struct {
		slot
		home int64
	}
	group := make([]pending, 0, lookahead)
	for position := int64(0); position < h.EntryBytes; {
		hash, at, size, err := w.readEntry(in, h.EntryBytes-position)
		if err != nil {
			return nil, err
		}
		home, tag := slotOf(hash, h.Slots)
		prefetch.Value(&slots[home])
		group = append(group, pending{slot{tag | uint64(position+1), at}, home})
		position += size
		if len(group) == lookahead || position >= h.EntryBytes {
			for _, p := range group {
				insert(slots, p.home, p.slot)
			}
			group = group[:0]
		}
	}
	return slots, nil
}

// readEntry returns the hash of the next entry's key, the place of its last record, and its size.
func (w *Writer) readEntry(in *bufio.Reader, left int64) (hash uint64, at place, size int64, err error) {
	head, err := in.Peek(int(min(int64(w.longestKey)+2*binary.MaxVarintLen64, left)))
	if err != nil {
		return 0, 0, 0, err
	}
	length, n := binary.Uvarint(head)
	count, m := binary.Uvarint(head[max(n, 0):])
	if n <= 0 || m <= 0 || length > uint64(len(head)-n-m) || count == 0 || count > uint64(left) {
		return 0, 0, 0, fmt.Errorf("%s does not read back as it was written", w.path)
	}
	hash, size = xxhash.Sum64(head[n+m:][:length]), int64(n+m)+int64(length)+int64(count)*versionSize
	if _, err := in.Discard(int(size - versionSize)); err != nil {
		return 0, 0, 0, err
	}
	last, err := in.Peek(versionSize)
	if err != nil {
		return 0, 0, 0, err
	}
	at = placeOf(decodeVersion(last, 0), &w.header)
	_, err = in.Discard(versionSize)
	return hash, at, size, err
}

func decodeVersion(data []byte, generation int64) Version {
	word := le.Uint64(data)
	hint := partition.Hint{Batch: le.Uint32(data[8:]), Record: le.Uint32(data[12:]), Check: le.Uint32(data[16:])}
	return Version{int64(word >> 2), hint, Kind(word & 3), generation}
}

// insert gives up where find would, which then falls back on binary search.
func insert(slots []slot, i int64, s slot) {
	for probes, twins := 0, 0; probes < maxProbes && twins < maxTwins; probes++ {
		if slots[i].entry == 0 {
			slots[i] = s
			return
		}
		if hasTag(slots[i].entry, s.entry) {
			twins++
		}
		i++
		if i == int64(len(slots)) {
			i = 0
		}
	}
}
