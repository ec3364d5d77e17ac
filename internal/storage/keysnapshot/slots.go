package keysnapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

// lookahead is how many keys' cache misses are overlapped.
const lookahead = 32

// hashTable reads the entries back, which costs less memory than keeping each one's hash.
func (w *Writer) hashTable() ([]uint64, error) {
	if w.err != nil {
		return nil, w.err
	}
	h := &w.header
	in := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(w.file, headerBytes, w.flushed), bytes.NewReader(w.buf)),
		int(min(h.EntryBytes, copyStep))+w.longestKey+2*binary.MaxVarintLen64)
	slots := make([]uint64, h.Slots)
	type pending struct {
		slot uint64
		home int64
	}
	group := make([]pending, 0, lookahead)
	for position := int64(0); position < h.EntryBytes; {
		hash, size, err := w.readEntry(in, h.EntryBytes-position)
		if err != nil {
			return nil, err
		}
		home, tag := slotOf(hash, h.Slots)
		prefetch.Value(&slots[home])
		group = append(group, pending{tag | uint64(position+1), home})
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

// readEntry returns the hash of the next entry's key, and its size.
func (w *Writer) readEntry(in *bufio.Reader, left int64) (hash uint64, size int64, err error) {
	head, err := in.Peek(int(min(int64(w.longestKey)+2*binary.MaxVarintLen64, left)))
	if err != nil {
		return 0, 0, err
	}
	length, n := binary.Uvarint(head)
	count, m := binary.Uvarint(head[max(n, 0):])
	if n <= 0 || m <= 0 || length > uint64(len(head)-n-m) || count == 0 || count > uint64(left) {
		return 0, 0, fmt.Errorf("%s does not read back as it was written", w.path)
	}
	hash, size = xxhash.Sum64(head[n+m:][:length]), int64(n+m)+int64(length)+int64(count)*versionSize
	_, err = in.Discard(int(size))
	return hash, size, err
}

// insert gives up where find would, which then falls back on binary search.
func insert(slots []uint64, i int64, s uint64) {
	for probes, twins := 0, 0; probes < maxProbes && twins < maxTwins; probes++ {
		if slots[i] == 0 {
			slots[i] = s
			return
		}
		if hasTag(slots[i], s) {
			twins++
		}
		i++
		if i == int64(len(slots)) {
			i = 0
		}
	}
}
