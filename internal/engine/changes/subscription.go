package changes

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

const progressInterval = time.Second

// Kind is store.Kind, which documents the values.
type Kind int

// The kinds of event.
const (
	Put Kind = iota + 1
	Delete
	CaughtUp
	Trim
	Reset
	Progress
)

// Event is one step of a subscription. Its record's bytes are valid only until the next.
type Event struct {
	Kind   Kind
	Record batch.Record // Of a kind that has no record, only the offset is set.
	Next   Position
	More   bool
}

// ErrStopped is the end of a subscription whose reader has asked for no more.
var ErrStopped = errors.New("the loop was left")

// errOutdated says that the batches copied out of the log must be read again.
var errOutdated = errors.New("the log has changed")

// Subscription is one reader's cursor on a log.
//
// It repeats three steps: pin the state, check that the log still continues its position, and copy
// the next batches out; give their records to the reader with nothing pinned; and at the end of the
// log, wait. So a stalled reader holds no file and no queue, and delays no writer. The price is that
// the log may move on without it, which the next check then reports as ErrGap.
type Subscription struct {
	ctx    context.Context
	states *state.Machine
	prefix string
	yield  func(*Event) bool

	reader  *partition.Reader
	seen    *state.State // The reader was last filled from this state, which is not pinned.
	event   Event
	at      Position     // All before it has been given or skipped.
	told    int64        // This is the offset in the last event's Next.
	start   int64        // This is the log's start, as last told.
	reached atomic.Int64 // This is at's offset, for other goroutines.

	caughtUp   bool
	progressAt time.Time
}

// Fix returns from, with an offset if it is Newest, whose meaning depends on when it is asked.
func Fix(states *state.Machine, from Position) (Position, error) {
	if from.kind != newest {
		return from, nil
	}
	s, err := states.Pin()
	if err != nil {
		return from, err
	}
	defer s.Release()
	return anchor(s.Set.Meta.Lineage, anchored, s.End, 0), nil
}

// Subscribe gives yield the changes under prefix, from a position that Fix has returned. It returns
// where the subscription ended, and why, which is ErrStopped if yield returned false.
func (all *Subscribers) Subscribe(ctx context.Context, states *state.Machine, prefix string, from Position, yield func(*Event) bool) (Position, error) {
	s := &Subscription{ctx: ctx, states: states, prefix: prefix, yield: yield, at: from, progressAt: states.Clock().Now()}
	all.add(s)
	defer all.remove(s)
	err := s.run()
	return s.at, err
}

func (s *Subscription) run() error {
	for reset := s.at.kind == current; ; reset = false {
		more, err := s.fill()
		if err == nil && reset {
			err = s.note(Reset, -1)
		}
		if err == nil && s.seen.Start() > s.start {
			s.start = s.seen.Start()
			err = s.note(Trim, s.start)
		}
		if err == nil && more {
			err = s.deliver()
		}
		if errors.Is(err, errOutdated) {
			s.reader = partition.NewReader(s.at.at)
			continue
		}
		if err != nil {
			return err
		}
		s.at = s.after(s.reader.Reached())
		s.reached.Store(s.at.at)
		if err := s.pause(); err != nil {
			return err
		}
	}
}

// fill copies the next batches out of the log.
func (s *Subscription) fill() (bool, error) {
	if err := s.ctx.Err(); err != nil {
		return false, err
	}
	now, err := s.states.Pin()
	if err != nil {
		return false, err
	}
	defer now.Release()
	s.seen = now
	if s.reader == nil {
		if err := s.resolve(now); err != nil {
			return false, err
		}
		s.reader, s.told = partition.NewReader(s.at.at), s.at.at
		s.reached.Store(s.at.at)
	}
	if err := checkContinues(s.at, now); err != nil {
		return false, err
	}
	return s.reader.Fill(now.Log())
}

// resolve gives the first position an offset in this log.
func (s *Subscription) resolve(now *state.State) error {
	meta := now.Set.Meta
	switch s.at.kind {
	case oldest:
		s.at = anchor(meta.Lineage, anchored, meta.Start, meta.Cleaning.DeleteFloor())
	case current:
		s.at = anchor(meta.Lineage, loading, meta.Start, now.End)
	case byTime:
		offset, err := now.Log().OffsetAt((s.at.at + 1) >> 1)
		if err != nil {
			return err
		}
		s.at = s.after(offset)
	case bareOffset:
		if err := checkInLog(s.at, now); err != nil {
			return err
		}
		s.at = s.after(s.at.at)
	}
	return nil
}

