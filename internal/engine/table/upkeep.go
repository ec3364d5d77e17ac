package table

import (
	"context"
	"errors"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// step runs a background job, and keeps its outcome for Err.
func (t *Table) step(job Job, work func(context.Context) error) error {
	err := t.upkeep(context.Background(), work)
	if !errors.Is(err, errs.ErrClosed) && t.meters.note(job, err) {
		t.opts.Logger.Error("background work failed, and will be tried again", "error", err)
	}
	return err
}

// Flush is the step that syncs and checkpoints what is due. It returns how long until more is, or
// zero if nothing waits.
func (t *Table) Flush() (wait time.Duration, err error) {
	err = t.step(JobFlush, func(context.Context) (err error) {
		wait, err = t.log.Flush()
		return err
	})
	return wait, err
}

// Tidy is the step that removes the files that no reader needs any more, and rewrites bad indexes.
func (t *Table) Tidy() error {
	return t.step(JobTidy, func(context.Context) error {
		if t.snapshotMu.TryLock() {
			t.prune()
			t.snapshotMu.Unlock()
		}
		err := t.log.Sweep()
		select {
		case t.cleaning <- struct{}{}:
			defer func() { <-t.cleaning }()
			return errors.Join(err, t.log.MendIndexes(false))
		default:
			return err
		}
	})
}

// sweepOrLater frees files after a commit, which stands whether or not that works.
func (t *Table) sweepOrLater() {
	if err := t.log.Sweep(); err != nil {
		t.opts.Logger.Warn("unused files stay for now", "error", err)
	}
}

// Sync makes every write so far durable.
func (t *Table) Sync() error {
	if t.log == nil {
		return t.Closed()
	}
	return t.upkeep(context.Background(), func(context.Context) error { return t.log.Sync() })
}

// Configure replaces the settings.
func (t *Table) Configure(s settings.Settings) error {
	return t.upkeep(context.Background(), func(context.Context) error {
		if err := s.Validate(); err != nil {
			return err
		}
		if t.opts.Remote != nil {
			return t.opts.Remote.Configure(s)
		}
		t.writeMu.Lock()
		defer t.writeMu.Unlock()
		return t.StoreSettings(s)
	})
}

// StoreSettings is Configure for the local log alone.
func (t *Table) StoreSettings(s settings.Settings) error {
	if given, _ := t.Settings(); *given == s {
		return nil
	}
	// The new settings may promise a sync that earlier writes have not had.
	if err := t.log.Sync(); err != nil {
		return err
	}
	defer t.opts.Wake(JobRetain)
	defer t.Republish()
	return t.opts.WithRoom(func() error {
		return t.log.Commit(func(m *partition.Meta) { m.Settings = s })
	})
}
