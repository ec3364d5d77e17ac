// Package notify wakes all who wait for something to change.
package notify

import "sync/atomic"

// Signal wakes any number of waiters, and costs the waker one load while there are none. The zero
// value is ready.
//
// A waiter calls Next, then looks at the thing that it waits for, and only then blocks on the channel.
// A waker makes its change, and then calls Wake. In that order no change is missed.
type Signal struct{ next atomic.Pointer[chan struct{}] }

// Next returns a channel that the next Wake closes.
func (s *Signal) Next() <-chan struct{} {
	for {
		if next := s.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		s.next.CompareAndSwap(nil, &next)
	}
}

// Wake closes the channel that Next has given out, if any.
func (s *Signal) Wake() {
	if s.next.Load() == nil {
		return
	}
	next := s.next.Swap(nil)
	if next != nil {
		close(*next)
	}
}
