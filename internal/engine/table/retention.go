package table

import (
	"bytes"
	"context"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// expire moves the log's start as far as retention says.
func (l local) expire() error {
	if _, due, err := l.retainedStart(); !due {
		return err
	}
	return l.queue.Exclusive(func() error {
		start, due, err := l.retainedStart() // A write since may have saved the active segment.
		if !due {
			return err
		}
		return l.trim(start, l.carryCursors)
	})
}

func (l local) retainedStart() (start int64, due bool, _ error) {
	s, err := l.states.PinLast()
	if err != nil {
		return 0, false, err
	}
	defer s.Release()
	start, err = s.RetainedStart(l.now())
	return start, start > s.Start(), err
}

func (l local) trimBefore(_ context.Context, offset int64) error {
	return l.queue.Exclusive(func() error {
		s := l.states.Last()
		if err := CheckTrim(s, offset); err != nil || offset <= s.Start() {
			return err
		}
		return l.trim(offset, l.carryCursors)
	})
}

// CheckTrim returns ErrInvalid unless a user may trim the log of s before offset.
func CheckTrim(s *state.State, offset int64) error {
	if offset < 0 || offset > s.End {
		return fmt.Errorf("%w: table %s cannot be trimmed before offset %d; give one from 0 to its end, which is %d",
			errs.ErrInvalid, s.Name(), offset, s.End)
	}
	return nil
}

// trim moves the log's start, after saving all that must outlast the records below it. Keys whose
// last record goes leave the state in the step that publishes the new start.
func (w *writer) trim(start int64, saveCursors func(start int64) error) error {
	if err := w.log.CheckFiles(); err != nil {
		return err
	}
	before := w.states.Last().Set
	lend := w.opts.Reserve.Lend
	if w.carriesMoreThanItFrees(start) {
		lend = w.opts.Reserve.LendSpare // Or such trims of many tables would leave no room for a drop.
	}
	return lend(func() error {
		if err := saveCursors(start); err != nil {
			return err
		}
		if err := w.producers.Save(w.log); err != nil {
			return err
		}
		if err := w.rememberErasures(start); err != nil {
			return err
		}
		if err := w.log.Trim(start); err != nil {
			return err
		}
		w.meters.noteExpired(before.Summaries(), start)
		w.opts.Logger.Info("moved the start of the log", "offset", start)
		w.log.SweepOrLater()
		return nil
	})
}

// carriesMoreThanItFrees reports whether the cursors that a trim writes again outweigh the segments that it removes.
func (w *writer) carriesMoreThanItFrees(start int64) bool {
	cursors, _ := w.cursorsBelow(start) // The trim meets the error again.
	var growth int64
	for i := range cursors {
		growth += batch.SizeOf(&cursors[i])
	}
	for _, seg := range w.states.Last().Set.Summaries() {
		if seg.End <= start {
			growth -= seg.Size
		}
	}
	return growth > 0
}

// rememberErasures keeps those below start pending, since a trim leaves part of a segment behind.
func (w *writer) rememberErasures(start int64) error {
	s := w.states.Last()
	end := min(s.ErasureEnd, start)
	if !s.Set.Meta.Cleaning.ForgetsErasures(end) {
		return nil
	}
	if err := w.log.Sync(); err != nil {
		return err
	}
	return w.log.UpdateMeta(func(m *logmeta.Meta) { m.Cleaning.NoteErasuresTrimmed(end) })
}

// measureCursors tells the reserve how much room carrying every cursor would take. In between, the
// sink adds the new ones.
func (l local) measureCursors() error {
	s, err := l.states.PinLast()
	if err != nil {
		return err
	}
	defer s.Release()
	if s.End == l.measuredEnd.Load() {
		return nil
	}
	var total int64
	if err := s.Cursors(func(r batch.Record) { total += batch.SizeOf(&r) }); err != nil {
		return err
	}
	l.measuredEnd.Store(s.End)
	l.cursorBytes.Store(total)
	l.coverReserve()
	return nil
}

// carryCursors appends again the cursors below start. Log.Trim syncs them before it moves the start.
func (l local) carryCursors(start int64) error {
	cursors, err := l.cursorsBelow(start)
	if err != nil || len(cursors) == 0 {
		return err
	}
	entries := make([]partition.Entry, len(cursors))
	for i := range cursors {
		entries[i].Batch, err = batch.Of(&cursors[i])
		if err != nil {
			return err
		}
	}
	if start == l.states.Last().End {
		// In a segment of their own, they do not keep the expired one on the disk.
		if err := l.log.Roll(); err != nil {
			return err
		}
	}
	_, err = l.append(entries, false)
	return err
}

// cursorsBelow returns the cursors that a trim at offset would take, as records to write again now.
func (w *writer) cursorsBelow(offset int64) (cursors []batch.Record, err error) {
	s, err := w.states.PinLast()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	err = s.Cursors(func(r batch.Record) {
		if r.Offset < offset {
			cursors = append(cursors, batch.Record{
				Time: w.now(), Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value), Headers: bytes.Clone(r.Headers),
			})
		}
	})
	return cursors, err
}
