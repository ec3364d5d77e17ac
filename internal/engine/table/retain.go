package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Retain is the step that applies retention, and does what max.compaction.lag.ms needs of an idle
// log before the cleaner can: it rolls, and expires the tails that recovery set aside.
func (t *Table) Retain() error {
	return t.step(JobRetain, func(context.Context) error {
		err := t.expire()
		s := t.state.Load()
		lag := s.Set.Settings.MaxCompactionLag
		if lag == 0 {
			return err
		}
		active := s.Set.Active().Summary()
		if !s.Set.Settings.KeepHistory && cleaner.PastDeadline(&active, &s.Set.Settings, t.now()) ||
			t.erasureOverdue(s) && s.ErasureEnd > active.Base {
			err = errors.Join(err, t.roll())
		}
		return errors.Join(err, t.log.DropTails(t.now()-lag.Milliseconds()))
	})
}

func (t *Table) roll() error {
	defer t.Republish()
	return t.log.Roll()
}

// expire moves the log's start as far as retention says.
func (t *Table) expire() error {
	retained := func() (int64, bool) {
		s := t.state.Load()
		start := partition.RetainedStart(s.Set.Summaries(), s.Start(), s.End, &s.Set.Settings, t.now())
		return start, start > s.Start()
	}
	if _, due := retained(); !due || t.opts.Remote != nil {
		return nil
	}
	t.writeMu.Lock()
	defer t.writeMu.Unlock()
	start, due := retained() // A write since may have saved the active segment.
	if !due {
		return nil
	}
	return t.trim(start)
}

// TrimBefore expires every record below offset.
func (t *Table) TrimBefore(ctx context.Context, offset int64) error {
	return t.upkeep(ctx, func(ctx context.Context) error {
		if t.opts.Remote != nil {
			return t.opts.Remote.TrimBefore(ctx, offset)
		}
		t.writeMu.Lock()
		defer t.writeMu.Unlock()
		s := t.state.Load()
		if offset < 0 || offset > s.End {
			return fmt.Errorf("%w: table %s cannot be trimmed before offset %d; give one from 0 to its end, which is %d",
				errs.ErrInvalid, t.Name(), offset, s.End)
		}
		if offset <= s.Start() {
			return nil
		}
		return t.trim(offset)
	})
}

// trim needs writeMu, except on a replica, where it appends nothing. Keys whose last record goes
// leave the state in the step that publishes it.
func (t *Table) trim(start int64) error {
	before := t.state.Load().Set
	return t.opts.WithRoom(func() error {
		if err := t.carryCursors(start); err != nil {
			return err
		}
		if err := t.saveProducers(); err != nil {
			return err
		}
		if err := t.rememberErasures(start); err != nil {
			return err
		}
		err := t.log.Trim(start)
		t.Republish()
		if err != nil {
			return err
		}
		for _, seg := range before.Summaries() {
			if seg.End <= start {
				t.meters.expiredSegments.Add(min(seg.Size, 1))
				t.meters.expiredBytes.Add(seg.Size)
			}
		}
		t.opts.Logger.Info("moved the start of the log", "offset", start)
		t.sweepOrLater()
		return nil
	})
}

// rememberErasures keeps those below start pending, since a trim leaves part of a segment behind.
func (t *Table) rememberErasures(start int64) error {
	s := t.state.Load()
	end, c := min(s.ErasureEnd, start), &s.Set.Meta.Cleaning
	if end <= max(c.ErasedEnd, c.TrimmedErasureEnd) {
		return nil
	}
	if err := t.log.Sync(); err != nil {
		return err
	}
	defer t.Republish()
	return t.log.Commit(func(m *partition.Meta) { m.Cleaning.TrimmedErasureEnd = end })
}

// carryCursors appends again the cursors below start. Log.Trim syncs them before it commits.
func (t *Table) carryCursors(start int64) error {
	if t.opts.Remote != nil {
		return nil // A replica assigns no offset: whoever trims the topic carries them.
	}
	cursors, err := t.CursorsBelow(start)
	if err != nil || len(cursors) == 0 {
		return err
	}
	entries := make([]partition.Entry, len(cursors))
	for i := range cursors {
		var b batch.Builder
		b.Reset(0, batch.None)
		b.Add(&cursors[i])
		entries[i].Batch, err = b.Finish()
		if err != nil {
			return err
		}
	}
	if start == t.Last().End {
		// In a segment of their own, they do not keep the expired one on the disk.
		if err := t.roll(); err != nil {
			return err
		}
	}
	_, err = t.appendLocal(entries)
	return err
}

// CursorsBelow returns the cursors that a trim at offset would take, as records to write again now.
func (t *Table) CursorsBelow(offset int64) (cursors []batch.Record, err error) {
	s, err := t.PinLast()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	err = s.Cursors(func(r batch.Record) {
		if r.Offset < offset {
			cursors = append(cursors, batch.Record{Time: t.now(), Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		}
	})
	return cursors, err
}
