package table

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// ErrStale is a Remote's answer when the state that a group was checked against was not the latest.
// Nothing was written, and the state has caught up, so the group is checked again.
var ErrStale = errors.New("the table changed while the write was being checked")

// Sink is where the commit queue sends a group.
type Sink interface {
	// Prepare runs before a group is checked.
	Prepare(ctx context.Context) error
	// Append writes the batches of accepted, in order, sets their Last, and returns how many are
	// durable and applied. group also has the writes that were refused, whose verdicts stand only
	// if Append succeeds; it is called even if accepted is empty.
	Append(ctx context.Context, accepted, group []*Write) (int, error)
}

// commitGroup gives each write its verdict, and none before the sync: a conflict with a write that
// then fails would be a conflict with nothing.
func (t *Table) commitGroup(ctx context.Context, group []*Write) {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	if t.opts.Remote != nil {
		t.commitRemote(group)
	} else if accepted, n, err := t.tryGroup(ctx, group); err != nil {
		failGroup(group, accepted, n, err)
	}
}

// awaitGroup returns once the group that is being committed, if any, is published.
func (t *Table) awaitGroup() {
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
}

func (t *Table) tryGroup(ctx context.Context, group []*Write) (accepted []*Write, n int, err error) {
	if err := t.Closed(); err != nil {
		return nil, 0, err
	}
	if err := t.sink.Prepare(ctx); err != nil {
		return nil, 0, err
	}
	accepted, err = t.check(group)
	if err != nil {
		return nil, 0, err
	}
	n, err = t.sink.Append(ctx, accepted, group)
	return accepted, n, err
}

// failGroup gives err to all but the first n accepted writes. Refused ones wrote nothing, whatever
// became of the others, so they never learn of an unknown outcome.
func failGroup(group, accepted []*Write, n int, err error) {
	for _, w := range group {
		switch i := slices.Index(accepted, w); {
		case i >= n:
			w.Last, w.err = -1, err
		case i < 0 && errors.Is(err, errs.ErrOutcomeUnknown):
			w.Last, w.err = -1, errors.New("nothing was written, because a write beside it failed: "+err.Error())
		case i < 0:
			w.Last, w.err = -1, err
		}
	}
}

// localSink appends to the table's own log.
type localSink struct {
	table   *Table
	entries []partition.Entry
}

func (s *localSink) Prepare(context.Context) error { return s.table.log.Err() }

func (s *localSink) Append(_ context.Context, accepted, _ []*Write) (int, error) {
	if len(accepted) == 0 {
		return 0, nil
	}
	entries := s.entries[:0]
	for _, w := range accepted {
		entries = append(entries, partition.Entry{Batch: w.Batch})
	}
	n, err := s.table.appendAdmitted(entries, slices.ContainsFunc(accepted, func(w *Write) bool { return w.Sync }))
	for _, w := range accepted[:n] {
		w.Last = w.Batch.LastOffset()
	}
	clear(entries)
	s.entries = entries
	return n, err
}

// appendAdmitted is appendLocal for the user's writes, which may not use the disk's reserve.
func (t *Table) appendAdmitted(entries []partition.Entry, sync bool) (int, error) {
	if t.opts.Admit != nil {
		done, err := t.opts.Admit()
		if err != nil {
			return 0, err
		}
		defer done()
	}
	if sync {
		return t.appendSynced(entries)
	}
	return t.appendLocal(entries)
}

// appendSynced is appendLocal with a sync before anything is shown, whatever the flush settings.
func (t *Table) appendSynced(entries []partition.Entry) (int, error) {
	n, err := t.log.Append(entries)
	if n == 0 {
		return 0, err
	}
	if syncErr := t.log.Sync(); syncErr != nil { // The log has stopped, so nothing follows these.
		return 0, fmt.Errorf("%w: %s", errs.ErrOutcomeUnknown, syncErr.Error())
	}
	return n, errors.Join(err, t.applyEntries(entries[:n], t.log.End()))
}

// appendLocal needs writeMu.
func (t *Table) appendLocal(entries []partition.Entry) (int, error) {
	n, err := t.log.Append(entries)
	if n > 0 {
		err = errors.Join(err, t.applyEntries(entries[:n], t.log.End()))
	}
	return n, err
}
