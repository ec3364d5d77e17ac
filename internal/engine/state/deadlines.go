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

// Instant is a time as values expire by it. It is Sightings whose ends rise, and whose times fall.
type Instant []Sighting

// A Sighting says that the clock has reached a time, in milliseconds, when the records below End were there.
type Sighting struct{ Millis, End int64 }

// InstantAt is a time in milliseconds, for all records alike.
func InstantAt(ms int64) *Instant { return &Instant{{ms, math.MaxInt64}} }

func (in *Instant) passed(deadline, offset int64) bool {
	return in != nil && slices.ContainsFunc(*in, func(s Sighting) bool { return deadline <= s.Millis && offset < s.End })
}

// passed judges a record of a log that ends at end.
func (c *deadlineClock) passed(deadline, offset, end int64) bool {
	if c.sightings.Load().passed(deadline, offset) {
		return true
	}
	now := c.clock.Now().UnixMilli()
	if deadline <= now {
		c.note(Sighting{now, end})
	}
	return deadline <= now
}

func (c *deadlineClock) note(s Sighting) *Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	var next Instant
	if old := c.sightings.Load(); old != nil {
		for _, earlier := range *old {
			if earlier.Millis > s.Millis || earlier.End > s.End {
				next = append(next, earlier)
			}
		}
	}
	if len(next) == maxSightings {
		// Joining two errs towards expiry, and only by a time that the clock has shown.
		next = append(Instant{{max(next[0].Millis, next[1].Millis), max(next[0].End, next[1].End)}}, next[2:]...)
	}
	next = append(next, s)
	c.sightings.Store(&next)
	return &next
}

// FixClock returns the present instant, for a view of s.
func (s *State) FixClock() *Instant {
	return s.opts.deadlines.note(Sighting{s.opts.Env.Clock.Now().UnixMilli(), s.End})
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

// A scanClock is the running clock as it stood when a scan began. By any later time, a slow scan would lose a
// key that was renewed behind its back, and that the table never lacked. Unlike FixClock, it takes no lock until it
// hides a value.
type scanClock struct {
	seen  *Instant
	began Sighting
	noted bool
}

func (s *State) newScanClock() scanClock {
	return scanClock{seen: s.opts.deadlines.sightings.Load(), began: Sighting{s.opts.Env.Clock.Now().UnixMilli(), s.End}}
}

// expired is State.Expired for a scan.
func (sc *Scanner) expired(r *batch.Record) bool {
	if sc.asOf.Clock != nil {
		return sc.state.Expired(r, sc.asOf.Clock)
	}
	c := &sc.clock
	deadline, expires := r.Deadline()
	if !expires || deadline > c.began.Millis {
		return expires && c.seen.passed(deadline, r.Offset)
	}
	if !c.noted {
		c.noted = true
		sc.state.opts.deadlines.note(c.began)
	}
	return true
}

// Sightings returns the times by which readers have judged values so far.
func (m *Machine) Sightings() Instant {
	if seen := m.opts.deadlines.sightings.Load(); seen != nil {
		return *seen
	}
	return nil
}

// TakeDeadlines returns the earliest deadline that has been applied since the last call, and where the state ends.
func (m *Machine) TakeDeadlines() (earliest, end int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	earliest, m.newDeadline = m.newDeadline, math.MaxInt64
	return earliest, m.Last().End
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

// Expiries is keyindex.Index.Expiries for the records that s has.
func (s *State) Expiries(in keyindex.ExpiryRange, limit int) (found []keyindex.Expiry, err error) {
	in.From, in.End = max(in.From, s.Start()), min(in.End, s.End)
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		found, err = ix.Expiries(in, limit)
		return err
	})
	return found, err
}

// HasDeadlines reports whether any record of s may have a deadline.
func (s *State) HasDeadlines() (bool, error) {
	all := keyindex.ExpiryRange{First: keyindex.Expiry{Deadline: math.MinInt64}, Until: math.MaxInt64, End: s.End}
	found, err := s.Expiries(all, 1)
	return len(found) > 0, err
}
