package partition

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Open recovers the log in dir for writing; the caller must have the only right to. Recovery first
// inspects, and changes nothing if that finds damage:
//
//  1. Read the recovery point and the metadata, and check each closed segment's size.
//  2. Check the active segment up to the point. Anything wrong there is damage.
//  3. Keep the intact batches after the point, and sync them.
//
// Then it fixes:
//
//  4. Finish the renames and removals that the metadata calls for.
//  5. Write the new point, copy what follows the last intact batch aside, and cut it off.
//
// A follower takes the same steps up to the sync, and so sees what a writer would keep.
func Open(dir string, opts Options) (*Log, error) {
	in := &inspection{fs: opts.Env.FS, dir: dir}
	if err := in.forWriting(); err != nil {
		in.abandon()
		return nil, err
	}
	l := newLog(in, opts)
	l.report(l.Sweep())
	if err := l.appender.finishRecovery(); errors.Is(err, errs.ErrNoSpace) && l.err() == nil {
		l.Logger.Warn("the disk is full, so recovery will finish before the next write", "error", err)
	} else if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// newLog hands what an inspection found to the parts of a log.
func newLog(in *inspection, opts Options) *Log {
	l := &Log{shared: &shared{Options: opts, fs: in.fs, dir: in.dir}}
	if in.point == nil || in.point.Base != in.tail.Base || in.point.Born == 0 {
		// The first record's time stands in for the clock's, and one in the future must not delay a deadline.
		in.tail.Born = min(in.tail.Born, l.now())
	}
	found := tail{in.tail, in.file, in.end}

	l.recovery = &recoveryFile{shared: l.shared}
	point := &l.recovery.point
	if in.point != nil {
		*point = *in.point
	}
	point.CopyID, point.MetaVersion, point.WriterSession = in.meta.CopyID, in.meta.Version, l.Env.NewID()
	point.Advance(&found.Summary, in.end)

	// The mapping reaches past the file, so that Windows refuses it: there it would forbid a cut.
	set := in.newSet(max(in.meta.Settings.WithDefaults().SegmentBytes, in.fileSize+1))
	l.segments = &segmentList{shared: l.shared, recovery: l.recovery}
	l.segments.install(set)
	l.segments.metaFile.Note(l.fs, filepath.Join(l.dir, logmeta.File))
	l.watchActive(set.Active())
	l.segments.sweepNeeded.Store(true)
	l.sweeper = &sweeper{segments: l.segments}

	l.syncer = &syncer{shared: l.shared, recovery: l.recovery, synced: found, indexed: in.saved}
	if !in.whole || in.saved != found.Summary {
		l.syncer.markPending(&l.syncer.uncheckpointed)
	}

	l.appender = &appender{
		shared: l.shared, syncer: l.syncer, segments: l.segments, recovery: l.recovery,
		tail: found, active: set.Active(), allocated: in.fileSize,
	}
	l.appender.lockLease = budget.NewLease(in.fs, l.appender.giveUpWriterLock)
	l.appender.end.Store(in.end)
	l.appender.recoveryPending.Store(true)
	return l
}

// forWriting inspects, and then makes durable all that it found.
func (in *inspection) forWriting() error {
	if err := in.checkNoWriter(); err != nil {
		return err
	}
	if err := in.readHead(); err != nil {
		return err
	}
	if err := in.checkUnlisted(); err != nil {
		return err
	}
	if err := in.openSegments(nil, in.fs.Edit); err != nil {
		return err
	}
	synced := in.tail.Size
	tail, err := in.readUnsynced()
	if err != nil {
		return err
	}
	in.tail, in.end = tail, max(in.end, tail.End)
	if in.point == nil || in.point.MetaVersion != in.meta.Version {
		// The last commit may have been cut off before its sync, or its sync may have failed.
		if err := in.fs.SyncDir(in.dir); err != nil {
			return err
		}
	}
	if tail.Size == synced {
		return nil
	}
	// After a failed sync the cache can hold pages that it will never write, unless they are dirtied again.
	if err := copyRange(in.file, synced, in.file, synced, tail.Size-synced); err != nil {
		return err
	}
	return in.file.Sync()
}

// checkNoWriter comes before any byte changes. The lock itself is taken last, as it tells followers
// that the recovery point covers all that they may read.
func (in *inspection) checkNoWriter() error {
	locked, err := in.fs.Locked(filepath.Join(in.dir, WriterFile))
	if locked {
		return fmt.Errorf("%w: another store has the table in %s open for writing; close it there", errs.ErrLocked, in.dir)
	}
	return err
}

func copyRange(dst io.WriterAt, to int64, src io.ReaderAt, from, n int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(dst, to), io.NewSectionReader(src, from, n), n)
	return err
}

func (a *appender) finishRecovery() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.finishRecoveryLocked()
}

// finishRecoveryLocked does the part of recovery that may need room, and that reads can do without.
func (a *appender) finishRecoveryLocked() error {
	if !a.recoveryPending.Load() {
		return nil
	}
	// The point comes first, as it tells followers of the metadata updates that work on a full disk.
	if err := a.recovery.open(); err != nil {
		return err
	}
	if err := a.setTailAsideLocked(); err != nil {
		return err
	}
	// This syncs even if there is nothing to cut: the last process may have died between a cut and
	// its sync, and a power cut would then bring back bytes that no one expects.
	if err := a.cutAtTailLocked(); err != nil {
		return err
	}
	// From here on followers stop at the point, which now covers all that they may have read.
	if err := a.lockAsWriterLocked(); err != nil {
		return err
	}
	a.watch(&a.watcher.writer, filepath.Join(a.dir, WriterFile))
	a.recoveryPending.Store(false)
	return nil
}

// setTailAsideLocked copies whatever follows the last intact batch into a file of its own.
func (a *appender) setTailAsideLocked() error {
	end, err := lastNonZero(a.tail.file, a.tail.Size, a.allocated)
	if err != nil || end == a.tail.Size {
		return err
	}
	path := filepath.Join(a.dir, fmt.Sprintf("%s%d.%d", TornPrefix, a.tail.logEnd, a.now()))
	f, err := a.fs.Create(path)
	if err != nil {
		return err
	}
	if err = copyRange(f, 0, a.tail.file, a.tail.Size, end-a.tail.Size); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, vfs.Discard(a.fs, path))
	}
	a.Logger.Warn("set aside a write that a crash tore", "offset", a.tail.logEnd, "bytes", end-a.tail.Size, "file", path)
	return a.fs.SyncDir(a.dir)
}
