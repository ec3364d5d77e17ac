package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// syncData leaves out the file's times, which saves a journal commit when the size is unchanged.
func syncData(f *os.File) error { return control(f, "sync", syscall.Fdatasync) }

func startWriteback(f *os.File, bytes int64) error {
	err := control(f, "start writing", func(fd int) error { return unix.SyncFileRange(fd, 0, bytes, unix.SYNC_FILE_RANGE_WRITE) })
	if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EPERM) {
		return nil // The kernel or a sandbox does not offer the call, so no page was touched.
	}
	return err
}

// control makes a system call on f, and again if a signal interrupts it.
func control(f *os.File, op string, call func(fd int) error) error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var callErr error
	err = conn.Control(func(fd uintptr) {
		for callErr = syscall.EINTR; errors.Is(callErr, syscall.EINTR); {
			callErr = call(int(fd))
		}
	})
	if callErr != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: callErr}
	}
	return err
}
