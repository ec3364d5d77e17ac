package partition

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Entry is a batch to append, and afterwards where it went.
type Entry struct {
	Batch    batch.Batch
	Position int64 // in its segment
}

// maxWriteBytes bounds the buffer in which batches are joined for one write.
const maxWriteBytes = 4 << 20

// appender writes batches to the active segment.
//
// An append joins the batches that fit the segment, writes them with one call, syncs if that is due,
// and only then lets readers see the longer segment. If the write fails, the file is cut back and
// synced, so that an error means "not written". The appender also rolls and trims, since both must
// not overlap an append.
type appender struct {
	*shared
	syncer   *syncer
	segments *segmentList
	recovery *recoveryFile

	// These change under mu, and are read without it.
	end             atomic.Int64
	recoveryPending atomic.Bool // The disk was too full for recovery to finish, so the next write must.

	mu              sync.Mutex
	tail            tail
	active          *segment.Segment // It owns the tail's file.
	allocated       int64            // The file may reach this far, with zeros beyond the tail.
	appendedBytes   int64            // This counts from the opening.
	unsyncedRecords int64
	buf             []byte
	window          window
	ownEpoch        bool      // The lineage's last epoch is ours, and no write in it was undone.
	writerLock      io.Closer // It is nil while the lease is not taken.
	lockLease       *budget.Lease
}

func (a *appender) append(entries []Entry) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	end := a.tail.logEnd
	for _, e := range entries {
		e.Batch.SetBaseOffset(end)
		end = e.Batch.NextOffset()
	}
	return a.appendLocked(entries)
}

func (a *appender) appendAt(entries []Entry, end int64) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.prepareLocked(); err != nil {
		return 0, err
	}
	next := a.tail.logEnd
	for _, e := range entries {
		if err := segment.CheckOrder(e.Batch, next, true); err != nil {
			return 0, fmt.Errorf("%w: %w", errs.ErrInvalid, err)
		}
		e.Batch.SetBaseOffset(e.Batch.BaseOffset()) // This clears the broker's leader epoch.
		next = e.Batch.NextOffset()
	}
	if !a.segments.current().Meta.Gaps {
		if err := a.segments.update(func(m *logmeta.Meta) { m.Gaps = true }); err != nil {
			return 0, err
		}
	}
	n, err := a.appendLocked(entries)
	if err == nil && end > next {
		skipped := a.tail
		skipped.logEnd = end
		err = a.writeLocked(nil, &skipped)
	}
	return n, err
}

func (a *appender) appendLocked(entries []Entry) (int, error) {
	if err := a.prepareLocked(); err != nil {
		return 0, err
	}
	for done := 0; done < len(entries); {
		next := a.tail
		fitting := a.fitLocked(entries[done:], &next)
		if len(fitting) == 0 {
			if err := a.rollForLocked(entries[done].Batch); err != nil {
				return done, err
			}
			continue
		}
		if err := a.writeLocked(fitting, &next); err != nil {
			return done, err
		}
		done += len(fitting)
	}
	return len(entries), nil
}

// prepareLocked finishes what opening left for the first write: recovery, and a new epoch.
func (a *appender) prepareLocked() error {
	if err := a.err(); err != nil {
		return err
	}
	if err := a.finishRecoveryLocked(); err != nil {
		return err
	}
	if err := a.lockAsWriterLocked(); err != nil || a.ownEpoch || a.Replica {
		return err
	}
	// An epoch must not start beyond what a power cut would leave.
	if err := a.syncTailLocked(); err != nil {
		return err
	}
	epoch := logmeta.Epoch{ID: a.Env.NewID(), First: a.tail.logEnd}
	err := a.segments.update(func(m *logmeta.Meta) { m.Lineage = m.Lineage.Extend(epoch, m.Start) })
	a.ownEpoch = err == nil
	return err
}

// fitLocked returns the first entries that go into the active segment in one write, and adds them to next.
func (a *appender) fitLocked(entries []Entry, next *tail) []Entry {
	set := a.segments.current()
	if next.Size == 0 {
		next.Interval, next.Born = set.Settings.IndexInterval, a.now()
	}
	for i := range entries {
		b := entries[i].Batch
		if ShouldRoll(&next.Summary, b, &set.Settings, set.Meta.JitterSeed) || i > 0 && next.Size+b.Size()-a.tail.Size > maxWriteBytes {
			return entries[:i]
		}
		entries[i].Position = next.Size
		next.Add(b)
		next.logEnd = next.End
	}
	return entries
}

