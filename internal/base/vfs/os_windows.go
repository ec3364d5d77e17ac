package vfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/windows"
)

const mapsPastEnd = false

func isNoSpace(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// rename writes through, as Windows cannot sync a directory. It retries briefly, because a
// follower or a virus scanner that has the target open for a moment makes it fail.
func rename(from, to string) error {
	source, err := windows.UTF16PtrFromString(from)
	if err != nil {
		return err
	}
	target, err := windows.UTF16PtrFromString(to)
	if err != nil {
		return err
	}
	for wait := time.Millisecond; ; wait *= 2 {
		err = windows.MoveFileEx(source, target, windows.MOVEFILE_REPLACE_EXISTING|windows.MOVEFILE_WRITE_THROUGH)
		if err == nil {
			return nil
		}
		busy := errors.Is(err, windows.ERROR_ACCESS_DENIED) || errors.Is(err, windows.ERROR_SHARING_VIOLATION)
		if !busy || wait > 32*time.Millisecond {
			return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
		}
		time.Sleep(wait)
	}
}

// osDir does nothing, as Windows cannot sync a directory.
type osDir struct{}

func openDir(string) (Dir, error) { return osDir{}, nil }
func (osDir) Sync() error         { return nil }
func (osDir) Close() error        { return nil }

func fileID(name string, _ fs.FileInfo) FileID {
	path, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return FileID{}
	}
	const shareAll = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	handle, err := windows.CreateFile(path, 0, shareAll, nil, windows.OPEN_EXISTING, windows.FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return FileID{}
	}
	defer windows.CloseHandle(handle)
	return handleID(handle)
}

func openFileID(f *os.File, _ fs.FileInfo) FileID { return handleID(windows.Handle(f.Fd())) }

func handleID(handle windows.Handle) FileID {
	var info windows.ByHandleFileInformation
	if err := windows.GetFileInformationByHandle(handle, &info); err != nil {
		return FileID{}
	}
	return FileID{uint64(info.VolumeSerialNumber), uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow)}
}

func createUnnamed(dir string) (*os.File, error) {
	name := filepath.Join(dir, ScratchPrefix+strconv.FormatUint(rand.Uint64(), 10))
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.O_FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
