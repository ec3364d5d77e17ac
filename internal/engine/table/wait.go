package table

import (
	"context"
	"sync/atomic"
	"time"
)

// A follower learns of writes by looking: soon after the last, and less often while there are none.
const (
	firstPoll = 500 * time.Microsecond
	idlePoll  = 16 * time.Millisecond
)

// waiters wakes whoever waits for a new state, and costs a writer one load while no one does.
type waiters struct {
	signal atomic.Pointer[chan struct{}]
	poller chan struct{} // holds a token while one waiter polls for all
}

func (w *waiters) wake() {
	if w.signal.Load() != nil {
		if signal := w.signal.Swap(nil); signal != nil {
			close(*signal)
		}
	}
}

func (w *waiters) next() <-chan struct{} {
	for {
		if signal := w.signal.Load(); signal != nil {
			return *signal
		}
		signal := make(chan struct{})
		w.signal.CompareAndSwap(nil, &signal)
	}
}

// Wait returns nil once the state is no longer seen, or when timeout, which may be nil, fires. It
// fails when ctx ends or the table closes.
func (t *Table) Wait(ctx context.Context, seen *State, timeout <-chan time.Time) error {
	var poller chan struct{}
	if t.log == nil {
		poller = t.waiters.poller
	}
	changed := t.waiters.next()
	if t.state.Load() != seen {
		return nil
	}
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
		return ctx.Err()
	case <-t.life.Done():
		return t.Closed()
	case poller <- struct{}{}:
		defer func() { <-poller }()
		return t.poll(ctx, seen, timeout)
	}
	return nil
}

func (t *Table) poll(ctx context.Context, seen *State, timeout <-chan time.Time) error {
	for pause := firstPoll; ; pause = min(2*pause, idlePoll) {
		if err := t.Refresh(); err != nil || t.state.Load() != seen {
			return err
		}
		select {
		case <-timeout:
			return nil
		default:
		}
		if err := t.opts.Env.Clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}
