package changes

import (
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
)

// checkInLog returns an error unless the offset of p, which must have one, is in the log of s.
func checkInLog(p Position, s *state.State) error {
	switch {
	case p.at < 0:
		return fmt.Errorf("%w: offset %d is negative", errs.ErrInvalid, p.at)
	case p.kind != bareOffset && !s.Log().Holds(p.epoch, p.Reach()):
		return gap(s, fmt.Sprintf("has another history than position %s, as after a restore or a drop", p))
	case p.start > s.Start():
		return gap(s, fmt.Sprintf("has records below offset %d, which had expired for position %s, as after a restore", p.start, p))
	case p.at > s.End:
		return gap(s, fmt.Sprintf("ends at offset %d, before offset %d", s.End, p.at))
	case p.at < s.Start():
		return gap(s, fmt.Sprintf("starts at offset %d, since retention or a trim has passed offset %d", s.Start(), p.at))
	}
	return nil
}

// checkContinues returns ErrGap unless the log of s has all that a mirror at p needs.
func checkContinues(p Position, s *state.State, ignoreRemovedDeletes bool) error {
	if err := checkInLog(p, s); err != nil || ignoreRemovedDeletes {
		return err
	}
	if marks := &s.Set.Meta.Cleaning; marks.MayMissDelete(max(p.at, p.floor)) && marks.MayMissOtherThanErasures(p.at, p.erasedEnd) {
		why := fmt.Sprintf("has expired the delete at offset %d, which a reader at offset %d has yet to see", marks.DeleteFloor()-1, p.at)
		return fmt.Errorf("%w, or set IgnoreRemovedDeletes if it can do without", gap(s, why))
	}
	return nil
}

func gap(s *state.State, why string) error {
	return fmt.Errorf("%w: table %s %s; start again from its current state", errs.ErrGap, s.Name(), why)
}
