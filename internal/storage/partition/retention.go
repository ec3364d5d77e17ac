package partition

import (
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// RetainedStart returns where a log should start by Kafka's rules, which delete whole segments,
// oldest first: those below the start, then by size, then by time. The last segment is the active
// one, and end is the log's.
func RetainedStart(segments []segment.Summary, start, end int64, s *settings.Settings, now int64) int64 {
	var size int64
	for i := range segments {
		size += segments[i].Size
	}
	next := func() int64 {
		if len(segments) > 1 {
			return segments[1].Base
		}
		return end
	}
	dropWhile := func(expired func(*segment.Summary) bool) {
		for len(segments) > 0 && (len(segments) > 1 || segments[0].Size > 0) && expired(&segments[0]) {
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

// Trim moves the log's start up to start, and retires the segments wholly below it. If that is all
// of them it rolls first, so offsets never restart.
func (l *Log) Trim(start int64) error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	return l.trim(start)
}

// Expire trims as far as retention says. A table decides for itself, as it has cursors to save first.
func (l *Log) Expire() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.Err(); err != nil {
		return err
	}
	set := l.set.Load()
	return l.trim(RetainedStart(set.Summaries(), set.Meta.Start, l.End(), &set.Settings, l.Env.Clock.Now().UnixMilli()))
}

func (l *Log) trim(start int64) error {
	if err := l.Err(); err != nil || start <= l.set.Load().Meta.Start {
		return err
	}
	if start > l.End() {
		return fmt.Errorf("%w: offset %d is beyond the end of %s, which is %d", errs.ErrInvalid, start, l.dir, l.End())
	}
	// The start must not pass what a power cut would leave.
	if err := l.syncTail(); err != nil {
		return err
	}
	if start >= l.tail.End && start > l.tail.Base {
		if err := l.roll(l.End()); err != nil {
			return err
		}
	}
	return l.Commit(func(m *Meta) {
		m.Start = start
		for len(m.Closed) > 0 && m.Closed[0].End <= start {
			m.Closed = m.Closed[1:]
		}
	})
}
