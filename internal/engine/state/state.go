// Package state is the fold of a log: the immutable states that readers pin, and the machine that
// makes each from the last. It does not know how records get into the log.
package state

import (
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// State is a table as of one offset: a set of segments, a key index, and an end.
//
// A read of a pinned state is exact without any lock. Segments and memtables only grow, and every
// read names the end at which it stops, so whatever is written later lies out of its sight. A change
// of any other kind, such as a swap or a trim, makes new files for a new state, and the old ones stay
// open until the last pin on them has gone.
type State struct {
	*pinnedFiles
	End int64
	// ErasureEnd is one above the last erasure.
	ErasureEnd int64
	// PlainFrom is an offset from which no committed record has a reserved key, or any header.
	PlainFrom int64

	vacancies *vacancies // All states that continue one load share them.
	closed    bool
}

// pinnedFiles keeps a state's segments and index open. Most writes only advance End, so consecutive
// states share one, and publishing touches no reference count.
type pinnedFiles struct {
	Set *partition.SegmentSet

	opts    *Options
	index   atomic.Pointer[keyindex.Index]
	rebuild sync.Mutex      // It lets one reader rebuild a damaged index for all.
	runs    []*keyindex.Run // These are held: those of the index, and of any that it has replaced.

	refs    refs.Count
	lookups refs.Brief // Its owner is refs, for as long as that has a holder.
}

// newPinnedFiles takes over the caller's hold on set, and takes one of its own on each run.
func newPinnedFiles(opts *Options, set *partition.SegmentSet, ix *keyindex.Index) *pinnedFiles {
	f := &pinnedFiles{Set: set, opts: opts, runs: ix.Runs}
	ix.Acquire()
	f.index.Store(ix)
	return f
}

// Acquire adds a pin. The caller must have one already.
func (f *pinnedFiles) Acquire() { f.refs.Acquire() }

// Release ends a pin.
func (f *pinnedFiles) Release() {
	if !f.refs.Release() {
		return
	}
	last := f.lookups.Retire()
	if last {
		f.free()
	}
}

func (f *pinnedFiles) free() {
	keyindex.Release(f.runs)
	f.Set.Release()
}

// Name is the table's name with its partition, for messages.
func (s *State) Name() string { return s.opts.Name }

// Log returns the state's records.
func (s *State) Log() partition.Extent { return partition.Extent{SegmentSet: s.Set, End: s.End} }

// Start is the first offset that the log still has.
func (s *State) Start() int64 { return s.Set.Meta.Start }
