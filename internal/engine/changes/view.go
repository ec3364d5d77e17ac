package changes

import (
	"fmt"
	"math"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
)

// ViewAt returns how to read s as of a position, and the position from which a subscription misses
// nothing that such a view lacks. It is ErrGap if the log no longer has that past.
func ViewAt(s *state.State, at Position) (state.AsOf, Position, error) {
	if at.kind == byTime {
		return viewAtTime(s, at.at>>1)
	}
	asOf, marks := s.Now(), &s.Set.Meta.Cleaning
	switch at.kind {
	case oldest:
		asOf.End = s.Start()
	case bareOffset, anchored, loading:
		if err := checkInLog(at, s); err != nil {
			return asOf, at, err
		}
		asOf.End = at.at
	}
	if asOf.End > s.Start() && !marks.CanViewAt(asOf.End, s.End) {
		return asOf, at, gap(s, fmt.Sprintf("is compacted up to offset %d, so its state before offset %d is gone", marks.ExactFrom(), asOf.End))
	}
	// In the past, only its tombstone ends a value.
	asOf.Clock = state.InstantAt(math.MinInt64)
	if asOf.End == s.End {
		asOf.Clock = s.FixClock()
	}
	return asOf, holding(s, asOf.End), nil
}

func viewAtTime(s *state.State, ms int64) (asOf state.AsOf, next Position, _ error) {
	when := time.UnixMilli(ms).UTC().Format(time.RFC3339Nano)
	if !s.Set.Meta.Cleaning.CanViewAtTime(ms, s.Start()) {
		return asOf, next, gap(s, "has been compacted since "+when+", so its state of then is gone")
	}
	later, err := s.Log().OffsetAt(ms + 1)
	if err != nil {
		return asOf, next, err
	}
	if passed, err := trimHasPassed(s, ms, later); err != nil {
		return asOf, next, err
	} else if passed {
		return asOf, next, gap(s, "starts after "+when+", since retention or a trim has passed that time")
	}
	// Times need not rise with offsets, so the view may hold records above later, and has no floor.
	next = holding(s, later)
	next.floor = 0
	return state.AsOf{End: s.End, Time: ms, Clock: state.InstantAt(ms)}, next.advanced(s.Set.Meta.Lineage, later), nil
}

// trimHasPassed reports whether the log's start has moved past a time: a record of a later time has
// gone, or all those up to that time have. later is the offset of the first record after the time.
func trimHasPassed(s *state.State, ms, later int64) (bool, error) {
	if s.Start() == 0 {
		return false, nil
	}
	trim, known := s.Set.Meta.LastTrim()
	if known && ms >= trim.At {
		return false, nil // The table had lost those records by then too.
	}
	if known && ms < trim.MaxTime {
		return true, nil
	}
	first, err := s.Log().OffsetAt(math.MinInt64)
	return first == later, err
}
