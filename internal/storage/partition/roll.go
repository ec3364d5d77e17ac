package partition

import (
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// ShouldRoll reports whether b needs a new segment, by Kafka's four rules. An empty segment takes
// any batch whose offsets it can address.
func ShouldRoll(active *segment.Summary, b batch.Batch, s *settings.Settings, dice uint64) bool {
	if !active.Fits(b) {
		return true
	}
	return active.Size > 0 && (active.Size+b.Size() > s.SegmentBytes ||
		settings.Older(active.FirstTime, b.MaxTime(), rollAge(s, dice)) ||
		active.IndexFull(s.IndexBytes))
}

// rollAge is segment.ms less this segment's jitter.
func rollAge(s *settings.Settings, dice uint64) time.Duration {
	age := s.SegmentAge
	if !s.KeepHistory && s.MaxCompactionLag > 0 {
		age = min(age, s.MaxCompactionLag)
	}
	if most := min(s.SegmentJitter, s.SegmentAge).Milliseconds(); most > 0 {
		age -= time.Duration(dice%uint64(most)) * time.Millisecond
	}
	return age
}

// Roll closes the active segment, unless it is empty.
func (l *Log) Roll() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if l.tail.Size == 0 {
		return l.Err()
	}
	return l.roll(l.End())
}

// rollFor rolls so that b can be appended. An empty segment that cannot address b is replaced.
func (l *Log) rollFor(b batch.Batch) error {
	if l.tail.Size == 0 {
		return l.roll(b.BaseOffset())
	}
	return l.roll(l.End())
}

// roll needs appendMu. Until the commit, a crash leaves only an empty file that no one lists.
func (l *Log) roll(base int64) error {
	if err := l.syncTail(); err != nil {
		return err
	}
	if l.torn {
		if err := l.finishRecovery(); err != nil {
			return err
		}
	}
	if err := l.cutZeros(); err != nil {
		return err
	}
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	indexed := l.saveIndexes(true)

	l.metaMu.Lock()
	defer l.metaMu.Unlock()
	l.untidy.Store(true)
	file, err := l.fs.Create(logPath(l.dir, base))
	if err != nil {
		return err
	}
	s := &l.set.Load().Settings
	tail := segment.NewTracker(base, 0, s.IndexInterval)
	active := segment.Growing(l.fs, l.dir, file, tail, s.SegmentBytes)
	defer active.Release()
	if err := l.fs.SyncDir(l.dir); err != nil {
		return l.stop(err)
	}
	added, old := []*segment.Segment{active}, l.active
	if !old.Mapped() {
		// It was read through its file while it grew, and now it can be mapped.
		old, err = segment.Open(l.fs, l.dir, l.tail)
		if err != nil {
			return err
		}
		defer old.Release()
		added = append(added, old)
	}
	old.Acquire()
	defer old.Release()
	err = l.commit(func(m *Meta) {
		if l.tail.Size > 0 {
			m.Closed = append(m.Closed, l.tail.Summary)
		}
		m.Active, m.Dice = base, l.Env.Rand()
	}, added...)
	if err != nil {
		return err
	}
	old.Seal(indexed)
	l.file, l.active, l.tail, l.allocated = file, active, tail, 0
	l.synced, l.syncedEnd, l.saved = tail, base, segment.Summary{}
	l.end.Store(base)
	l.mark(&l.uncheckedSince)
	notify(l.OnRoll)
	return nil
}
