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
	asOf, marks, floor := s.Now(), &s.Set.Meta.Cleaning, int64(0)
	switch at.kind {
	case oldest:
		asOf.End = s.Start()
	case bareOffset, anchored, loading:
		if err := checkInLog(at, s); err != nil {
			return asOf, at, err
		}
		asOf.End = at.at
	}
	if asOf.End == s.Start() {
		floor = marks.DeleteFloor() // It holds no key whose delete it could miss.
	} else if !marks.CanViewAt(asOf.End, s.End) {
		return asOf, at, gap(s, fmt.Sprintf("is compacted up to offset %d, so its state before offset %d is gone", marks.ExactFrom(), asOf.End))
	}
	return asOf, anchor(s.Set.Meta.Lineage, anchored, asOf.End, floor), nil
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
	if s.Start() > 0 && later < s.End {
		first, err := s.Log().OffsetAt(math.MinInt64)
		if err != nil {
			return asOf, next, err
		}
		if first == later {
			return asOf, next, gap(s, "starts after "+when+", since retention or a trim has passed that time")
		}
	}
	return state.AsOf{End: s.End, Time: ms}, anchor(s.Set.Meta.Lineage, anchored, later, 0), nil
}
