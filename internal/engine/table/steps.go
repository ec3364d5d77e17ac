package table

import (
	"context"
	"errors"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
)

// Job names a kind of background work.
type Job int

// The jobs. A follower has no work for any of them.
const (
	// JobFlush syncs and checkpoints what is due.
	JobFlush Job = iota
	// JobSweep removes the files that no reader needs any more, and rewrites bad segment indexes.
	JobSweep
	// JobIndex saves the key index.
	JobIndex
	// JobMerge makes the merges of the key index that take too long for JobIndex.
	JobMerge
	// JobClean compacts the log and removes erased records.
	JobClean
	// JobRetain applies retention, and rolls an idle log whose deadline needs the cleaner.
	JobRetain
	// JobExpire writes the tombstones of values that have expired.
	JobExpire
	// JobCount is the number of jobs.
	JobCount
)

// Step does what is due of a job, and keeps the outcome for Status.
func (t *Table) Step(job Job) error {
	_, err := t.TimedStep(job)
	return err
}

// TimedStep is Step for a scheduler. It also returns how long until more is due, if the table knows.
func (t *Table) TimedStep(job Job) (again time.Duration, err error) {
	err = t.lifetime.run(context.Background(), func(ctx context.Context) (err error) {
		again, err = t.role.step(ctx, job)
		return err
	})
	if !errors.Is(err, errs.ErrClosed) {
		t.meters.noteStep(job, err)
	}
	return again, err
}

// Assess reports how much the table needs JobClean, and whether that would do anything.
func (t *Table) Assess() (cleaner.Assessment, bool) {
	s, now := t.states.Last(), t.now()
	a := cleaner.Assess(s.Set.Meta, s.End, now)
	a.Overdue = a.Overdue || a.Expired || erasureOverdue(t.states, s, now)
	return a, t.role.writable() == nil && (a.Compact || a.Overdue)
}
