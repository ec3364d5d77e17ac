package partition

import (
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// checkpointInterval is how long the recovery point goes unsynced, and so how much of the active
// segment an unclean open reads.
const checkpointInterval = 3 * time.Second

// mark notes that work for Flush is waiting, unless some already is.
func (l *Log) mark(since *atomic.Pointer[time.Time]) {
	if since.Load() == nil {
		now := l.Env.Clock.Now()
		since.Store(&now)
		notify(l.OnUnflushed)
	}
}

// writebackStep is how many unsynced bytes gather before the disk is set to work on them. Else a
// roll, which must sync, would keep writers waiting for a whole segment.
const writebackStep = 4 << 20

// backlog is the start of a file that is ready for the disk.
type backlog struct {
	file vfs.File
	size int64
}

// noteBacklog needs appendMu. size is the active segment's, after a write that was not synced.
func (l *Log) noteBacklog(size int64) {
	if size/writebackStep > l.tail.Size/writebackStep {
		l.backlog.Store(&backlog{l.file, size - size%writebackStep})
		notify(l.OnUnflushed)
	}
}

// startWriteback holds syncMu, so that no sync can succeed over pages that a failure has just lost.
func (l *Log) startWriteback(file vfs.File, size int64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if file != l.file {
		return nil // A roll has synced it.
	}
	return l.stop(file.StartWriteback(size))
}

// Sync makes every append so far durable. Appends go on meanwhile.
func (l *Log) Sync() error {
	l.appendMu.Lock()
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	file, tail, end := l.file, l.tail, l.End()
	since := l.unsyncedSince.Swap(nil)
	l.unsynced = 0
	l.appendMu.Unlock()

	err := l.Err()
	if err == nil && (tail.Size != l.synced.Size || end != l.syncedEnd) {
		err = l.syncFile(file, &tail, end)
	}
	if err != nil && since != nil {
		l.unsyncedSince.Store(since) // Close must not report these writes as safe.
	}
	return err
}

// syncTail is Sync for a holder of appendMu. It also waits out a Sync that is under way.
func (l *Log) syncTail() error {
	l.syncMu.Lock()
	synced := l.tail.Size == l.synced.Size && l.End() == l.syncedEnd
	l.syncMu.Unlock()
	if synced {
		return l.Err()
	}
	return l.syncTo(&l.tail, l.End())
}

// syncTo needs appendMu. t and end describe all that has been written.
func (l *Log) syncTo(t *segment.Tracker, end int64) error {
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	if err := l.Err(); err != nil {
		return l.stop(err) // A Sync beside this write failed, and may have taken its pages.
	}
	if err := l.syncFile(l.file, t, end); err != nil {
		return err
	}
	l.unsynced = 0
	l.unsyncedSince.Store(nil)
	return nil
}

// syncFile needs syncMu. A failed sync may have marked pages clean that never reached the disk,
// so a later one would prove nothing: the log stops.
func (l *Log) syncFile(file vfs.File, t *segment.Tracker, end int64) error {
	began := l.Env.Clock.Now()
	if err := file.Sync(); err != nil {
		return l.stop(err)
	}
	if l.OnSync != nil {
		l.OnSync(l.Env.Clock.Now().Sub(began))
	}
	l.synced, l.syncedEnd = *t, end
	return l.movePoint(func(p *Point) { p.reach(&t.Summary, end) })
}

// Flush does the sync and the checkpoint that are due. It returns how long until the next is, or
// zero if nothing waits; OnUnflushed then tells when something does.
func (l *Log) Flush() (time.Duration, error) {
	set := l.set.Load()
	if set == nil || l.Err() != nil {
		return 0, nil
	}
	if b := l.backlog.Swap(nil); b != nil {
		if err := l.startWriteback(b.file, b.size); err != nil {
			return 0, err
		}
	}
	if interval := l.flushInterval(&set.Settings); interval > 0 && l.until(&l.unsyncedSince, interval) < 0 {
		if err := l.Sync(); err != nil {
			return 0, err
		}
	}
	if l.until(&l.uncheckedSince, checkpointInterval) < 0 {
		if err := l.Checkpoint(); err != nil {
			return 0, err
		}
	}
	wait := l.until(&l.uncheckedSince, checkpointInterval)
	if interval := l.flushInterval(&set.Settings); interval > 0 {
		if sync := l.until(&l.unsyncedSince, interval); sync != 0 && (wait == 0 || sync < wait) {
			wait = sync
		}
	}
	if wait < 0 {
		return time.Nanosecond, nil
	}
	return wait, nil
}

// until returns zero if nothing waits, a negative value if it is due, and else the time left. A
// clock that has stepped back makes it due.
func (l *Log) until(since *atomic.Pointer[time.Time], limit time.Duration) time.Duration {
	began := since.Load()
	if began == nil {
		return 0
	}
	if waited := l.Env.Clock.Now().Sub(*began); waited >= 0 && waited < limit {
		return limit - waited
	}
	return -1
}

// Checkpoint saves the indexes of what is synced, and syncs the recovery point.
func (l *Log) Checkpoint() error {
	l.appendMu.Lock()
	l.syncMu.Lock()
	defer l.syncMu.Unlock()
	l.uncheckedSince.Store(nil)
	if l.unsyncedSince.Load() != nil {
		l.mark(&l.uncheckedSince) // What is not yet synced needs a checkpoint of its own.
	}
	torn := l.torn
	l.appendMu.Unlock()
	if err := l.Err(); err != nil || torn {
		return err
	}
	return l.checkpoint(false)
}

// checkpoint needs syncMu. The index files are a cache that a checksum guards, so they are synced
// only when they are final.
func (l *Log) checkpoint(final bool) error {
	if !final && l.saved == l.synced.Summary {
		return nil
	}
	if l.saveIndexes(final) {
		if err := l.movePoint(func(p *Point) { p.reach(&l.saved, l.syncedEnd); p.Checkpoint = l.saved }); err != nil {
			return err
		}
	}
	return l.stop(l.pointFile.Sync())
}

// saveIndexes needs syncMu, and reports whether the files now describe all that is synced.
func (l *Log) saveIndexes(sync bool) bool {
	err := l.synced.SaveIndexes(l.fs, l.dir, false, &l.saved, sync)
	l.report(err)
	l.saved = l.synced.Summary
	if err != nil {
		l.saved = segment.Summary{}
	}
	return err == nil
}
