package table

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Remote is a log that lives elsewhere. It feeds the table through the methods in this file, from
// one goroutine at a time.
type Remote interface {
	Sink
	// Admit runs in a writer's own goroutine before it queues, which makes it the one place where
	// that writer's ctx counts. It may refuse the write.
	Admit(ctx context.Context, w *Write) error
	// Fit returns how many of the writes, from the first and at least one, go into one Append.
	Fit(group []*Write) int
	// Claimed reports whether this process is the log's writer.
	Claimed() bool
	// CatchUp returns once the state has all that was committed before the call.
	CatchUp(ctx context.Context) error
	Configure(s settings.Settings) error
	TrimBefore(ctx context.Context, offset int64) error
	// Status returns how many offsets the replica is behind, and why it cannot follow, if it cannot.
	Status() (lag int64, err error)
	// Close returns once nothing calls the table any more.
	Close()
}

// commitRemote is commitGroup for a Remote, which takes a large group in parts.
func (t *Table) commitRemote(group []*Write) {
	for len(group) > 0 {
		part := group[:t.opts.Remote.Fit(group)]
		for _, w := range part {
			w.Last, w.err = -1, nil
		}
		accepted, n, err := t.tryGroup(t.life, part)
		switch {
		case err == nil:
			group = group[len(part):]
		case !errors.Is(err, ErrStale):
			failGroup(group, accepted, n, err)
			return
		}
	}
}

// Reach lets a replica catch up if it ends before offset, which another machine may have seen.
func (t *Table) Reach(ctx context.Context, offset int64) error {
	if t.opts.Remote == nil || offset <= t.Last().End {
		return nil
	}
	return t.opts.Remote.CatchUp(ctx)
}

// Replicate appends batches at the offsets that they have, ends the log at end if that is further,
// and publishes them unless the state is withheld.
func (t *Table) Replicate(entries []partition.Entry, end int64) error {
	n, err := t.log.AppendAt(entries, end)
	if t.withheld.Load() {
		return err
	}
	return errors.Join(err, t.applyEntries(entries[:n], t.log.End()))
}

// ReplicateStart moves the replica's start up to an offset that it has reached.
func (t *Table) ReplicateStart(start int64) error { return t.trim(start) }

// Tail is the number of records that the key index holds in memory.
func (t *Table) Tail() int64 {
	records, _ := t.state.Load().index.Load().Tail()
	return records
}

// Withhold keeps readers on the present state until Reveal, while the log passes through states
// that the table never had. Cleaning and snapshots wait too.
func (t *Table) Withhold() {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	t.withheld.Store(true)
}

// Reveal shows readers all that the log now has.
func (t *Table) Reveal() error {
	if !t.withheld.Load() {
		return nil
	}
	t.snapshotMu.Lock() // A merge must end in the index that it began from.
	defer t.snapshotMu.Unlock()
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	log, err := t.log.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	if old := t.state.Load(); t.follow.broken || !old.leadsTo(log) {
		err = t.load()
	} else {
		err = t.extend(*old, log)
	}
	t.follow.broken = err != nil
	t.withheld.Store(err != nil)
	t.opts.Wake(JobSnapshot)
	return err
}

// Rebuild empties the replica, and starts it anew at an offset, together with edit. If the table
// has readers, they keep the present state until Reveal.
func (t *Table) Rebuild(ctx context.Context, start int64, hasReaders bool, edit func(*partition.Meta)) error {
	t.Withhold()
	select {
	case t.cleaning <- struct{}{}:
		defer func() { <-t.cleaning }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := t.opts.WithRoom(t.log.Vacate); err != nil {
		return err
	}
	if !hasReaders {
		// Letting go of the old files first allows Windows to remove them.
		if err := t.Reveal(); err != nil {
			return err
		}
		t.Withhold()
	}
	t.snapshotMu.Lock()
	err := keyindex.Prune(t.opts.Env.FS, t.Last().Set.Dir, 0)
	t.snapshotMu.Unlock()
	if err == nil {
		err = t.log.Refill(start, edit)
	}
	if err != nil || hasReaders {
		return err
	}
	return t.Reveal()
}
