package table

import (
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// apply needs stateMu. It adds the batches that r has loaded to a draft: the one way in which
// replay, commit, follower and replica change the state.
func (t *Table) apply(draft *State, r *partition.Reader) error {
	var noteKey func([]byte)
	if len(t.sleepers.byPrefix) > 0 {
		noteKey = t.noteKey
	}
	for r.NextBatch() {
		ix := draft.index.Load()
		if ix.Growing().Full() {
			ix = ix.Freeze(r.Batch.BaseOffset(), draft.Set.Meta.Generation)
			t.reindex(draft, ix)
		}
		t.producers.note(r.Batch)
		if erasureEnd := ix.Growing().Add(r, noteKey); erasureEnd > 0 {
			t.erasedAt.CompareAndSwap(0, t.now())
			draft.ErasureEnd = max(draft.ErasureEnd, erasureEnd)
		}
	}
	draft.End = r.Reached()
	return r.Err()
}

// Prefetch starts loading what apply will need for a key, so that this overlaps writing its record.
func (t *Table) Prefetch(key string) { t.state.Load().index.Load().Growing().Prefetch(key) }

// rehearsal needs writeMu, which keeps out apply. Its work reads a batch for the index.
func (t *Table) rehearsal(e partition.Entry) func() {
	if !keyindex.WorthRehearsing(e.Batch) {
		return nil
	}
	return func() {
		s, r := t.state.Load(), new(partition.Reader)
		r.Load(s.Set, e.Batch, e.Position)
		if r.NextBatch() {
			s.index.Load().Growing().Rehearse(r)
		}
	}
}

// replay needs stateMu. It applies the log from a draft's end up to end.
func (t *Table) replay(draft *State, end int64) error {
	log := partition.View{Set: draft.Set, End: end}
	for r := partition.NewReader(draft.End); ; {
		more, err := r.Fill(log)
		if more {
			err = t.apply(draft, r)
		} else if err == nil {
			draft.End = end
		}
		if !more || err != nil {
			return err
		}
	}
}

// applyEntries publishes batches that were just appended, in a log that now ends at end.
func (t *Table) applyEntries(entries []partition.Entry, end int64) error {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	draft, err := t.draft()
	if err != nil {
		return err
	}
	var records, bytes int64
	for _, e := range entries {
		t.applier.Load(draft.Set, e.Batch, e.Position)
		if applyErr := t.apply(draft, &t.applier); err == nil {
			err = applyErr
		}
		records, bytes = records+int64(e.Batch.Count()), bytes+e.Batch.Size()
	}
	draft.End = end
	t.publish(draft)
	t.meters.records.Add(records)
	t.meters.bytes.Add(bytes)
	if longTail(draft.index.Load(), runningTail) && !t.snapshotAsked.Swap(true) {
		t.opts.Wake(JobSnapshot)
	}
	return err
}

// load builds the state from the newest snapshot that fits the log, and the records after it. It
// needs stateMu once the table is shared.
func (t *Table) load() error {
	snapshot, err := t.openSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	log, err := t.source.Pin()
	if err != nil {
		return err
	}
	if old := t.state.Load(); t.log == nil && old != nil && old.Set.Meta.ID != log.Meta.ID {
		log.Release()
		return errReplaced(t) // Opening the snapshot has looked at the files again.
	}
	ix, draft := &keyindex.Index{}, &State{End: log.Start()}
	if snapshot != nil && snapshot.Fits(log) {
		ix.Snapshot, draft.End, draft.ErasureEnd = snapshot, snapshot.End, snapshot.ErasureEnd
	} else if snapshot != nil {
		t.opts.Logger.Warn("the key snapshot is stale; rebuilding it from the log")
	}
	draft.ErasureEnd = max(draft.ErasureEnd, log.Meta.Cleaning.TrimmedErasureEnd)
	draft.holdings = t.hold(log.Set, ix.Freeze(draft.End, log.Meta.Generation))
	t.producers.restore(log.Meta)
	if err := t.replay(draft, log.End); err != nil {
		draft.Release()
		return err
	}
	t.erasedAt.Store(0)
	if draft.ErasurePending() {
		t.erasedAt.Store(longAgo)
	}
	t.publish(draft)
	return nil
}

// openSnapshot returns nil where there is none that can be read: it is only a cache.
func (t *Table) openSnapshot() (*keyindex.Snapshot, error) {
	log, err := t.source.Pin()
	if err != nil {
		return nil, err
	}
	defer log.Release()
	snapshot, err := keyindex.OpenNewest(t.opts.Env.FS, log.Dir)
	if err != nil {
		t.opts.Logger.Warn("the key snapshot cannot be used; rebuilding it from the log", "error", err)
	}
	// A writer elsewhere may have made the snapshot from records that the source has not yet seen.
	if _, err := t.source.Refresh(); err != nil {
		snapshot.Release()
		return nil, err
	}
	return snapshot, nil
}
