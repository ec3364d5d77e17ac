// Package cleaner compacts logs by Kafka's rules, and removes what was erased from any log.
package cleaner

import (
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Assessment is how much a log needs the cleaner.
type Assessment struct {
	// End is where compaction must stop: at the active segment, or the first that is too young.
	End int64
	// Ratio is the dirty share of the bytes below End.
	Ratio float64
	// Compact says that compaction is due, and Overdue that it is for a deadline, whatever the ratio.
	Compact, Overdue bool
	// Expired says that a segment which compaction will not reach has tombstones past their horizon.
	Expired bool
}

// Assess judges a log that ends at end, at a time in milliseconds.
func Assess(meta *logmeta.Meta, end, now int64) Assessment {
	s := meta.Settings.WithDefaults()
	a := Assessment{End: meta.Start}
	var clean, dirty int64
	reached := !s.KeepHistory
	for i := range meta.Closed {
		seg := &meta.Closed[i]
		isDirty := meta.Cleaning.IsDirty(seg.End)
		reached = reached && seg.End <= end && (!isDirty || !tooYoung(seg, &s, now))
		expired := seg.Horizon != 0 && seg.Horizon <= now
		switch {
		case !reached:
			a.Expired = a.Expired || expired
			continue
		case isDirty:
			dirty += seg.Size
			expired = expired || PastDeadline(seg, &s, now)
		default:
			clean += seg.Size
		}
		a.End, a.Overdue = max(a.End, seg.End), a.Overdue || expired
	}
	if dirty > 0 {
		a.Ratio = float64(dirty) / float64(clean+dirty)
	}
	a.Compact = a.Overdue || a.Ratio > s.MinDirtyRatio
	return a
}

// tooYoung reports whether min.compaction.lag.ms keeps the cleaner from a segment. Records may carry
// any time, so it yields to the deadline, and to a time that only a wrong clock can have allowed.
func tooYoung(seg *segment.Summary, s *settings.Settings, now int64) bool {
	return s.MinCompactionLag > 0 && !settings.Older(seg.MaxTime, now+1, s.MinCompactionLag) &&
		!writtenBefore(seg, now, s.MaxCompactionLag) && !settings.Older(now, seg.MaxTime, batch.MaxLead)
}

// writtenBefore reports whether the segment's first append was more than a lag ago. Zero is no lag.
func writtenBefore(seg *segment.Summary, now int64, lag time.Duration) bool {
	return lag > 0 && seg.Size > 0 && settings.Apart(seg.Born, now, lag)
}

// PastDeadline reports whether a dirty segment has outlived max.compaction.lag.ms.
func PastDeadline(seg *segment.Summary, s *settings.Settings, now int64) bool {
	lag := s.MaxCompactionLag
	return writtenBefore(seg, now, lag) || lag > 0 && seg.Size > 0 && settings.Older(seg.FirstTime, now, lag)
}

// MustRoll reports whether the active segment of a compacted log has to be closed for its deadline.
// That comes min.compaction.lag.ms earlier, so that its last record is old enough when its first is due.
func MustRoll(active *segment.Summary, s *settings.Settings, now int64) bool {
	early := max(s.MaxCompactionLag-s.MinCompactionLag, time.Nanosecond)
	return !s.KeepHistory && s.MaxCompactionLag > 0 && (PastDeadline(active, s, now) || writtenBefore(active, now, early))
}

// MoreUrgent reports whether the log of a should be cleaned before that of b: deadlines first, then
// the dirtiest.
func (a Assessment) MoreUrgent(b Assessment) bool {
	if a.Overdue != b.Overdue {
		return a.Overdue
	}
	return a.Ratio > b.Ratio
}
