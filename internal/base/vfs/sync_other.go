//go:build !linux

package vfs

import "os"

// syncData is F_FULLFSYNC on macOS and FlushFileBuffers on Windows.
func syncData(f *os.File) error { return f.Sync() }

// startWriteback does nothing where the system has no such call.
func startWriteback(*os.File, int64) error { return nil }
