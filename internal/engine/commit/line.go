package commit

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// maxGroupBytes bounds what one leader takes on, beyond its own write.
const maxGroupBytes = 16 << 20

// These are the states of a line.
const (
	idle    = iota
	alone   // It has a leader, and no one waits.
	crowded // It has a leader, and others may wait.
)

// line is the writers that wait for their turn. It forms them into groups, one at a time.
type line struct {
	// state lets a lone writer come and go without the lock. Only under that does it become or stop being crowded.
	state atomic.Int32

	mu      sync.Mutex // It is never held across I/O.
	waiting []*Write

	// Only the leader uses these.
	group    []*Write
	lastSize int
}

// join returns the group that w is to lead, which begins with w. It returns nil once another leader
// has decided w, or ctx has ended while it waited.
func (l *line) join(ctx context.Context, w *Write) []*Write {
	leads := l.state.CompareAndSwap(idle, alone)
	if leads {
		return l.take(w)
	}
	l.mu.Lock()
	leads = l.state.Swap(crowded) == idle
	if !leads {
		w.lead = false
		if w.turn == nil {
			w.turn = make(chan struct{}, 1)
		}
		l.waiting = append(l.waiting, w)
	}
	l.mu.Unlock()
	if !leads && !l.await(ctx, w) {
		return nil
	}
	return l.take(w)
}

// await reports whether w is to lead; if not, it is decided.
func (l *line) await(ctx context.Context, w *Write) bool {
	if ctx.Done() != nil {
		select {
		case <-w.turn:
			return w.lead
		case <-ctx.Done():
		}
		l.mu.Lock()
		i := slices.Index(l.waiting, w)
		if i >= 0 {
			l.waiting, w.err = slices.Delete(l.waiting, i, i+1), ctx.Err()
		}
		l.mu.Unlock()
		if i >= 0 {
			return false
		}
	}
	<-w.turn
	return w.lead
}

// take returns the leader's write and those queued behind it.
func (l *line) take(leader *Write) []*Write {
	l.group = append(l.group[:0], leader)
	for bytes := 0; l.lastSize > 1 || l.state.Load() == crowded; {
		l.mu.Lock()
		n := 0
		for ; n < len(l.waiting) && bytes < maxGroupBytes; n++ {
			bytes += len(l.waiting[n].Batch)
		}
		l.group = append(l.group, l.waiting[:n]...)
		l.waiting = slices.Delete(l.waiting, 0, n)
		l.mu.Unlock()
		// The writers of the last group have just been woken, and most will be back in microseconds.
		// Letting them run first, while they keep coming, saves them a sync of their own.
		if l.lastSize <= 1 || n == 0 && l.lastSize == len(l.group) {
			break
		}
		l.lastSize = len(l.group)
		runtime.Gosched()
	}
	l.lastSize = len(l.group)
	return l.group
}

// handOver wakes the group's other writers, and makes the next in line the leader.
func (l *line) handOver(group []*Write) {
	for _, w := range group[1:] {
		w.turn <- struct{}{}
	}
	clear(group)
	left := l.state.CompareAndSwap(alone, idle)
	if left {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) == 0 {
		l.state.Store(idle)
		return
	}
	next := l.waiting[0]
	l.waiting = slices.Delete(l.waiting, 0, 1)
	next.lead = true
	next.turn <- struct{}{}
}
