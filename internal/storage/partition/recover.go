package partition

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

// Open recovers the log in dir for writing; the caller must have the only right to. It inspects
// first, and changes nothing if that finds damage.
func Open(dir string, opts Options) (*Log, error) {
	in := &inspection{fs: opts.Env.FS, dir: dir}
	if err := in.forWriting(); err != nil {
		in.abandon()
		return nil, err
	}
	l := &Log{Options: opts, fs: in.fs, dir: dir, file: in.file, tail: in.tail, allocated: in.fileSize, torn: true}
	// The mapping reaches past the file, so that Windows refuses it: there it would forbid a cut.
	set := in.newSet(max(in.meta.Settings.WithDefaults().SegmentBytes, in.fileSize+1))
	set.garbage = opts.OnGarbage
	l.set.Store(set)
	l.end.Store(in.end)
	l.active, l.synced, l.syncedEnd, l.saved = set.Active(), in.tail, in.end, in.saved
	if in.point != nil {
		l.point = *in.point
	}
	l.point.Instance, l.point.MetaVersion, l.point.Life = in.meta.Instance, in.meta.Version, l.Env.NewID()
	l.point.reach(&in.tail.Summary, in.end)
	if !in.whole || in.saved != in.tail.Summary {
		l.mark(&l.uncheckedSince)
	}

	l.untidy.Store(true)
	l.report(l.Sweep())
	if err := l.finishRecovery(); errors.Is(err, errs.ErrNoSpace) && l.Err() == nil {
		l.Logger.Warn("the disk is full, so recovery will finish before the next write", "error", err)
	} else if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// forWriting inspects, and then makes durable all that it found.
func (in *inspection) forWriting() error {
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

func copyRange(dst io.WriterAt, to int64, src io.ReaderAt, from, n int64) error {
	_, err := io.CopyN(io.NewOffsetWriter(dst, to), io.NewSectionReader(src, from, n), n)
	return err
}

// finishRecovery does the part of recovery that may need room, and that reads can do without.
func (l *Log) finishRecovery() error {
	// The point comes first, as it tells followers of the commits that work on a full disk.
	if err := l.openPoint(); err != nil {
		return err
	}
	if err := l.setTailAside(); err != nil {
		return err
	}
	// This syncs even if there is nothing to cut: the last process may have died between a cut and
	// its sync, and a power cut would then bring back bytes that no one expects.
	if err := l.cutAtTail(); err != nil {
		return err
	}
	// From here on followers stop at the point, which now covers all that they may have read.
	if err := l.lockAsWriter(); err != nil {
		return err
	}
	l.torn = false
	return nil
}

// setTailAside copies whatever follows the last intact batch into a file of its own.
func (l *Log) setTailAside() error {
	end, err := lastNonZero(l.file, l.tail.Size, l.allocated)
	if err != nil || end == l.tail.Size {
		return err
	}
	path := filepath.Join(l.dir, fmt.Sprintf("%s%d.%d", TornPrefix, l.End(), l.Env.Clock.Now().UnixMilli()))
	f, err := l.fs.Create(path)
	if err != nil {
		return err
	}
	if err = copyRange(f, 0, l.file, l.tail.Size, end-l.tail.Size); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return errors.Join(err, vfs.Discard(l.fs, path))
	}
	l.Logger.Warn("set aside a write that a crash tore", "offset", l.End(), "bytes", end-l.tail.Size, "file", path)
	return l.fs.SyncDir(l.dir)
}

func (l *Log) openPoint() error {
	l.pointMu.Lock()
	err := l.editPointFile()
	l.pointMu.Unlock()
	if err != nil {
		return err
	}
	return l.movePoint(func(*Point) {})
}

// editPointFile needs pointMu. It first replaces a file that is not ours and whole.
func (l *Log) editPointFile() error {
	if l.pointFile != nil {
		return nil
	}
	data, err := readPointFile(l.fs, l.dir)
	if err != nil {
		return err
	}
	if p := DecodePoint(data[:]); p == nil || p.Instance != l.point.Instance {
		l.Logger.Warn("the recovery point was missing or damaged, and is written anew")
		if err := WritePoint(l.fs, l.dir, &l.point); err != nil {
			return err
		}
	}
	l.pointFile, err = l.fs.Edit(filepath.Join(l.dir, PointFile))
	return err
}

// lockAsWriter waits out the followers that are testing the lock, each for an instant.
func (l *Log) lockAsWriter() (err error) {
	const tries, pause = 2000, time.Millisecond
	for range tries {
		l.writer, err = l.fs.Lock(filepath.Join(l.dir, WriterFile))
		if !errors.Is(err, errs.ErrLocked) {
			break
		}
		_ = l.Env.Clock.Sleep(context.Background(), pause) // That context never ends.
	}
	return err
}
