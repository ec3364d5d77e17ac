package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, which saves a journal commit when the size is unchanged.
func syncData(f *os.File) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	err = conn.Control(func(fd uintptr) {
		for syncErr = syscall.EINTR; errors.Is(syncErr, syscall.EINTR); {
			syncErr = syscall.Fdatasync(int(fd))
		}
	})
	if syncErr != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: syncErr}
	}
	return err
}

// StartWriteback has the system begin to write a file's first bytes, so that a later Sync has less
// to wait for. It promises nothing, and leaves any error for that Sync to report.
func StartWriteback(f File, bytes int64) {
	if file := OSFile(f); file != nil {
		if conn, err := file.SyscallConn(); err == nil {
			_ = conn.Control(func(fd uintptr) { _ = unix.SyncFileRange(int(fd), 0, bytes, unix.SYNC_FILE_RANGE_WRITE) })
		}
	}
}
