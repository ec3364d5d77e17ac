package state

import (
	"context"
	"time"
)

// A follower learns of writes by looking: soon after the last, and less often while there are none.
const (
	firstPoll = 500 * time.Microsecond
	idlePoll  = 16 * time.Millisecond
)

// Wait returns nil once the state is no longer seen, or when timeout, which may be nil, fires. It
// fails when ctx ends or the table closes.
func (m *Machine) Wait(ctx context.Context, seen *State, timeout <-chan time.Time) error {
	var poller chan struct{}
	if m.opts.Poll != nil {
		poller = m.poller
	}
	changed := m.changed.Next()
	if m.Last() != seen {
		return nil
	}
	select {
	case <-changed:
	case <-timeout:
	case <-ctx.Done():
		return ctx.Err()
	case <-m.life.Done():
		return m.Closed()
	case poller <- struct{}{}:
		defer func() { <-poller }()
		return m.poll(ctx, seen, timeout)
	}
	return nil
}

func (m *Machine) poll(ctx context.Context, seen *State, timeout <-chan time.Time) error {
	for pause := firstPoll; ; pause = min(2*pause, idlePoll) {
		if err := m.Refresh(); err != nil || m.Last() != seen {
			return err
		}
		select {
		case <-timeout:
			return nil
		default:
		}
		if err := m.Clock().Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// WaitFor is Wait for a reader of the keys under prefix that has reached seen's end. It returns a state, which is
// not pinned, that continues seen and has no later record under prefix. So the reader copies none that it does not want.
func (m *Machine) WaitFor(ctx context.Context, seen *State, prefix string, timeout <-chan time.Time) (*State, error) {
	if prefix == "" {
		return seen, m.Wait(ctx, seen, timeout)
	}
	w := m.addPrefixWaiter(seen, prefix)
	if w == nil {
		return seen, nil
	}
	if timeout == nil || m.opts.Poll != nil {
		// With no timer it must learn of any write, so as to start one. A follower's writes come by polling.
		err := m.Wait(ctx, seen, timeout)
		return m.removePrefixWaiter(prefix, w), err
	}
	select {
	case <-w.woken:
		return w.passed, nil
	case <-timeout:
	case <-ctx.Done():
	case <-m.life.Done():
	}
	return m.removePrefixWaiter(prefix, w), nil
}

// addPrefixWaiter returns nil if the state has moved on.
func (m *Machine) addPrefixWaiter(seen *State, prefix string) *prefixWaiter {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.Last() != seen {
		return nil
	}
	return m.prefixWaiters.add(prefix)
}

// removePrefixWaiter returns the state from whose end w has to read on.
func (m *Machine) removePrefixWaiter(prefix string, w *prefixWaiter) *State {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w.passed != nil {
		return w.passed
	}
	m.prefixWaiters.remove(prefix, w)
	return m.Last()
}
