package logmeta

import (
	"slices"
	"sort"
)

// maxEpochs bounds a lineage. A position older than that many openings for writing is a gap.
const maxEpochs = 4096

// Epoch names one unbroken run of appends, which began at offset First. Each opening of a log
// starts a new one with its first write.
type Epoch struct {
	ID    uint64 `msgpack:"id"`
	First int64  `msgpack:"first"`
}

// Lineage lists a log's epochs, oldest first, and is never empty.
//
// An offset alone does not name a record: a restored backup, or a log that lost unsynced writes,
// gives the same offsets to other records. But it does so in a new epoch, with a random id. So two
// logs that share an epoch agree on every offset below the point where the first of them left it,
// and an epoch with an offset names one history exactly.
type Lineage []Epoch

// At returns the id of the epoch that wrote the offset before end.
func (l Lineage) At(end int64) uint64 {
	if last := l[len(l)-1]; last.First < end {
		return last.ID
	}
	i := sort.Search(len(l), func(i int) bool { return l[i].First >= end })
	return l[max(i-1, 0)].ID
}

// Holds reports whether a log that ends at logEnd has the offsets below end as epoch id made them.
func (l Lineage) Holds(id uint64, end, logEnd int64) bool {
	for i := len(l) - 1; i >= 0; i-- {
		if l[i].ID == id {
			return end <= logEnd
		}
		logEnd = min(logEnd, l[i].First)
	}
	return false
}

// Extend returns a lineage with a new epoch, which forgets those that ended below start.
func (l Lineage) Extend(e Epoch, start int64) Lineage {
	l = append(slices.Clip(l), e)
	for len(l) > maxEpochs || len(l) > 1 && l[1].First < start {
		l = l[1:]
	}
	return l
}
