package table

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// maxGroupBytes bounds what one leader takes on, beyond its own write.
const maxGroupBytes = 16 << 20

// Write is one atomic change. It may be used again once Commit has returned.
type Write struct {
	// Batch is stored as it is, but for its offsets, and must be well formed. It may be nil.
	Batch batch.Batch
	// Expect must all hold, or the write is ErrConflict.
	Expect []Expectation
	// Sync makes the batch durable before it is visible, whatever the flush settings.
	Sync bool

	// Last is the offset that the batch's last record got, now or when its producer first sent it.
	Last int64
	// A Remote sets these: when the write came, and the most bytes that it adds to a merged batch.
	Admitted time.Time
	Weight   int64

	err  error
	turn chan struct{} // signalled once: the write is decided, or it is to lead
	lead bool
}

// Expectation is what a write needs a key to be.
type Expectation struct {
	Key    string
	Offset int64 // of its value, or -1 for none

	// ByValue compares Value instead, as a cursor's record moves without changing. Nil is none.
	ByValue bool
	Value   []byte
}

// queue makes group commit with no timer: the first to arrive commits for all who queued behind
// it, then hands the lead to the next.
type queue struct {
	mu      sync.Mutex // never held across I/O
	led     bool
	waiting []*Write

	// Only the leader uses these.
	group    []*Write
	lastSize int
}

// Commit returns once w is durable and visible, or has failed. ctx is heeded until writing starts.
func (t *Table) Commit(ctx context.Context, w *Write) error {
	if err := t.Writable(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if t.opts.Remote != nil {
		if err := t.opts.Remote.Admit(ctx, w); err != nil {
			return err
		}
	}
	q := &t.queue
	w.Last, w.err, w.lead = -1, nil, false
	q.mu.Lock()
	if q.led {
		if w.turn == nil {
			w.turn = make(chan struct{}, 1)
		}
		q.waiting = append(q.waiting, w)
		q.mu.Unlock()
		if !q.await(ctx, w) {
			return w.err
		}
	} else {
		q.led = true
		q.mu.Unlock()
	}
	group := q.take(w)
	t.commitGroup(ctx, group)
	q.handOver(group)
	return w.err
}

// await reports whether w is to lead; if not, it is decided.
func (q *queue) await(ctx context.Context, w *Write) bool {
	if ctx.Done() != nil {
		select {
		case <-w.turn:
			return w.lead
		case <-ctx.Done():
		}
		q.mu.Lock()
		i := slices.Index(q.waiting, w)
		if i >= 0 {
			q.waiting, w.err = slices.Delete(q.waiting, i, i+1), ctx.Err()
		}
		q.mu.Unlock()
		if i >= 0 {
			return false
		}
	}
	<-w.turn
	return w.lead
}

// take returns the leader's write and those queued behind it.
func (q *queue) take(leader *Write) []*Write {
	q.group = append(q.group[:0], leader)
	for bytes := 0; ; {
		q.mu.Lock()
		n := 0
		for ; n < len(q.waiting) && bytes < maxGroupBytes; n++ {
			bytes += len(q.waiting[n].Batch)
		}
		q.group = append(q.group, q.waiting[:n]...)
		q.waiting = slices.Delete(q.waiting, 0, n)
		q.mu.Unlock()
		// The writers of the last group have just been woken, and most will be back in microseconds.
		// Letting them run first, while they keep coming, saves them a sync of their own.
		if q.lastSize <= 1 || n == 0 && q.lastSize == len(q.group) {
			break
		}
		q.lastSize = len(q.group)
		runtime.Gosched()
	}
	q.lastSize = len(q.group)
	return q.group
}

func (q *queue) handOver(group []*Write) {
	for _, w := range group[1:] {
		w.turn <- struct{}{}
	}
	clear(group)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.led = len(q.waiting) > 0
	if q.led {
		next := q.waiting[0]
		q.waiting = slices.Delete(q.waiting, 0, 1)
		next.lead = true
		next.turn <- struct{}{}
	}
}