func (a *appender) joinLocked(entries []Entry) []byte {
	if len(entries) == 1 {
		return entries[0].Batch
	}
	a.buf = a.buf[:0]
	for _, e := range entries {
		a.buf = append(a.buf, e.Batch...)
	}
	return a.buf
}

// writeLocked writes the entries, syncs if that is due, and then makes next the tail.
func (a *appender) writeLocked(entries []Entry, next *tail) error {
	if err := a.err(); err != nil {
		return err
	}
	s, data := &a.segments.current().Settings, a.joinLocked(entries)
	unsynced := a.unsyncedRecords + next.Records - a.tail.Records
	syncs := !a.Replica && (s.SyncsEveryWrite() || s.FlushRecords > 0 && unsynced >= s.FlushRecords)
	if syncs {
		if err := a.recovery.hold(); err != nil {
			return err
		}
		defer a.recovery.unhold()
	}
	err := a.writeTailLocked(data, syncs)
	if err != nil && errors.Is(err, budget.ErrUnavailable) {
		return err
	}
	a.allocated = max(a.allocated, next.Size)
	if err != nil {
		return a.undoFailedWriteLocked(err)
	}
	a.appendedBytes, a.unsyncedRecords = a.appendedBytes+int64(len(data)), unsynced
	if syncs {
		a.zeroAheadLocked(len(data), next.Size, s.SegmentBytes)
		if err := a.predecode(entries, next); err != nil {
			return err
		}
		if err := a.syncLocked(next); err != nil {
			return err
		}
	} else {
		a.syncer.noteUnsynced(next.file, a.tail.Size, next.Size)
	}
	a.syncer.markPending(&a.syncer.uncheckpointed)
	a.tail = *next
	a.active.Publish(&next.Tracker)
	a.end.Store(next.logEnd)
	return nil
}

// predecode sets the disk to work on a lone batch, if the owner has something to do with it meanwhile.
func (a *appender) predecode(entries []Entry, next *tail) error {
	if a.Predecode == nil || len(entries) != 1 {
		return nil
	}
	work := a.Predecode(entries[0])
	if work == nil {
		return nil
	}
	if err := a.syncer.startWriteback(next.file, next.Size); err != nil {
		return err
	}
	work()
	return nil
}

func (a *appender) syncLocked(t *tail) error {
	if err := a.syncer.sync(t); err != nil {
		return err
	}
	a.unsyncedRecords = 0
	a.window.noteSync()
	return nil
}

// syncTailLocked syncs unless all is durable already.
func (a *appender) syncTailLocked() error {
	if a.syncer.covers(&a.tail) {
		return a.err()
	}
	return a.syncLocked(&a.tail)
}

// takeUnsynced returns the tail for the caller to sync, and counts what is unsynced anew from there.
func (a *appender) takeUnsynced() tail {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unsyncedRecords = 0
	a.window.noteSync()
	a.syncer.unsynced.clear()
	return a.tail
}

// undoFailedWriteLocked durably removes what a failed write left, so that its error means "not written".
func (a *appender) undoFailedWriteLocked(cause error) error {
	if err := a.tail.file.Truncate(a.tail.Size); err != nil {
		return a.stop(errors.Join(cause, err))
	}
	a.allocated = a.tail.Size
	if err := a.syncLocked(&a.tail); err != nil {
		return errors.Join(a.stop(err), cause)
	}
	// A follower may have read some of it, and must not take other records for those. Where each write is
	// synced it has shown none, but may yet, if the lock is given up before it tests that.
	a.ownEpoch = a.ownEpoch && a.segments.current().Settings.SyncsEveryWrite()
	_ = a.recovery.update(func(p *logmeta.RecoveryPoint) { p.WriterSession = a.Env.NewID() }) // A failure stops the log.
	return cause
}

// close is Log.Close.
func (a *appender) close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.segments.current() == nil {
		return nil
	}
	err := a.checkFiles()
	if err != nil && !errors.Is(err, vfs.ErrGone) && a.syncer.covers(&a.tail) {
		err = nil // No acknowledged write is in doubt.
	} else if err == nil && !a.recoveryPending.Load() {
		err = a.finishActiveLocked()
	}
	a.closeWindowLocked()
	a.syncer.close(a.segments.close)
	a.unlockAsWriterLocked()
	return err
}

// finishActiveLocked leaves the active segment synced, without zeros, and with whole indexes.
func (a *appender) finishActiveLocked() error {
	if err := a.syncTailLocked(); err != nil {
		return err
	}
	if err := a.cutZerosLocked(); err != nil || !a.syncer.uncheckpointed.isSet() {
		return err
	}
	return a.syncer.checkpoint(true)
}
