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

// ExpiryRange is the expiring records in [From, End), in order of deadline and then of offset: from the deadline
// and the offset of First, up to and including the deadline Until.
type ExpiryRange struct {
	First            Expiry
	Until, From, End int64
}

// Expiries returns the first records of a range, at most limit.
func (ix *Index) Expiries(in ExpiryRange, limit int) (page []Expiry, _ error) {
	if in.Until < in.First.Deadline {
		return nil, nil
	}
	later := &Index{Runs: slices.DeleteFunc(slices.Clone(ix.Runs), func(r *Run) bool { return r.End <= in.From })}
	for _, d := range ix.Memtables {
		if d.hasDeadlines.Load() { // The others are spared being sorted.
			later.Memtables = append(later.Memtables, d)
		}
	}
	firstKey := string(deadlineKey(in.First.Deadline))
	it := later.Iterate(Range{From: firstKey, To: string(deadlineKey(in.Until)) + "\x00"}, in.End)
	var versions []Version
	for len(page) < limit && it.Next() {
		lowest := in.From
		if string(it.Key) == firstKey {
			lowest = max(in.From, in.First.Offset)
		}
		if len(it.Key) != len(firstKey) || it.Version.Offset < lowest {
			continue
		}
		versions = slices.Grow(versions, limit)
		found, err := later.Versions(versions[:0:limit-len(page)], string(it.Key), lowest, in.End, false)
		if err != nil {
			return nil, err
		}
		for _, v := range found {
			page = append(page, Expiry{deadlineOf(it.Key), v})
		}
	}
	if err := it.Err(); err != nil {
		return nil, err
	}
	return page, nil
}
