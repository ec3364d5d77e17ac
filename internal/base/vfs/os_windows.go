package vfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/windows"
)

const mapsPastEnd = false

// errNotDir is a file where a path needs a directory. Windows calls that path missing, which invites a caller to
// treat the file as an empty place.
var errNotDir = errors.New("not a directory")

// Windows refuses a call while another handle to the file forbids it, such as a virus scanner's. These are how
// long to keep trying.
const (
	// longWait is for a call whose failure the user would see.
	longWait = 5 * time.Second
	// shortWait is for one that the engine makes again later, or whose refusal is probably for good.
	shortWait = 50 * time.Millisecond
)

// descriptorLimit returns the limit on a process's handles, which is fixed.
func descriptorLimit() int { return 1 << 24 }

// isNoSpace knows two codes for a quota: the first is a local disk's, and the second a file server's.
func isNoSpace(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED) || errors.Is(err, windows.ERROR_NOT_ENOUGH_QUOTA)
}

// retry repeats call while it finds a file in use. Windows says so in two ways, and the second, a denial of access,
// is also its answer to a real lack of permission. Each has its own limit.
func retry(ifShared, ifDenied time.Duration, call func() error) error {
	for start, pause := time.Now(), time.Millisecond; ; pause = min(2*pause, 16*time.Millisecond) {
		err := call()
		var limit time.Duration
		switch {
		case errors.Is(err, windows.ERROR_SHARING_VIOLATION):
			limit = ifShared
		case errors.Is(err, windows.ERROR_ACCESS_DENIED), errors.Is(err, windows.ERROR_DELETE_PENDING):
			limit = ifDenied
		}
		if time.Since(start) >= limit {
			return err
		}
		time.Sleep(pause)
	}
}

// literal returns a path in the \\?\ form, which may be long, and in which a table's directory such as
// aux.events-0 is not taken for a device. A name that Windows cannot resolve is left for the next call to refuse.
func literal(name string) string {
	if name == "" || strings.HasPrefix(name, `\\?\`) {
		return name
	}
	// Abs looks for a device in the last element only, so it is given another.
	below, err := filepath.Abs(filepath.Join(name, "_"))
	if err != nil {
		return name
	}
	path := filepath.Dir(below)
	if strings.HasPrefix(path, `\\.\`) || strings.HasPrefix(path, `\\?\`) {
		return path
	}
	if share, ok := strings.CutPrefix(path, `\\`); ok {
		return `\\?\UNC\` + share
	}
	return `\\?\` + path
}

// named returns err, if there is one, with the name that the caller gave and not its literal form.
func named(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	if errors.Is(err, windows.ERROR_PATH_NOT_FOUND) && belowFile(name) {
		err = errNotDir
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// belowFile reports whether the nearest of a path's parents that exists is a file.
func belowFile(name string) bool {
	for dir := filepath.Dir(name); dir != name; name, dir = dir, filepath.Dir(dir) {
		if info, err := os.Stat(literal(dir)); err == nil {
			return !info.IsDir()
		}
	}
	return false
}

// createFile opens a file so that others may still write, rename and remove it. Package os forbids the last two.
func createFile(name string, access, disposition, flags uint32) (*os.File, error) {
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	path, err := windows.UTF16PtrFromString(literal(name))
	if err != nil {
		return nil, err
	}
	handle, err := windows.CreateFile(path, access, shareAll, nil, disposition, flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), name), nil
}

// open takes the flags of FS.Open, Edit or Create. With the first, it also opens a directory.
func open(name string, flag int) (f *os.File, err error) {
	var access, disposition, flags uint32 = windows.GENERIC_READ, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS
	if flag&os.O_RDWR != 0 {
		access, flags = windows.GENERIC_READ|windows.GENERIC_WRITE, windows.FILE_ATTRIBUTE_NORMAL
	}
	if flag&os.O_CREATE != 0 {
		disposition = windows.OPEN_ALWAYS
	}
	err = retry(longWait, shortWait, func() (err error) {
		f, err = createFile(name, access, disposition, flags)
		return err
	})
	if err != nil || flag&os.O_TRUNC == 0 {
		return f, named("open", name, err)
	}
	if err := f.Truncate(0); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// stat asks one handle for everything, so that the size and the ID are those of one file.
func stat(name string) (Info, error) {
	var f *os.File
	err := retry(longWait, shortWait, func() (err error) {
		f, err = createFile(name, windows.FILE_READ_ATTRIBUTES, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS)
		return err
	})
	if err != nil {
		return Info{}, named("stat", name, err)
	}
	defer f.Close()
	return osFile{f}.Info()
}

func fileID(f *os.File, _ fs.FileInfo) FileID {
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &info); err != nil {
		return FileID{}
	}
	return FileID{uint64(info.VolumeSerialNumber), uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)}
}

func mkdir(name string) error { return named("mkdir", name, os.Mkdir(literal(name), dirMode)) }

// rename writes through, as Windows cannot sync a directory.
//
// Renaming a temporary file commits a change, and readers have the target open only for a moment, so that is worth
// a long wait. A cleaned segment is as good under its staged name, and an idle reader may hold its target for days.
func rename(from, to string) error {
	wait := shortWait
	if strings.HasSuffix(from, TempSuffix) {
		wait = longWait
	}
	replaced := false
	err := retry(wait, wait, func() error {
		err := moveFile(from, to, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
		replaced = errors.Is(err, windows.ERROR_ACCESS_DENIED) && replaceOpenFile(from, to) == nil
		if replaced {
			return nil
		}
		return err
	})
	if replaced {
		err = flush(to)
	}
	if err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

func moveFile(from, to string, flags uint32) error {
	source, err := windows.UTF16PtrFromString(literal(from))
	if err != nil {
		return err
	}
	target, err := windows.UTF16PtrFromString(literal(to))
	if err != nil {
		return err
	}
	return windows.MoveFileEx(source, target, flags)
}

// replaceOpenFile renames as Unix does, which NTFS can since Windows 10, and which os.Root asks for. It does
// not write through.
func replaceOpenFile(from, to string) error {
	dir, err := os.OpenRoot(literal(filepath.Dir(to)))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Rename(filepath.Base(from), filepath.Base(to))
}

// flush makes a file's metadata durable, which on NTFS includes its name.
func flush(name string) error {
	f, err := open(name, os.O_RDWR)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// osDir does nothing, as Windows cannot sync a directory.
type osDir struct{}

func openDir(string) (Dir, error) { return osDir{}, nil }
func (osDir) Sync() error         { return nil }
func (osDir) Close() error        { return nil }
