package partition

import (
	"fmt"
	"math"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// RetainedStart returns where the log should start at a time in milliseconds. It goes by Kafka's
// rules, which delete whole segments, oldest first: those below the start, then by size, then by time.
// exempt, unless it is nil, says how many bytes of each segment do not count towards the size.
func (e Extent) RetainedStart(now int64, exempt []int64) int64 {
	segments, start, s := e.Summaries(), e.Start(), &e.Settings
	empty := segments[len(segments)-1].Size == 0
	for i, bytes := range exempt {
		segments[i].Size = max(segments[i].Size-bytes, 0)
	}
	var size int64
	for i := range segments {
		size += segments[i].Size
	}
	next := func() int64 {
		if len(segments) > 1 {
			return segments[1].Base
		}
		return e.End
	}
	dropWhile := func(expired func(*segment.Summary) bool) {
		for len(segments) > 0 && (len(segments) > 1 || !empty) && expired(&segments[0]) {
			start, size, segments = max(start, next()), size-segments[0].Size, segments[1:]
		}
	}
	dropWhile(func(*segment.Summary) bool { return next() <= start })
	if s.RetentionBytes > 0 {
		dropWhile(func(seg *segment.Summary) bool { return size-seg.Size >= s.RetentionBytes })
	}
	if s.RetentionTime > 0 {
		dropWhile(func(seg *segment.Summary) bool { return settings.Older(seg.MaxTime, now, s.RetentionTime) })
	}
	return start
}

// trim moves the log's start to what choose returns, which it calls while no append runs.
func (a *appender) trim(choose func(*SegmentSet) int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.err(); err != nil {
		return err
	}
	set, end := a.segments.current(), a.tail.logEnd
	start := choose(set)
	if start <= set.Meta.Start {
		return nil
	}
	if start > end {
		return fmt.Errorf("%w: offset %d is beyond the end of %s, which is %d", errs.ErrInvalid, start, a.dir, end)
	}
	trim := logmeta.Trim{Start: start, End: end, At: a.now(), MaxTime: Extent{set, end}.maxTimeBelow(start)}
	// The start must not pass what a power cut would leave.
	if err := a.syncTailLocked(); err != nil {
		return err
	}
	if start >= a.tail.End && start > a.tail.Base {
		if err := a.rollLocked(end); err != nil {
			return err
		}
	}
	return a.segments.update(func(m *logmeta.Meta) {
		m.NoteTrim(trim)
		for len(m.Closed) > 0 && m.Closed[0].End <= start {
			m.Closed = m.Closed[1:]
		}
	})
}

// maxTimeBelow returns the largest time of a record from the log's start up to end. Where it cannot
// read, it errs high: damage must not keep a user from trimming it away.
func (e Extent) maxTimeBelow(end int64) int64 {
	latest := int64(math.MinInt64)
	for _, sum := range e.Summaries() {
		switch {
		case sum.Base >= end || sum.MaxTime <= latest:
		case sum.End <= end:
			latest = sum.MaxTime
		default:
			err := Extent{e.SegmentSet, end}.Each(sum.Base, func(r *Reader) bool {
				if r.Offset < end {
					latest = max(latest, r.Time)
				}
				return true
			})
			if err != nil {
				latest = sum.MaxTime
			}
		}
	}
	return latest
}
