package changes

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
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

// Event is one step of a subscription. Its position and its record's bytes are valid only until the next.
type Event struct {
	Kind   Kind
	Record batch.Record // Of a kind that has no record, only the offset is set.
	Next   *Position
	More   bool
}

// ErrStopped is the end of a subscription whose reader has asked for no more.
var ErrStopped = errors.New("the loop was left")

// errOutdated says that the batches copied out of the log must be read again.
var errOutdated = errors.New("the log has changed")

// Options are those of store.SubscribeOptions that the engine needs.
type Options struct {
	Prefix               string
	From                 Position // Fix has returned it.
	IgnoreRemovedDeletes bool
}

// Subscription is one reader's cursor on a log.
//
// It repeats three steps: pin the state, check that the log still continues its position, and copy
// the next batches out; give their records to the reader with nothing pinned; and at the end of the
// log, wait. So a stalled reader holds no file and no queue, and delays no writer. The price is that
// the log may move on without it, which the next check then reports as ErrGap.
type Subscription struct {
	ctx    context.Context
	states *state.Machine
	Options
	yield func(*Event) bool

	reader  *partition.Reader
	seen    *state.State // The reader was last filled from this state, which is not pinned.
	lineage logmeta.Lineage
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
	return after(s, s.End), nil
}

// Subscribe gives yield the changes that opts ask for. It returns
// where the subscription ended, and why, which is ErrStopped if yield returned false.
func (all *Subscribers) Subscribe(ctx context.Context, states *state.Machine, opts Options, yield func(*Event) bool) (Position, error) {
	s := &Subscription{ctx: ctx, states: states, Options: opts, yield: yield, at: opts.From, progressAt: states.Clock().Now()}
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
		if err == nil {
			err = s.tellTrims()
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
		s.at.advance(s.lineage, s.reader.Reached())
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
	if err := checkContinues(s.at, now, s.IgnoreRemovedDeletes); err != nil {
		return false, err
	}
	s.relyOn(now)
	log := now.Log()
	if _, end, ok := s.nextTrim(); ok && s.caughtUp {
		log.End = max(end, s.at.at)
	}
	return s.reader.Fill(log)
}

// relyOn notes that the reader may skip records because of what a state has, which must continue its history.
func (s *Subscription) relyOn(now *state.State) {
	s.lineage = now.Set.Meta.Lineage
	s.at.replacedEnd = max(s.at.replacedEnd, now.ReplacedEnd())
	s.at.advance(s.lineage, s.at.at)
}

// nextTrim returns the first trim that the reader has not been told of, and where the log ended then.
func (s *Subscription) nextTrim() (start, end int64, ok bool) {
	if s.start >= s.seen.Start() {
		return 0, 0, false
	}
	start, end = s.seen.Set.Meta.NextTrim(s.start, s.seen.End)
	return start, end, true
}

// tellTrims tells of those that came before the reader's next record. Until it has caught up, its
// mirror is no state of the table's anyway, and it is told of the log's start at once.
func (s *Subscription) tellTrims() error {
	for {
		start, end, ok := s.nextTrim()
		if !ok || s.caughtUp && end > s.at.at {
			return nil
		}
		if !s.caughtUp {
			start = s.seen.Start()
		}
		s.start, s.at.start = start, start
		if err := s.note(Trim, start); err != nil {
			return err
		}
	}
}

// resolve gives the first position an offset in this log.
func (s *Subscription) resolve(now *state.State) error {
	switch s.at.kind {
	case oldest:
		s.at = holding(now, now.Start())
	case current:
		s.at = Position{kind: loading, floor: now.End, extension: extension{start: now.Start()}}.advanced(now.Set.Meta.Lineage, now.Start())
	case byTime:
		offset, err := now.Log().OffsetAt((s.at.at + 1) >> 1)
		if err != nil {
			return err
		}
		s.at = after(now, offset)
	case bareOffset:
		if err := checkInLog(s.at, now); err != nil {
			return err
		}
		s.at = after(now, s.at.at)
	case anchored:
		// A restored backup may still have values whose removal had raised the floor.
		if floor := now.Set.Meta.Cleaning.StartFloor(); s.at.floor > floor {
			s.at.replacedEnd, s.at.floor = max(s.at.replacedEnd, s.at.floor), floor
		}
	}
	return nil
}

// pause tells of progress where that is due, and at the end of the log waits for more.
func (s *Subscription) pause() error {
	// A record skipped as outdated has its successor in the latest state, which may be after seen.
	latest := s.states.Last()
	atEnd := s.at.at >= latest.End && s.start >= latest.Start()
	if atEnd && !s.caughtUp {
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
	passed, err := s.states.WaitFor(s.ctx, s.seen, s.Prefix, due)
	if passed.End > s.at.at {
		s.lineage = passed.Set.Meta.Lineage
		s.at.advance(s.lineage, passed.End)
		*s.reader = *partition.NewReader(passed.End)
	}
	return err
}
