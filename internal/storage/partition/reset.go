package partition

import (
	"errors"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A replica that no longer continues its partition is emptied, and loaded again. That takes two
// calls, between which the owner can let go of the old segments: Windows removes no mapped file.

// BeginReset retires every segment, and marks the log as Resetting. No cleaning may run beside it.
func (l *Log) BeginReset() error {
	defer notify(l.OnChange)
	return l.appender.beginReset()
}

// FinishReset removes the retired files, read or not, and starts the log anew at an offset,
// together with edit.
func (l *Log) FinishReset(start int64, edit func(*logmeta.Meta)) error {
	defer notify(l.OnChange)
	// A sweep that was under way could otherwise remove a new file that has an old one's name.
	return l.sweeper.exclude(func() error { return l.appender.finishReset(start, edit) })
}

func (a *appender) beginReset() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.segments.update(func(m *logmeta.Meta) { m.Replica.Fill = logmeta.Resetting }); err != nil {
		return err
	}
	if err := a.recovery.hold(); err != nil {
		return err
	}
	defer a.recovery.unhold()
	// The empty log gets a name that no segment has had, which leaves all the others free.
	base, copyID := a.tail.logEnd+1, a.Env.NewID()
	if err := a.rollLocked(base); err != nil {
		return err
	}
	err := a.segments.update(func(m *logmeta.Meta) {
		m.CopyID, m.Start, m.Trims, m.Closed, m.Cleaning = copyID, base, nil, nil, logmeta.Cleaning{}
	})
	if err != nil {
		return err
	}
	err = a.recovery.update(func(p *logmeta.RecoveryPoint) {
		p.CopyID = copyID
		p.Advance(&a.tail.Summary, base)
	})
	if err != nil {
		return err
	}
	// The old point is void now. If a power cut brought it back, a torn write would look like damage.
	return a.recovery.sync()
}

func (a *appender) finishReset(start int64, edit func(*logmeta.Meta)) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	files, err := a.fs.List(a.dir)
	for _, file := range files {
		if name, ok := segment.ParseName(file); ok && name.Base != a.tail.Base {
			err = errors.Join(err, vfs.Discard(a.fs, filepath.Join(a.dir, file)))
		}
	}
	if err != nil {
		return err
	}
	// This update also makes the removals durable, before any of those names is used again.
	if err := a.segments.update(func(m *logmeta.Meta) { m.Start = start }); err != nil {
		return err
	}
	if start != a.tail.Base {
		if err := a.rollLocked(start); err != nil {
			return err
		}
	}
	return a.segments.update(edit)
}
