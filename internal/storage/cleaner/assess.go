// Package cleaner compacts logs by Kafka's rules, and removes what was erased from any log.
package cleaner

import (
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

func tooYoung(seg *segment.Summary, s *settings.Settings, now int64) bool {
	return s.MinCompactionLag > 0 && !settings.Older(seg.MaxTime, now+1, s.MinCompactionLag)
}

// PastDeadline reports whether a dirty segment has outlived max.compaction.lag.ms.
func PastDeadline(seg *segment.Summary, s *settings.Settings, now int64) bool {
	return s.MaxCompactionLag > 0 && seg.Size > 0 && settings.Older(seg.Oldest(), now, s.MaxCompactionLag)
}

// MoreUrgent reports whether the log of a should be cleaned before that of b: deadlines first, then
// the dirtiest.
func (a Assessment) MoreUrgent(b Assessment) bool {
	if a.Overdue != b.Overdue {
		return a.Overdue
	}
	return a.Ratio > b.Ratio
}
