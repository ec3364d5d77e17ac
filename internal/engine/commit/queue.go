// Package commit is group commit: it puts concurrent writes in one order, checks what each expects,
// and has many share one sync.
package commit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
)

// Queue commits a table's writes.
//
// It has no goroutine and no timer. The first writer to arrive leads: it takes all who have queued
// behind it as a group, and then
//
//  1. checks each write against the state and against the writes accepted before it,
//  2. gives the accepted ones to the sink, which makes them durable and publishes them, and
//  3. wakes the group, and hands the lead to the next in line.
//
// The lock is held from the check until the writes are published, so nothing can come between an
// expectation and its write. No verdict is given before the sync, not even a refusal: a conflict with
// a write that then fails would be a conflict with nothing.
type Queue struct {
	states    *state.Machine
	producers *Producers
	sink      Sink

	line line
	mu   sync.Mutex
}

// NewQueue returns a queue whose sink publishes to states, of which producers is the Observer.
func NewQueue(states *state.Machine, producers *Producers, sink Sink) *Queue {
	return &Queue{states: states, producers: producers, sink: sink}
}

// Write returns once w is durable and visible, or has failed. ctx is heeded until writing starts.
func (q *Queue) Write(ctx context.Context, w *Write) error {
	if err := cmp.Or(q.states.Closed(), ctx.Err()); err != nil {
		return err
	}
	if w.ReadAt > 0 {
		if err := w.expectOwnKeys(); err != nil {
			return err
		}
	}
	if err := q.sink.Admit(ctx, w); err != nil {
		return err
	}
	w.Last, w.err = -1, nil
	group := q.line.join(ctx, w)
	if group != nil {
		q.commit(group)
		q.line.handOver(group)
	}
	return w.err
}

// Exclusive runs work between two groups. Every earlier write is published by then.
func (q *Queue) Exclusive(work func() error) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return work()
}

// Drain returns once the group that is being committed, if any, is published.
func (q *Queue) Drain() { _ = q.Exclusive(func() error { return nil }) }

// commit gives each write its verdict. A sink may take a large group in parts.
func (q *Queue) commit(group []*Write) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(group) > 0 {
		part := group[:q.sink.Fit(group)]
		accepted, n, err := q.tryLocked(part)
		switch {
		case err == nil:
			group = group[len(part):]
		case errors.Is(err, ErrStale):
			for _, w := range part {
				w.Last, w.err = -1, nil
			}
		default:
			fail(group, accepted, n, err)
			return
		}
	}
}

func (q *Queue) tryLocked(group []*Write) (accepted []*Write, n int, err error) {
	if err := q.states.Closed(); err != nil {
		return nil, 0, err
	}
	if err := q.sink.Prepare(); err != nil {
		return nil, 0, err
	}
	accepted, err = q.checkLocked(group)
	if err != nil {
		return nil, 0, err
	}
	n, err = q.sink.Append(accepted, group)
	return accepted, n, err
}

// fail gives err to all but the first n accepted writes. Refused ones wrote nothing, whatever
// became of the others, so they never learn of an unknown outcome.
func fail(group, accepted []*Write, n int, err error) {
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
