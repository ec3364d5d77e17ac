package state

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// maxSightings bounds how many steps back of the clock are told apart.
const maxSightings = 16

// deadlineClock says whether a value has expired. Once it has said so, it does so whatever the clock does next.
//
// It cannot simply keep the latest time that it has seen: after a clock that was a year ahead, every new value
// would expire at once. So it keeps, with each such time, how far the log went then.
type deadlineClock struct {
	clock vfs.Clock

	mu        sync.Mutex // It is held to replace the sightings.
	sightings atomic.Pointer[Instant]
}

// Instant is a time as values expire by it. It is sightings whose ends rise, and whose times fall.
type Instant []sighting

// A sighting says that the clock has reached a time, in milliseconds, when the records below end were there.
type sighting struct{ ms, end int64 }

// InstantAt is a time in milliseconds, for all records alike.
func InstantAt(ms int64) *Instant { return &Instant{{ms, math.MaxInt64}} }

func (in *Instant) passed(deadline, offset int64) bool {
	return in != nil && slices.ContainsFunc(*in, func(s sighting) bool { return deadline <= s.ms && offset < s.end })
}

// passed judges a record of a log that ends at end.
func (c *deadlineClock) passed(deadline, offset, end int64) bool {
	if c.sightings.Load().passed(deadline, offset) {
		return true
	}
	now := c.clock.Now().UnixMilli()
	if deadline <= now {
		c.note(sighting{now, end})
	}
	return deadline <= now
}

func (c *deadlineClock) note(s sighting) *Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	var next Instant
	if old := c.sightings.Load(); old != nil {
		for _, earlier := range *old {
			if earlier.ms > s.ms || earlier.end > s.end {
				next = append(next, earlier)
			}
		}
	}
	if len(next) == maxSightings {
		// Joining two errs towards expiry, and only by a time that the clock has shown.
		next = append(Instant{{max(next[0].ms, next[1].ms), max(next[0].end, next[1].end)}}, next[2:]...)
	}
	next = append(next, s)
	c.sightings.Store(&next)
	return &next
}

// FixClock returns the present instant, for a view of s.
func (s *State) FixClock() *Instant {
	return s.opts.deadlines.note(sighting{s.opts.Env.Clock.Now().UnixMilli(), s.End})
}

// Expired reports whether r is a value whose deadline has passed, by a fixed clock or, with nil, by the running one.
func (s *State) Expired(r *batch.Record, clock *Instant) bool {
	deadline, expires := r.Deadline()
	switch {
	case !expires:
		return false
	case clock != nil:
		return clock.passed(deadline, r.Offset)
	}
	return s.opts.deadlines.passed(deadline, r.Offset, s.End)
}

// TakeDeadlines pins the current state, and returns the earliest deadline that has been applied since the last call.
func (m *Machine) TakeDeadlines() (s *State, earliest int64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, err = m.PinLast()
	if err == nil {
		earliest, m.newDeadline = m.newDeadline, math.MaxInt64
	}
	return s, earliest, err
}

// AwaitDeadline has OnDeadline called, once, if a value that TakeDeadlines has not told of expires before a time.
func (m *Machine) AwaitDeadline(ms int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.awaited = ms
	m.tellOfDeadlineLocked()
}

func (m *Machine) tellOfDeadlineLocked() {
	if m.newDeadline < m.awaited && m.opts.OnDeadline != nil {
		m.awaited = math.MinInt64
		m.opts.OnDeadline()
	}
}

// Expiries is keyindex.Index.Expiries for the records from an offset on.
func (s *State) Expiries(page []keyindex.Expiry, first keyindex.Expiry, from int64) (found []keyindex.Expiry, err error) {
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		found, err = ix.Expiries(page, first, max(from, s.Start()), s.End)
		return err
	})
	return found, err
}
