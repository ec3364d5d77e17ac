package keyindex

import (
	"encoding/binary"
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// Beside its own key, a record can be listed under a derived one, which gives the index a second order. These
// keys exist only here. They are reserved, so no scan shows them.
const (
	derivedPrefix = batch.ReservedPrefix + "\x00"
	// An erasure is listed under this and its key, so that it is found among any number of versions.
	erasurePrefix = derivedPrefix + "e"
	// An expiring value is listed under this and its deadline.
	deadlinePrefix = derivedPrefix + "t"
)

func isDerived(key []byte) bool {
	return len(key) >= len(derivedPrefix) && key[0] == 0 && string(key[:len(derivedPrefix)]) == derivedPrefix
}

// derivedKey returns nil for a record that has none.
func derivedKey(r *batch.Record, kind Kind) []byte {
	switch kind {
	case Erasure:
		return append([]byte(erasurePrefix), r.Key...)
	case Expiring:
		ms, _ := r.Deadline()
		return deadlineKey(ms)
	}
	return nil
}

// deadlineKey flips the sign bit, so that the keys sort as the times do.
func deadlineKey(ms int64) []byte {
	return binary.BigEndian.AppendUint64([]byte(deadlinePrefix), uint64(ms)^1<<63)
}

func deadlineOf(key []byte) int64 {
	return int64(binary.BigEndian.Uint64(key[len(deadlinePrefix):]) ^ 1<<63)
}

// ErasedAt returns the offset of the key's last erasure below end, or -1.
func (ix *Index) ErasedAt(key string, end int64) (int64, error) {
	v, err := ix.Latest(erasurePrefix+key, end)
	if v.Kind == 0 && err == nil && len(ix.Runs) > 0 && ix.Runs[0].old != nil {
		v, err = ix.Runs[0].old.erasure(key, end)
	}
	if v.Kind == 0 {
		return -1, err
	}
	return v.Offset, nil
}

// Expiry is a record that has a deadline, in milliseconds. Its key may have been written since.
type Expiry struct {
	Deadline int64
	Version
}

// Expiries appends to page, until that is full, the expiring records in [from, end), in order of deadline and then
// of offset. It starts at the deadline and the offset of first.
func (ix *Index) Expiries(page []Expiry, first Expiry, from, end int64) ([]Expiry, error) {
	later := &Index{Runs: slices.DeleteFunc(slices.Clone(ix.Runs), func(r *Run) bool { return r.End <= from })}
	for _, d := range ix.Memtables {
		if d.hasDeadlines.Load() { // The others are spared being sorted.
			later.Memtables = append(later.Memtables, d)
		}
	}
	firstKey := string(deadlineKey(first.Deadline))
	it := later.Iterate(Range{From: firstKey, To: derivedPrefix + "u"}, end)
	versions := make([]Version, 0, cap(page))
	for len(page) < cap(page) && it.Next() {
		lowest := from
		if string(it.Key) == firstKey {
			lowest = max(from, first.Offset)
		}
		if len(it.Key) != len(firstKey) || it.Version.Offset < lowest {
			continue
		}
		versions, err := later.Versions(versions[:0:cap(page)-len(page)], string(it.Key), lowest, end, false)
		if err != nil {
			return nil, err
		}
		for _, v := range versions {
			page = append(page, Expiry{deadlineOf(it.Key), v})
		}
	}
	return page, it.Err()
}
