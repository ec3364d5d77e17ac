package table

import (
	"context"
	"errors"
	"math"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// compaction decides when a table's log is cleaned and how far, and lets one cleaning run at a time.
//
// A cleaning has up to two passes. The first compacts the segments that are old enough. The second
// removes only what erasures cover, from the closed segments that the first does not reach: all of
// them where history is kept, and otherwise those within min.compaction.lag.ms.
type compaction struct {
	*writer
	// drain returns once every write that a roll may have closed a segment on is published. Until it
	// is, the cleaner would pass over the whole segment.
	drain   func()
	running chan struct{} // It holds a token during a cleaning. It is a channel so that waiting can be given up.
	// lastRoll is the last one for a deadline. It dates the erasures that came after it, or a steady
	// stream of them would stay as overdue as its first, and have the log rolled without pause.
	lastRoll atomic.Pointer[deadlineRoll]
}

// A deadlineRoll says that no record from an offset on was written before a time in milliseconds.
type deadlineRoll struct{ offset, at int64 }

// exclude runs work while no cleaning does.
func (c *compaction) exclude(ctx context.Context, work func() error) error {
	select {
	case c.running <- struct{}{}:
		defer func() { <-c.running }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// mendIndexesUnlessBusy leaves the bad segment indexes to a cleaning that is under way.
func (c *compaction) mendIndexesUnlessBusy() error {
	select {
	case c.running <- struct{}{}:
		defer func() { <-c.running }()
		return c.log.MendIndexes(false)
	default:
		return nil
	}
}

// erasureOverdue reports whether an erasure in s has been pending for longer than max.compaction.lag.ms.
func erasureOverdue(states *state.Machine, s *state.State, now int64) bool {
	lag := s.Set.Settings.MaxCompactionLag
	return lag > 0 && s.ErasurePending() && settings.Apart(states.ErasedAt(), now, lag)
}

// prepareForDeadline does what max.compaction.lag.ms needs of an idle log before the cleaner can: it
// rolls, and removes the torn writes that recovery set aside.
func (c *compaction) prepareForDeadline() (err error) {
	s, now := c.states.Last(), c.now()
	lag := s.Set.Settings.MaxCompactionLag
	if lag == 0 {
		return nil
	}
	active := s.Set.Active().Summary()
	last := c.lastRoll.Load()
	erasureDue := erasureOverdue(c.states, s, now) && s.ErasureEnd > active.Base && (last == nil || settings.Apart(last.at, now, lag))
	if cleaner.MustRoll(&active, &s.Set.Settings, now) || erasureDue {
		err = c.opts.Reserve.LendSpare(c.log.Roll)
		c.drain()
		if err == nil {
			c.lastRoll.Store(&deadlineRoll{c.states.Last().Set.Active().Base, now})
		}
	}
	return errors.Join(err, c.log.RemoveTornFiles(lag))
}

// cleanWhatIsDue leaves a cleaning that was overtaken to the next step.
func (c *compaction) cleanWhatIsDue(ctx context.Context) error {
	err := c.exclude(ctx, func() error { return c.clean(ctx, false) })
	if errors.Is(err, partition.ErrOvertaken) {
		return nil
	}
	return err
}

// cleanAll cleans every closed segment that may be, whatever its dirty ratio and its deadline.
func (c *compaction) cleanAll(ctx context.Context) error {
	c.drain()
	err := partition.ErrOvertaken
	for errors.Is(err, partition.ErrOvertaken) {
		err = c.exclude(ctx, func() error { return c.clean(ctx, true) })
	}
	if ctx.Err() == nil {
		c.meters.noteOutcome(JobClean, err)
	}
	return err
}

func (c *compaction) clean(ctx context.Context, force bool) error {
	if c.states.Suspended() {
		return nil
	}
	s := c.states.Last()
	if err := c.removeTornFiles(s); err != nil {
		return err
	}
	if a := cleaner.Assess(s.Set.Meta, s.End, c.now()); a.End > s.Start() && (force || a.Compact) {
		if err := c.compact(ctx, a.End, force); err != nil {
			return err
		}
	}
	if err := c.erase(ctx, force); err != nil {
		return err
	}
	if err := c.updateIndex(ctx, force); err != nil {
		return err
	}
	return errors.Join(c.log.Sweep(), c.log.MendIndexes(force))
}

// compact is the first pass. A table that has only been loaded, or added to, is spared it: the pass would read the
// whole log once for each map of keys, and find nothing. A forced one runs anyway, and so checks every batch.
func (c *compaction) compact(ctx context.Context, end int64, force bool) error {
	if force || !c.allRecordsLive() {
		return c.pass(ctx, cleaner.Job{End: end})
	}
	defer c.log.SweepOrLater()
	return c.opts.Reserve.LendSpare(func() error {
		return c.log.UpdateMeta(func(m *logmeta.Meta) { m.Cleaning.NoteCleaned(end, false) })
	})
}

// allRecordsLive reports whether the log is large, and known to have nothing but its keys' values.
func (c *compaction) allRecordsLive() bool {
	const large = 250_000
	s, err := c.states.PinLast()
	if err != nil {
		return false
	}
	defer s.Release()
	return s.End >= large && s.Set.Meta.Generation == 0 && c.states.AllLive(s)
}

// updateIndex follows a cleaning. Unless it is forced, it rewrites runs only where a key has to leave them.
func (c *compaction) updateIndex(ctx context.Context, force bool) error {
	if !force {
		return c.indexer.SaveIfDue(ctx)
	}
	if err := c.indexer.Save(ctx); err != nil {
		return err
	}
	return c.indexer.Merge(ctx, true)
}

// removeTornFiles removes the torn writes if s has an erasure pending, since no one can tell whose
// values they hold. It comes before a pass, after which nothing would call for it again.
func (c *compaction) removeTornFiles(s *state.State) error {
	if !s.ErasurePending() {
		return nil
	}
	return c.log.RemoveTornFiles(0)
}

// erase is the second pass.
func (c *compaction) erase(ctx context.Context, force bool) error {
	s, began := c.states.Last(), c.now()
	meta, end := s.Set.Meta, int64(0)
	if len(meta.Closed) == 0 {
		end = min(meta.Active, s.End) // A trim may have taken an erasure with all that it covers.
	}
	for i := 0; i < len(meta.Closed) && meta.Closed[i].End <= s.End; i++ {
		end = meta.Closed[i].End
	}
	due := s.ErasurePending() && meta.Cleaning.ErasurePending(end) && (force || erasureOverdue(c.states, s, began))
	if due || cleaner.Assess(meta, s.End, began).Expired {
		if err := c.removeTornFiles(s); err != nil {
			return err
		}
		if err := c.pass(ctx, cleaner.Job{End: end, ErasuresOnly: true}); err != nil {
			return err
		}
	}
	since := int64(math.MinInt64)
	if last := c.lastRoll.Load(); last != nil && !c.states.Last().Set.Meta.Cleaning.ErasurePending(last.offset) {
		since = last.at
	}
	if due && s.ErasureEnd <= end {
		since = began // Those that are left came after the pass began.
	}
	c.states.NoteErasuresCleaned(since)
	return nil
}

func (c *compaction) pass(ctx context.Context, job cleaner.Job) error {
	if err := c.opts.Reserve.LendSpare(func() error { return c.producers.Save(c.log) }); err != nil {
		return err
	}
	if c.states.Last().WouldLagCleaner(c.now()) && !c.opts.Reserve.Short() {
		_ = c.indexer.Save(ctx) // Without it, a crash during the pass only makes the next opening slow.
	}
	job.Log, job.WithRoom = c.log, c.opts.Reserve.LendSpare
	before, began := c.states.Last().Set.Bytes(), c.opts.Env.Clock.Now()
	var report cleaner.Report
	var err error
	c.indexer.WhileCleaning(func() { report, err = c.opts.Cleaner.Run(ctx, job) })
	c.meters.cleanerRead.Add(report.BytesRead)
	c.meters.cleanerWritten.Add(report.BytesWritten)
	if err == nil {
		c.meters.cleanings.Add(1)
		c.opts.Logger.Info("cleaned the log", "through", job.End-1, "rounds", report.Rounds, "swaps", report.Swaps,
			"bytes_before", before, "bytes_after", c.states.Last().Set.Bytes(), "took", c.opts.Env.Clock.Now().Sub(began))
	}
	return err
}
