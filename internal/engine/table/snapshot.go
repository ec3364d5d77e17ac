package table

import (
	"context"
	"slices"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// A tailLimit is how long the deltas may get before they are merged into a new snapshot.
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
func staleHints(ix *keyindex.Index, meta *partition.Meta) bool {
	return ix.Generation() < meta.Generation
}

func (t *Table) snapshotDue(limit tailLimit) bool {
	s := t.state.Load()
	ix, meta := s.index.Load(), s.Set.Meta
	// While the cleaner works, each swap would call for another; it takes one when it is done.
	return len(ix.Deltas) > 1 || longTail(ix, limit) || len(t.cleaning) == 0 && staleHints(ix, meta) ||
		meta.Settings.MaxCompactionLag > 0 && ix.Snapshot != nil && ix.Snapshot.Start < meta.Start
}

// Snapshot is the step that saves the key index, if that is due or force is set.
func (t *Table) Snapshot(force bool) error {
	return t.step(JobSnapshot, func(ctx context.Context) error {
		if !force && !t.snapshotDue(runningTail) {
			t.snapshotAsked.Store(false)
			return nil
		}
		return t.snapshot(ctx)
	})
}

// Recheck is the step that ends the trust in the snapshot's checked blocks. One that has lain
// unused may have left the page cache, and may come back from the disk altered.
func (t *Table) Recheck() { t.state.Load().snapshot.Recheck() }

// snapshot saves the index as of now, unless the last snapshot has it all.
func (t *Table) snapshot(ctx context.Context) error {
	t.snapshotMu.Lock()
	defer t.snapshotMu.Unlock()
	defer t.prune()
	for {
		s, fresh, err := t.freeze()
		if s == nil {
			return err
		}
		err = t.mergeFrozen(ctx, s)
		s.Release()
		if err != nil {
			return err
		}
		t.snapshotAsked.Store(false)
		if fresh {
			return nil
		}
	}
}

// freeze pins a state in which every delta but the last is to be merged, or returns nil if there is
// nothing to save. Deltas that a failed merge left frozen go first, so that they cannot pile up.
func (t *Table) freeze() (s *State, fresh bool, err error) {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	s, err = t.draft()
	if err != nil || t.withheld.Load() {
		return nil, false, err
	}
	ix, meta := s.index.Load(), s.Set.Meta
	fresh = len(ix.Deltas) == 1
	if fresh {
		saved := ix.Snapshot != nil && ix.Snapshot.End == s.End && ix.Snapshot.Start == meta.Start
		if (saved || s.End == 0) && !staleHints(ix, meta) {
			t.publish(s)
			return nil, false, nil
		}
		t.reindex(s, ix.Freeze(s.End, meta.Generation))
	}
	t.publish(s)
	s.Acquire()
	return s, fresh, nil
}

func (t *Table) mergeFrozen(ctx context.Context, s *State) error {
	if err := t.log.Sync(); err != nil {
		return err
	}
	if err := t.saveProducers(); err != nil {
		return err
	}
	growing := s.index.Load().Growing()
	var snapshot *keyindex.Snapshot
	err := s.withIndex(func(ix *keyindex.Index) (err error) {
		frozen := &keyindex.Index{Snapshot: ix.Snapshot, Deltas: ix.Deltas[:len(ix.Deltas)-1]}
		snapshot, err = keyindex.Merge(ctx, t.opts.Env.FS, frozen, partition.View{Set: s.Set, End: growing.Start}, s.ErasureEnd)
		return err
	})
	if err != nil {
		return err
	}
	defer snapshot.Release()
	t.meters.snapshots.Add(1)

	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	draft, err := t.draft()
	if err != nil {
		return err
	}
	deltas := draft.index.Load().Deltas
	t.reindex(draft, &keyindex.Index{Snapshot: snapshot, Deltas: slices.Clone(deltas[slices.Index(deltas, growing):])})
	t.publish(draft)
	t.pruned = false
	return nil
}

// prune needs snapshotMu. It removes the snapshots that the state does not use. Windows refuses
// while a reader has one mapped, so a failure is only tried again.
func (t *Table) prune() {
	if t.pruned {
		return
	}
	s, keep := t.state.Load(), int64(0)
	if s.snapshot != nil {
		keep = s.snapshot.Sequence
	}
	err := keyindex.Prune(t.opts.Env.FS, s.Set.Dir, keep)
	t.pruned = err == nil
	if err != nil {
		t.opts.Logger.Debug("an old key snapshot stays for now", "error", err)
	}
}
