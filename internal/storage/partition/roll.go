package partition

import (
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// ShouldRoll reports whether b needs a new segment, by Kafka's four rules. An empty segment takes
// any batch whose offsets it can address.
func ShouldRoll(active *segment.Summary, b batch.Batch, s *settings.Settings, jitterSeed uint64) bool {
	if !active.Fits(b) {
		return true
	}
	return active.Size > 0 && (active.Size+b.Size() > s.SegmentBytes ||
		settings.Older(active.FirstTime, b.MaxTime(), rollAge(s, jitterSeed)) ||
		active.IndexFull(s.IndexBytes))
}

// rollAge is segment.ms less this segment's jitter.
func rollAge(s *settings.Settings, jitterSeed uint64) time.Duration {
	age := s.SegmentAge
	if !s.KeepHistory && s.MaxCompactionLag > 0 {
		age = min(age, s.MaxCompactionLag)
	}
	if most := min(s.SegmentJitter, s.SegmentAge).Milliseconds(); most > 0 {
		age -= time.Duration(jitterSeed%uint64(most)) * time.Millisecond
	}
	return age
}

// roll is Log.Roll.
func (a *appender) roll() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.tail.Size == 0 {
		return a.err()
	}
	return a.rollLocked(a.tail.logEnd)
}

// rollForLocked rolls so that b can be appended. An empty segment that cannot address b is replaced.
func (a *appender) rollForLocked(b batch.Batch) error {
	if a.tail.Size == 0 {
		return a.rollLocked(b.BaseOffset())
	}
	return a.rollLocked(a.tail.logEnd)
}

// rollLocked makes the active segment final, and starts a new one at base.
func (a *appender) rollLocked(base int64) error {
	if err := a.checkFiles(); err != nil {
		return err
	}
	if err := a.syncTailLocked(); err != nil {
		return err
	}
	if err := a.finishRecoveryLocked(); err != nil {
		return err
	}
	if err := a.cutZerosLocked(); err != nil {
		return err
	}
	next, err := a.syncer.roll(func(indexed bool) (tail, error) { return a.segments.roll(&a.tail, base, indexed) })
	if err != nil {
		return err
	}
	a.tail, a.active, a.allocated = next, a.segments.current().Active(), 0
	a.end.Store(base)
	notify(a.OnRoll)
	return nil
}

// roll lists the active segment, which ends with last, as closed, and an empty one at base after it.
// indexed says that the closed one's index files are whole. Until the metadata is replaced, a crash
// leaves only an empty file that no one lists.
func (l *segmentList) roll(last *tail, base int64, indexed bool) (tail, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.checkFilesLocked(); err != nil {
		return tail{}, err
	}
	l.sweepNeeded.Store(true)
	file, err := l.fs.Create(logPath(l.dir, base))
	if err != nil {
		return tail{}, err
	}
	set := l.current()
	next := tail{segment.NewTracker(base, 0, set.Settings.IndexInterval), file, base}
	active := segment.Growing(l.fs, l.dir, file, next.Tracker, set.Settings.SegmentBytes)
	defer active.Release()
	if err := l.syncDir(); err != nil {
		return tail{}, err
	}
	added, closed := []*segment.Segment{active}, set.Active()
	if closed.Mapped() {
		closed.Acquire()
	} else {
		// It was read through its file while it grew, and now it can be mapped.
		closed, err = segment.Open(l.fs, l.dir, last.Tracker)
		if err != nil {
			return tail{}, err
		}
		added = append(added, closed)
	}
	defer closed.Release()
	err = l.updateLocked(func(m *logmeta.Meta) {
		if last.Size > 0 {
			m.Closed = append(m.Closed, last.Summary)
		}
		m.Active, m.JitterSeed = base, l.Env.Rand()
	}, added...)
	if err != nil {
		return tail{}, err
	}
	l.watchActive(active)
	closed.Seal(indexed)
	return next, nil
}
