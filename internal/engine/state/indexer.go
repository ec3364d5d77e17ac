package state

import (
	"context"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// A tailLimit is how long the memtables may get before they are merged into a new snapshot.
type tailLimit struct {
	records, bytes int64
	// scaled lets them also reach a fixed share of the snapshot, so that merging costs a constant
	// for each record however large the table is.
	scaled bool
}

var (
	runningTail = tailLimit{records: 512 << 10, bytes: 64 << 20, scaled: true}
	closingTail = tailLimit{records: 8 << 10, bytes: 4 << 20}
)

func longTail(ix *keyindex.Index, limit tailLimit) bool {
	if s := ix.Snapshot; s != nil && limit.scaled {
		// A new key takes more of the heap than another version of one.
		limit.records, limit.bytes = max(limit.records, s.Keys/4+(s.Versions-s.Keys)/2), max(limit.bytes, 4*s.Size())
	}
	records, bytes := ix.Tail()
	return records >= limit.records || bytes >= limit.bytes
}

// staleHints reports whether the cleaner has moved or removed records that ix knows.
func staleHints(ix *keyindex.Index, meta *logmeta.Meta) bool {
	return ix.Generation() < meta.Generation
}

// Indexer saves a machine's key index, so that memory stays bounded and an opening replays little.
//
// A save freezes the memtables under a new one, merges them with the last snapshot into a new file
// while writes go on, and publishes a state that uses that file. The log is synced first, so a
// snapshot never covers a record that a power cut could take.
type Indexer struct {
	machine    *Machine
	beforeSave func() error
	afterSave  func()

	mu     sync.Mutex // It is held for a whole save.
	pruned bool       // No unused snapshot is left.
}

// NewIndexer returns an indexer for m. beforeSave must make durable all that has been applied, and
// whatever an Observer has derived from it, since an opening will no longer replay those records.
func NewIndexer(m *Machine, beforeSave func() error, afterSave func()) *Indexer {
	return &Indexer{machine: m, beforeSave: beforeSave, afterSave: afterSave}
}

// Outdated reports whether the cleaner has moved or removed records that the index knows.
func (x *Indexer) Outdated() bool {
	s := x.machine.Last()
	return staleHints(s.index.Load(), s.Set.Meta)
}

// SaveIfDue saves if the memtables are large, or the snapshot is outdated. While the cleaner works,
// each swap would call for another save, so an outdated snapshot then waits.
func (x *Indexer) SaveIfDue(ctx context.Context, cleaning bool) error {
	if !x.due(runningTail, cleaning) {
		x.machine.indexAsked.Store(false)
		return nil
	}
	return x.Save(ctx)
}

// SaveForClose saves if the next opening would otherwise replay much.
func (x *Indexer) SaveForClose() error {
	if !x.due(closingTail, false) {
		return nil
	}
	return x.Save(context.Background())
}

func (x *Indexer) due(limit tailLimit, cleaning bool) bool {
	s := x.machine.Last()
	ix, meta := s.index.Load(), s.Set.Meta
	return len(ix.Memtables) > 1 || longTail(ix, limit) || !cleaning && staleHints(ix, meta) ||
		meta.Settings.MaxCompactionLag > 0 && ix.Snapshot != nil && ix.Snapshot.Start < meta.Start
}

// Save saves the index as of now, unless the last snapshot has it all.
func (x *Indexer) Save(ctx context.Context) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	defer x.pruneLocked()
	for {
		s, fresh, err := x.machine.freeze()
		if s == nil {
			return err
		}
		err = x.mergeFrozenLocked(ctx, s)
		s.Release()
		if err != nil {
			return err
		}
		x.machine.indexAsked.Store(false)
		if fresh {
			return nil
		}
	}
}

// freeze pins a state in which every memtable but the last is to be merged, or returns nil if there is
// nothing to save. Memtables that a failed merge left frozen go first, so that they cannot pile up.
func (m *Machine) freeze() (s *State, fresh bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, err = m.draftLocked()
	if err != nil || m.suspended.Load() {
		return nil, false, err
	}
	ix, meta := s.index.Load(), s.Set.Meta
	fresh = len(ix.Memtables) == 1
	if fresh {
		saved := ix.Snapshot != nil && ix.Snapshot.End == s.End && ix.Snapshot.Start == meta.Start
		if (saved || s.End == 0) && !staleHints(ix, meta) {
			m.publishLocked(s)
			return nil, false, nil
		}
		m.setIndexLocked(s, ix.Freeze(s.End, meta.Generation))
	}
	m.publishLocked(s)
	s.Acquire()
	return s, fresh, nil
}

func (x *Indexer) mergeFrozenLocked(ctx context.Context, s *State) error {
	if err := x.beforeSave(); err != nil {
		return err
	}
	active := s.index.Load().Active()
	var snapshot *keyindex.Snapshot
	err := s.withIndex(func(ix *keyindex.Index) (err error) {
		frozen := &keyindex.Index{Snapshot: ix.Snapshot, Memtables: ix.Memtables[:len(ix.Memtables)-1]}
		snapshot, err = keyindex.Merge(ctx, s.opts.Env.FS, frozen, partition.Extent{SegmentSet: s.Set, End: active.Start}, s.ErasureEnd)
		return err
	})
	if err != nil {
		return err
	}
	defer snapshot.Release()
	x.afterSave()
	x.pruned = false
	return x.machine.useSnapshot(snapshot, active)
}

// useSnapshot publishes a state in which snapshot stands for all before the memtable first.
func (m *Machine) useSnapshot(snapshot *keyindex.Snapshot, first *keyindex.Memtable) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	draft, err := m.draftLocked()
	if err != nil {
		return err
	}
	memtables := draft.index.Load().Memtables
	m.setIndexLocked(draft, &keyindex.Index{Snapshot: snapshot, Memtables: slices.Clone(memtables[slices.Index(memtables, first):])})
	m.publishLocked(draft)
	return nil
}

// Exclude runs work while no save does.
func (x *Indexer) Exclude(work func() error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return work()
}

// Prune removes the snapshots that the state does not use, unless a save is under way and about to.
func (x *Indexer) Prune() {
	if x.mu.TryLock() {
		defer x.mu.Unlock()
		x.pruneLocked()
	}
}

// Windows refuses while a reader has a snapshot mapped, so a failure is only tried again.
func (x *Indexer) pruneLocked() {
	if x.pruned {
		return
	}
	s, keep := x.machine.Last(), int64(0)
	if s.snapshot != nil {
		keep = s.snapshot.Sequence
	}
	err := keyindex.Prune(s.opts.Env.FS, s.Set.Dir, keep)
	x.pruned = err == nil
	if err != nil {
		s.opts.Logger.Debug("an old key snapshot stays for now", "error", err)
	}
}

// ForgetVerifiedBlocks ends the trust in the snapshot's checked blocks. One that has lain unused may
// have left the page cache, and may come back from the disk altered.
func (m *Machine) ForgetVerifiedBlocks() { m.Last().snapshot.ForgetVerifiedBlocks() }
