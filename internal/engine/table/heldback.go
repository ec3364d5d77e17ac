package table

import (
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// This file says what keeps retention or a deadline from being met, where no step has failed.

// heldBack is what the files of s show.
func heldBack(s *state.State, now int64, checkInterval time.Duration) error {
	return errors.Join(retentionHeldBack(s, now), deadlineMissed(s, now, checkInterval))
}

// retentionHeldBack names a record that only a wrong clock can have let in. Retention takes segments in
// order, so it keeps every later one too.
func retentionHeldBack(s *state.State, now int64) error {
	if s.Set.Settings.RetentionTime == 0 {
		return nil
	}
	for _, seg := range s.Set.Summaries() {
		if seg.Size > 0 && settings.Older(now, seg.MaxTime, batch.MaxLead) {
			return fmt.Errorf("retention of table %s cannot pass offset %d, whose record is dated %s; check the clock, or trim the table before offset %d",
				s.Name(), seg.MaxTimeOffset, time.UnixMilli(seg.MaxTime).UTC().Format(time.RFC3339), seg.End)
		}
	}
	return nil
}

// overdueAfter is the age at which a value is late: its deadline, one check, and as long again for the work.
func overdueAfter(s *state.State, checkInterval time.Duration) (_ time.Duration, ok bool) {
	lag := s.Set.Settings.MaxCompactionLag
	late := lag + 2*checkInterval
	return late, lag > 0 && late >= lag
}

// deadlineMissed names a segment that compaction should have been through by now.
func deadlineMissed(s *state.State, now int64, checkInterval time.Duration) error {
	late, ok := overdueAfter(s, checkInterval)
	if !ok || s.Set.Settings.KeepHistory {
		return nil
	}
	for _, seg := range s.Set.Summaries() {
		if seg.Size > 0 && s.Set.Meta.Cleaning.IsDirty(seg.End) && settings.Older(seg.Born, now, late) {
			return errLate(s, fmt.Sprintf("the records from offset %d on", seg.Base))
		}
	}
	return nil
}

func errLate(s *state.State, what string) error {
	return fmt.Errorf("table %s is past max.compaction.lag.ms for %s; keep the store open for writing, and give the cleaner "+
		"more of CleanerRate and CleanerThreads", s.Name(), what)
}

// heldBack adds what only the writer knows. Work that was due at the opening gets its time first.
func (w *writer) heldBack() error {
	s, now := w.states.Last(), w.now()
	err := retentionHeldBack(s, now)
	late, ok := overdueAfter(s, w.opts.CheckInterval)
	if !ok || !settings.Older(w.settledAt.Load(), now, 2*w.opts.CheckInterval) {
		return err
	}
	err = errors.Join(err, deadlineMissed(s, now, w.opts.CheckInterval))
	if s.ErasurePending() && settings.Older(w.states.ErasedAt(), now, late) {
		err = errors.Join(err, errLate(s, "an erasure"))
	}
	if since, held := w.log.RetiredSince(); held && settings.Older(since, now, late) {
		err = errors.Join(err, fmt.Errorf("an open view, iterator or backup keeps files of table %s past max.compaction.lag.ms; close it", s.Name()))
	}
	return err
}
