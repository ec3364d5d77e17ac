package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

const progressInterval = time.Second

// Subscribe gives the changes to keys under prefix in offset order, none twice, until ctx ends (its
// error is yielded). Unless the table keeps history, a value already overwritten may be skipped, so
// give messages keys of their own. A subscriber is a cursor on the log: however slow, it holds no
// queue and no file, and delays no writer. Where a mirror built from its events could go wrong, it
// gets ErrGap: when retention has passed it, or a tombstone that it needed has expired.
func (t *Table) Subscribe(ctx context.Context, prefix string, from Position) iter.Seq2[Event, error] {
	var early error
	if from.kind == newest {
		var s *table.State
		s, early = t.engine().Pin()
		if early == nil {
			from = anchor(s.Set.Meta.Lineage, anchored, s.End, 0)
			s.Release()
		}
	}
	return func(yield func(Event, error) bool) {
		sub := subscriber{table: t, ctx: ctx, prefix: prefix, yield: yield, at: from}
		err := early
		if err == nil {
			err = sub.run()
		}
		if !errors.Is(err, errBreak) {
			yield(Event{Record: Record{Offset: Absent}, Next: sub.at}, err)
		}
	}
}

// errBreak is the caller leaving its loop.
var errBreak = errors.New("the loop was left")

// errOutdated says that the batches copied out of the log must be read again.
var errOutdated = errors.New("the log has changed")

type subscriber struct {
	table  *Table
	ctx    context.Context
	prefix string
	yield  func(Event, error) bool

	reader  *partition.Reader
	seen    *table.State // that the reader was last filled from; not pinned
	at      Position     // all before it has been given or skipped
	told    int64        // the offset in the last event's Next
	start   int64        // of the log, as last told
	reached atomic.Int64 // at's offset, for Stats

	caughtUp   bool
	progressAt time.Time
}

