package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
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