func (s *Subscription) after(offset int64) Position {
	return anchor(s.seen.Set.Meta.Lineage, s.at.kind, offset, s.at.floor)
}

// deliver gives the wanted records of the batches copied. Each is held back until the next is found, to set More.
func (s *Subscription) deliver() error {
	r, held := s.reader, &s.event
	for r.NextBatch() {
		holding := false
		for r.NextInBatch() {
			if wanted, err := s.wants(&r.Record); err != nil {
				return err
			} else if !wanted {
				continue
			}
			if holding {
				if err := s.give(true); err != nil {
					return err
				}
			}
			held.Kind, held.Record, held.Next, holding = Put, r.Record, s.after(r.Offset+1), true
			if r.Value == nil {
				held.Kind = Delete
			}
		}
		if holding && r.Err() == nil {
			if err := s.give(false); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

func (s *Subscription) wants(r *batch.Record) (bool, error) {
	if len(r.Key) < len(s.prefix) || string(r.Key[:len(s.prefix)]) != s.prefix || state.Internal(r) {
		return false, nil
	}
	onlyLive := s.at.kind == loading && r.Offset < s.at.floor
	if onlyLive && (r.Key == nil || r.Value == nil) {
		return false, nil
	}
	// An erasure hides at once, also from batches that were copied before it.
	if !onlyLive && (r.Key == nil || !s.states.Last().MayErase(r.Offset, s.seen)) {
		return true, nil
	}
	now, err := s.states.PinLast()
	if err != nil {
		return false, err
	}
	defer now.Release()
	if onlyLive {
		return s.loads(now, r)
	}
	// Once a swap or a trim has taken the erasure itself, the state cannot tell what that covered.
	if now.Set.Meta.Generation != s.seen.Set.Meta.Generation || now.Start() > r.Offset {
		return false, errOutdated
	}
	return now.Visible(r)
}

// loads reports whether a record below the floor is its key's value. Where writes wait for their
// sync, that is judged as of the floor: a power cut can take a later record, and leave the position valid.
func (s *Subscription) loads(now *state.State, r *batch.Record) (live bool, err error) {
	offset, err := now.Offset(string(r.Key))
	live = offset == r.Offset
	if live || err != nil || now.Set.Settings.SyncsEveryWrite() || s.at.floor >= now.End {
		return live, err
	}
	atFloor := state.AsOf{End: s.at.floor, Time: state.AnyTime}
	_, err = now.Get(string(r.Key), atFloor, func(then batch.Record) { live = then.Offset == r.Offset })
	return live, err
}

// give hands the reader s.event.
func (s *Subscription) give(more bool) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if err := s.states.Closed(); err != nil {
		return err
	}
	s.event.More, s.at, s.told = more, s.event.Next, s.event.Next.at
	if !s.yield(&s.event) {
		return ErrStopped
	}
	return nil
}

// note gives an event that has no record.
func (s *Subscription) note(kind Kind, offset int64) error {
	s.event = Event{Kind: kind, Record: batch.Record{Offset: offset}, Next: s.at}
	return s.give(false)
}

// pause tells of progress where that is due, and at the end of the log waits for more.
func (s *Subscription) pause() error {
	// A record skipped as outdated has its successor in the latest state, which may be after seen.
	latest := s.states.Last()
	atEnd := s.at.at >= latest.End
	if atEnd && !s.caughtUp {
		if latest.Start() > s.start {
			return nil // The trim comes first.
		}
		s.caughtUp = true
		return s.note(CaughtUp, -1)
	}
	var due <-chan time.Time
	if s.at.at > s.told {
		now := s.states.Clock().Now()
		waited := now.Sub(s.progressAt)
		if waited >= progressInterval || waited < 0 {
			s.progressAt = now
			return s.note(Progress, -1)
		}
		if atEnd {
			due = time.After(progressInterval - waited)
		}
	}
	if !atEnd {
		return nil
	}
	s.reader.Rest()
	s.event = Event{}
	resumeAt, err := s.states.WaitFor(s.ctx, s.seen, s.prefix, due)
	if resumeAt > s.at.at {
		s.at, s.reader = s.after(resumeAt), partition.NewReader(resumeAt)
	}
	return err
}
