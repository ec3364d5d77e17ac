// Package keyindex maps each key to the offsets of its records. It is a cache of the log, and can be rebuilt
// from it.
//
// An index is layers, each of which covers one range of offsets: immutable runs in files, oldest first, under
// memtables of what was written since. A full memtable is written out as a run, and neighbouring runs are
// merged, so that a table has few. A run holds offsets and no positions, so cleaning does not outdate it. It
// may then name records that the log no longer has, but never as a key's last value.
//
// Whatever reads an Index may touch a run's mapping, and must run under Guard.
package keyindex

import (
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keysnapshot"
	"github.com/foldlog/foldlog/internal/storage/locator"
)

// ErrDamaged is a run that cannot be trusted. The remedy is to rebuild the index from the log.
var ErrDamaged = keysnapshot.ErrDamaged

// Guard runs read, which touches no mapping but a run's, and turns a fault into ErrDamaged.
func Guard(read func() error) error { return keysnapshot.Guard(read) }

// Kind is what a record does to its key.
type Kind uint8

// The zero Kind means that there is no record.
const (
	Value Kind = iota + 1
	Tombstone
	Erasure  // a tombstone that takes the key's past with it
	Expiring // a value that has a deadline, which only its record tells
)

// HasValue reports whether a record of this kind gives its key a value.
func (k Kind) HasValue() bool { return k == Value || k == Expiring }

// KindOf returns the kind of a record that has a key.
func KindOf(r *batch.Record) Kind {
	if _, expires := r.Deadline(); expires {
		return Expiring
	}
	switch {
	case r.Value != nil:
		return Value
	case r.Erases():
		return Erasure
	}
	return Tombstone
}

// Version is one record of a key. The offset is the truth; compaction may have outdated the hint,
// or removed the record if a later one exists.
type Version struct {
	Offset int64
	locator.Hint
	Kind       Kind
	Generation int64 // of the log, no later than when the hint was taken; or partition.NoHint
}

// Live reports whether v, as a key's latest version, gives it a value in a log that begins at start.
func (v Version) Live(start int64) bool { return v.Kind.HasValue() && v.Offset >= start }

// Index is the layers of a key index. Only the last memtable grows, and every read names the offset that it
// ends at, so an Index and an end are together immutable.
type Index struct {
	Runs      []*Run      // oldest first
	Memtables []*Memtable // oldest first; each starts where the layer before it ends
}

// Acquire adds a holder to each run. The caller must be one already.
func (ix *Index) Acquire() {
	for _, r := range ix.Runs {
		r.Acquire()
	}
}

// Release undoes Acquire.
func (ix *Index) Release() { Release(ix.Runs) }

// Active returns the last memtable.
func (ix *Index) Active() *Memtable { return ix.Memtables[len(ix.Memtables)-1] }

// RunsEnd is the offset at which the runs end and the memtables begin.
func (ix *Index) RunsEnd() int64 { return ix.Memtables[0].Start }

// Freeze returns an index in which the memtables so far end at end, under a new one.
func (ix *Index) Freeze(end, generation int64) *Index {
	return &Index{ix.Runs, append(slices.Clip(ix.Memtables), NewMemtable(end, generation))}
}

// Tail measures the memtables together.
func (ix *Index) Tail() (total Size) {
	for _, d := range ix.Memtables {
		size := d.Size()
		total = Size{total.Records + size.Records, total.LogBytes + size.LogBytes, total.HeapBytes + size.HeapBytes}
	}
	return total
}

// Replace returns an index that has run in place of inputs, or nil if ix does not have those side by side.
func (ix *Index) Replace(inputs []*Run, run *Run) *Index {
	i := slices.Index(ix.Runs, inputs[0])
	if i < 0 || !slices.Equal(ix.Runs[i:min(i+len(inputs), len(ix.Runs))], inputs) {
		return nil
	}
	return &Index{slices.Concat(ix.Runs[:i], []*Run{run}, ix.Runs[i+len(inputs):]), ix.Memtables}
}

// Extend returns an index that has run in place of the first memtable of source, from which it was written.
// It returns nil if ix no longer has that memtable over the same past.
func (ix *Index) Extend(source *Index, run *Run) *Index {
	if ix.Memtables[0] != source.Memtables[0] || ix.lastLink() != source.lastLink() {
		return nil
	}
	return &Index{append(slices.Clip(ix.Runs), run), slices.Clone(ix.Memtables[1:])}
}

func (ix *Index) lastLink() uint64 {
	if len(ix.Runs) == 0 {
		return 0
	}
	return ix.Runs[len(ix.Runs)-1].EndLink
}

// WithoutExpired returns ix less the runs that lie wholly below start, or ix itself if there are none.
func (ix *Index) WithoutExpired(start int64) *Index {
	if len(ix.Runs) == 0 || ix.Runs[0].End > start {
		return ix
	}
	return &Index{slices.DeleteFunc(slices.Clone(ix.Runs), func(r *Run) bool { return r.End <= start }), ix.Memtables}
}