// run returns why the subscription ended.
func (s *subscriber) run() error {
	if err := s.table.engine().Reach(s.ctx, s.at.reach()); err != nil {
		return err
	}
	defer s.table.engine().Watch(&s.reached)()
	s.progressAt = s.table.engine().Env().Clock.Now()
	for reset := s.at.kind == current; ; reset = false {
		more, err := s.fill()
		if err == nil && reset {
			err = s.note(KindReset, Absent)
		}
		if err == nil && s.seen.Start() > s.start {
			s.start = s.seen.Start()
			err = s.note(KindTrim, s.start)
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

// fill copies the next batches out of the log, so that nothing is pinned while the caller's code runs.
func (s *subscriber) fill() (bool, error) {
	if err := s.ctx.Err(); err != nil {
		return false, err
	}
	state, err := s.table.engine().Pin()
	if err != nil {
		return false, err
	}
	defer state.Release()
	s.seen = state
	if s.reader == nil {
		if err := s.resolve(state); err != nil {
			return false, err
		}
		s.reader, s.told = partition.NewReader(s.at.at), s.at.at
		s.reached.Store(s.at.at)
	}
	if err := s.checkGap(state); err != nil {
		return false, err
	}
	return s.reader.Fill(state.Log())
}

// checkGap returns ErrGap if the log no longer has all that the subscriber needs.
func (s *subscriber) checkGap(state *table.State) error {
	if err := s.table.checkPlace(s.at, state.Log()); err != nil {
		return err
	}
	if removed := state.Set.Meta.Cleaning.RemovedEnd; removed > max(s.at.at, s.at.floor) {
		return s.table.gap(fmt.Sprintf("has expired the delete at offset %d, which a reader at offset %d has yet to see",
			removed-1, s.at.at))
	}
	return nil
}

// resolve gives the first position an offset in this log.
func (s *subscriber) resolve(state *table.State) error {
	meta := state.Set.Meta
	switch s.at.kind {
	case oldest:
		s.at = anchor(meta.Lineage, anchored, meta.Start, meta.Cleaning.RemovedEnd)
	case current:
		s.at = anchor(meta.Lineage, loading, meta.Start, state.End)
	case byTime:
		offset, err := state.Log().OffsetAt((s.at.at + 1) >> 1)
		if err != nil {
			return err
		}
		s.at = s.after(offset)
	case bareOffset:
		if err := s.table.checkPlace(s.at, state.Log()); err != nil {
			return err
		}
		s.at = s.after(s.at.at)
	}
	return nil
}

func (s *subscriber) after(offset int64) Position {
	return anchor(s.seen.Set.Meta.Lineage, s.at.kind, offset, s.at.floor)
}

// deliver gives the wanted records of the run. Each is held back until the next is found, to set More.
func (s *subscriber) deliver() error {
	r := s.reader
	var event Event
	for r.NextBatch() {
		held := false
		for r.NextInBatch() {
			if wanted, err := s.wants(&r.Record); err != nil {
				return err
			} else if !wanted {
				continue
			}
			event.More = true
			if held {
				if err := s.give(&event); err != nil {
					return err
				}
			}
			event.load(&r.Record, nil) // no slab: a mirror keeps a few of many records for long
			event.Kind, event.Next, held = KindPut, s.after(r.Offset+1), true
			if event.Deleted {
				event.Kind = KindDelete
			}
		}
		event.More = false
		if held && r.Err() == nil {
			if err := s.give(&event); err != nil {
				return err
			}
		}
	}
	return r.Err()
}

func (s *subscriber) wants(r *batch.Record) (bool, error) {
	if len(r.Key) < len(s.prefix) || string(r.Key[:len(s.prefix)]) != s.prefix || batch.Reserved(r.Key) {
		return false, nil
	}
	onlyLive := s.at.kind == loading && r.Offset < s.at.floor
	if onlyLive && (r.Key == nil || r.Value == nil) {
		return false, nil
	}
	// An erasure hides at once, also from a run that was copied before it.
	erasureEnd := s.table.engine().Last().ErasureEnd
	if !onlyLive && (r.Key == nil || erasureEnd <= max(r.Offset+1, s.seen.Set.Meta.Cleaning.ErasedEnd)) {
		return true, nil
	}
	state, err := s.table.engine().PinLast()
	if err != nil {
		return false, err
	}
	defer state.Release()
	if onlyLive {
		return s.loads(state, r)
	}
	// Once a swap or a trim has taken the erasure itself, the state cannot tell what that covered.
	if state.Set.Meta.Generation != s.seen.Set.Meta.Generation || state.Start() > r.Offset {
		return false, errOutdated
	}
	erased, err := state.Erased(string(r.Key), r.Offset)
	return !erased, err
}

// loads reports whether a record below the floor is its key's value. Where writes wait for their
// sync, that is judged as of the floor: a power cut can take a later record, and leave the position valid.
func (s *subscriber) loads(state *table.State, r *batch.Record) (live bool, err error) {
	offset, err := state.Offset(string(r.Key))
	live = offset == r.Offset
	if live || err != nil || state.Set.Settings.SyncsEveryWrite() || s.at.floor >= state.End {
		return live, err
	}
	lens := table.Lens{End: s.at.floor, Time: table.AnyTime}
	_, err = state.Get(string(r.Key), lens, func(then batch.Record) { live = then.Offset == r.Offset })
	return live, err
}

func (s *subscriber) give(event *Event) error {
	if err := s.ctx.Err(); err != nil {
		return err
	}
	if err := s.table.engine().Closed(); err != nil {
		return err
	}
	s.at, s.told = event.Next, event.Next.at
	if !s.yield(*event, nil) {
		return errBreak
	}
	return nil
}

// note gives an event that has no record.
func (s *subscriber) note(kind Kind, offset int64) error {
	return s.give(&Event{Kind: kind, Record: Record{Offset: offset}, Next: s.at})
}

// pause tells of progress where that is due, and at the end of the log waits for more.
func (s *subscriber) pause() error {
	engine := s.table.engine()
	// A record skipped as outdated has its successor in the latest state, which may be after seen.
	atEnd := s.at.at >= engine.Last().End
	if atEnd && !s.caughtUp {
		if engine.Last().Start() > s.start {
			return nil // The trim comes first.
		}
		s.caughtUp = true
		return s.note(KindCaughtUp, Absent)
	}
	var due <-chan time.Time
	if s.at.at > s.told {
		now := engine.Env().Clock.Now()
		waited := now.Sub(s.progressAt)
		if waited >= progressInterval || waited < 0 {
			s.progressAt = now
			return s.note(KindProgress, Absent)
		}
		if atEnd {
			due = time.After(progressInterval - waited)
		}
	}
	if !atEnd {
		return nil
	}
	s.reader.Rest()
	quiet, err := engine.WaitFor(s.ctx, s.seen, s.prefix, due)
	if quiet > s.at.at {
		s.at, s.reader = s.after(quiet), partition.NewReader(quiet)
	}
	return err
}
