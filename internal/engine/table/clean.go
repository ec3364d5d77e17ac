package table

import (
	"context"
	"errors"
	"math"

	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// longAgo is the time of an erasure that was made before the table was opened.
const longAgo = math.MinInt64

func (t *Table) erasureOverdue(s *State) bool {
	lag := s.Set.Settings.MaxCompactionLag
	return lag > 0 && s.ErasurePending() && settings.Older(t.erasedAt.Load(), t.now(), lag)
}

// Assess reports how much the table needs Clean, and whether Clean would do anything.
func (t *Table) Assess() (cleaner.Assessment, bool) {
	s := t.state.Load()
	a := cleaner.Assess(s.Set.Meta, s.End, t.now())
	a.Overdue = a.Overdue || a.Expired || t.erasureOverdue(s)
	return a, t.log != nil && (a.Compact || a.Overdue)
}

// Clean is the step that compacts the log and removes erased records, as far as either is due.
func (t *Table) Clean() error {
	return t.step(JobClean, func(ctx context.Context) error {
		if err := t.clean(ctx, false); !errors.Is(err, partition.ErrOvertaken) {
			return err
		}
		return nil
	})
}

// Compact does now all that the steps would do in time.
func (t *Table) Compact(ctx context.Context) error {
	return t.upkeep(ctx, func(ctx context.Context) error {
		// On a full disk, retention is what makes room for the rest.
		err := t.expire()
		if err == nil {
			err = t.opts.WithRoom(t.roll)
		}
		if err == nil {
			err = t.expire()
		}
		if err != nil {
			return err
		}
		if t.opts.Remote == nil {
			// The roll may have closed the segment on a write that is not yet published, and until
			// it is, the cleaner would pass over the whole segment.
			t.awaitGroup()
		}
		for err = partition.ErrOvertaken; errors.Is(err, partition.ErrOvertaken); {
			err = t.clean(ctx, true)
		}
		if ctx.Err() == nil {
			t.meters.note(JobClean, err)
		}
		return err
	})
}

func (t *Table) clean(ctx context.Context, force bool) error {
	select {
	case t.cleaning <- struct{}{}:
		defer func() { <-t.cleaning }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.withheld.Load() {
		return nil
	}
	t.Republish()
	s := t.state.Load()
	if err := t.dropTailsFor(s); err != nil {
		return err
	}
	if a := cleaner.Assess(s.Set.Meta, s.End, t.now()); a.End > s.Start() && (force || a.Compact) {
		if err := t.pass(ctx, cleaner.Job{End: a.End}); err != nil {
			return err
		}
	}
	if err := t.erase(ctx, force); err != nil {
		return err
	}
	if now := t.state.Load(); force || staleHints(now.index.Load(), now.Set.Meta) {
		if err := t.snapshot(ctx); err != nil {
			return err
		}
	}
	return errors.Join(t.log.Sweep(), t.log.MendIndexes(force))
}

// dropTailsFor removes the torn tails if s has an erasure pending, since no one can tell whose
// values they hold. It comes before the pass, after whose commit nothing would call for it again.
func (t *Table) dropTailsFor(s *State) error {
	if !s.ErasurePending() {
		return nil
	}
	return t.log.DropTails(math.MaxInt64)
}

// erase covers the closed segments that compaction does not: all of them where history is kept,
// and else those within min.compaction.lag.ms.
func (t *Table) erase(ctx context.Context, force bool) error {
	s, began := t.state.Load(), t.now()
	meta, end := s.Set.Meta, int64(0)
	for i := 0; i < len(meta.Closed) && meta.Closed[i].End <= s.End; i++ {
		end = meta.Closed[i].End
	}
	due := s.ErasurePending() && end > meta.Cleaning.ErasedEnd && (force || t.erasureOverdue(s))
	if due || cleaner.Assess(meta, s.End, began).Expired {
		if err := t.dropTailsFor(s); err != nil {
			return err
		}
		if err := t.pass(ctx, cleaner.Job{End: end, ErasuresOnly: true}); err != nil {
			return err
		}
	}
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if !t.state.Load().ErasurePending() {
		t.erasedAt.Store(0)
	} else if due && s.ErasureEnd <= end {
		t.erasedAt.Store(began) // Those that are left came after the pass began.
	}
	return nil
}

func (t *Table) pass(ctx context.Context, job cleaner.Job) error {
	if err := t.saveProducers(); err != nil {
		return err
	}
	job.Log = t.log
	job.Committed = func() {
		t.Republish()
		t.sweepOrLater()
	}
	before, began := t.state.Load().Set.Bytes(), t.opts.Env.Clock.Now()
	report, err := t.opts.Cleaner.Run(ctx, job)
	t.meters.cleanerRead.Add(report.BytesRead)
	t.meters.cleanerWritten.Add(report.BytesWritten)
	if err == nil {
		t.meters.cleanings.Add(1)
		t.opts.Logger.Info("cleaned the log", "through", job.End-1, "rounds", report.Rounds, "swaps", report.Swaps,
			"bytes_before", before, "bytes_after", t.state.Load().Set.Bytes(), "took", t.opts.Env.Clock.Now().Sub(began))
	}
	return err
}
