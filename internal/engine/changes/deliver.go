package changes

import (
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// deliver gives the wanted records of the batches copied. Each is held back until the next is found, to set More.
func (s *Subscription) deliver() error {
	r := s.reader
	for r.NextBatch() {
		holding := false
		for r.NextInBatch() {
			if wanted, err := s.wants(&r.Record); err != nil {
				return err
			} else if !wanted {
				continue
			}
			if holding {
				if err := s.giveRecord(true); err != nil {
					return err
				}
				// The reader's code has run since, and may have erased this very key.
				if wanted, err := s.notErased(&r.Record); err != nil {
					return err
				} else if !wanted {
					holding = false
					continue
				}
			}
			s.event.Record, holding = r.Record, true
		}
		if holding && r.Err() == nil {
			if err := s.giveRecord(false); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

func (s *Subscription) wants(r *batch.Record) (bool, error) {
	if len(r.Key) < len(s.Prefix) || string(r.Key[:len(s.Prefix)]) != s.Prefix || state.Internal(r) {
		return false, nil
	}
	if s.at.kind != loading || r.Offset >= s.at.floor {
		return s.notErased(r)
	}
	if r.Key == nil || r.Value == nil {
		return false, nil
	}
	now, err := s.pinLatest(r)
	if err != nil {
		return false, err
	}
	defer now.Release()
	// A load is of the state at the floor, which the position vouches for. A later write may be lost
	// in a power cut, or missing from a backup.
	return now.IsValueAt(r, s.at.floor)
}

// notErased asks the latest state, since an erasure hides at once, also from batches that were copied before it.
func (s *Subscription) notErased(r *batch.Record) (bool, error) {
	if r.Key == nil || !s.states.Last().MayErase(r.Offset, s.seen) {
		return true, nil
	}
	now, err := s.pinLatest(r)
	if err != nil {
		return false, err
	}
	defer now.Release()
	return now.Visible(r)
}

// pinLatest pins the latest state, to judge a record that was copied from an earlier one. That is
// errOutdated after a swap or a trim, which may have taken an erasure that covers the record.
func (s *Subscription) pinLatest(r *batch.Record) (*state.State, error) {
	now, err := s.states.PinLast()
	if err != nil {
		return nil, err
	}
	if now.Set.Meta.Generation != s.seen.Set.Meta.Generation || now.Start() > r.Offset ||
		!now.Log().Holds(s.seen.Set.Meta.Lineage.At(s.seen.End), s.seen.End) {
		now.Release()
		return nil, errOutdated
	}
	s.relyOn(now)
	return now, nil
}

// giveRecord gives the record that deliver has held back.
func (s *Subscription) giveRecord(more bool) error {
	e := &s.event
	e.Kind, e.More = Put, more
	if e.Record.Value == nil {
		e.Kind = Delete
	}
	return s.give(e.Record.Offset + 1)
}

// note gives an event that has no record.
func (s *Subscription) note(kind Kind, offset int64) error {
	s.event = Event{Kind: kind, Record: batch.Record{Offset: offset}}
	return s.give(s.at.at)
}

// give hands the reader s.event, after which it has reached an offset.
func (s *Subscription) give(reached int64) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if err := s.states.Closed(); err != nil {
		return err
	}
	s.at.advance(s.lineage, reached)
	s.event.Next, s.told = &s.at, reached
	if !s.yield(&s.event) {
		return ErrStopped
	}
	return nil
}
