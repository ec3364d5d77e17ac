package vfs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// TempSuffix ends the name of a file that is still being written.
const TempSuffix = ".tmp"

// ScratchPrefix starts the name that a scratch file has for an instant, and that a crash just then leaves.
// On Windows the file keeps it for as long as it is in use, but FS.List leaves it out.
const ScratchPrefix = "foldlog.scratch."

// HugePage is the step in which to write a file that will be mapped. Linux can then cache each step
// as one page, which spares random reads most of their TLB misses.
const HugePage = 2 << 20

// ReadFile returns a whole file. One of more than limit bytes is ErrCorrupt.
func ReadFile(fsys FS, name string, limit int64) ([]byte, error) {
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	if size > limit {
		return nil, fmt.Errorf("%w: %s has %d bytes, over the limit of %d", errs.ErrCorrupt, name, size, limit)
	}
	data := make([]byte, size)
	n, err := ReadUpTo(f, data, 0)
	return data[:n], err
}

// ReadUpTo is ReadAt for which the end of the file is no error.
func ReadUpTo(f io.ReaderAt, p []byte, off int64) (int, error) {
	n, err := f.ReadAt(p, off)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// WriteFile creates a file with synced contents. On an error it leaves no file, if it can.
func WriteFile(fsys FS, name string, data []byte) error {
	f, err := fsys.Create(name)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		_ = fsys.Remove(name) // The first error is the one to report.
	}
	return err
}

// ReplaceFile atomically and durably gives a file new contents. After an error the old contents
// stand, unless it is ErrOutcomeUnknown: then a crash may leave either.
func ReplaceFile(fsys FS, name string, data []byte) error {
	temp := name + TempSuffix
	if err := WriteFile(fsys, temp, data); err != nil {
		return err
	}
	// This comes before the rename, so that a lack of descriptors leaves nothing in doubt.
	dir, err := fsys.OpenDir(filepath.Dir(name))
	if err != nil {
		_ = fsys.Remove(temp) // The first error is the one to report.
		return err
	}
	defer dir.Close()
	err = fsys.Rename(temp, name)
	if err != nil && fsys.Remove(temp) == nil {
		return err // The source was still there, so nothing was renamed.
	}
	if err == nil {
		err = dir.Sync()
	}
	if err != nil {
		return fmt.Errorf("%w: replacing %s: %w", errs.ErrOutcomeUnknown, name, err)
	}
	return nil
}

// MakeDir durably creates a directory and any missing parents.
func MakeDir(fsys FS, dir string) error {
	parent := filepath.Dir(dir)
	// The parent is made durable first, even if it exists, so that a crash leaves at most the
	// innermost name unsynced.
	_, err := fsys.Stat(dir)
	existed := err == nil
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = MakeDir(fsys, parent); err == nil {
			err = fsys.Mkdir(dir)
		}
		existed = errors.Is(err, fs.ErrExist)
	}
	if err != nil && !existed {
		return err
	}
	// An earlier attempt may have made the directory and died before this sync. The parent of
	// one that someone else made may be closed to us, or on a file system that is never written.
	err = fsys.SyncDir(parent)
	if existed && (errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS)) {
		return nil
	}
	return err
}

// Discard removes a file if it exists.
func Discard(fsys FS, name string) error {
	if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// RemoveDir durably removes a directory of plain files, if it exists.
func RemoveDir(fsys FS, dir string) error {
	names, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	for _, name := range names {
		err = errors.Join(err, Discard(fsys, filepath.Join(dir, name)))
	}
	if err == nil {
		err = Discard(fsys, dir)
	}
	if err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(dir))
}

// OutOfDescriptors reports whether err says that the process or the system has no descriptor to spare.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
