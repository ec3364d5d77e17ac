// Package vfs is the engine's whole outside world: files, the clock and randomness. Nothing else
// in the engine touches them, so a simulator that supplies an Env replays a run from its seed.
package vfs

import (
	"context"
	"io"
	"math/rand/v2"
	"time"
)

// Env is the environment that a store runs in.
type Env struct {
	FS    FS
	Clock Clock
	Rand  func() uint64 // safe for concurrent use
	// DescriptorLimit is how many files the process may have open, or zero if that is not known.
	DescriptorLimit int
}

// System returns the real environment.
func System() Env {
	return Env{FS: osFS{}, Clock: systemClock{}, Rand: rand.Uint64, DescriptorLimit: descriptorLimit()}
}

// NewID returns a random number that is never zero.
func (e Env) NewID() uint64 { return max(e.Rand(), 1) }

// FS is a file system. Errors match fs.ErrNotExist where a name is missing, and errs.ErrNoSpace
// where the disk is full. A change to a directory is durable only after SyncDir. As on Windows,
// Rename and Remove may refuse a file that is open or mapped.
type FS interface {
	// Open opens an existing file for reading.
	Open(name string) (File, error)
	// Edit opens an existing file for reading and writing.
	Edit(name string) (File, error)
	// Create opens a file for reading and writing, empty whether or not it existed.
	Create(name string) (File, error)
	// Scratch makes a file that has no name, on the disk of dir or, with "", among the system's temporary
	// files. It lasts while it is open or mapped.
	Scratch(dir string) (File, error)
	// Rename atomically replaces to. Both names are in one directory.
	Rename(from, to string) error
	// Remove removes a file or an empty directory.
	Remove(name string) error
	// Mkdir makes one directory; it is fs.ErrExist if the name is taken.
	Mkdir(name string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	Stat(name string) (Info, error)
	// OpenDir opens a directory, to sync it.
	OpenDir(dir string) (Dir, error)
	// SyncDir is OpenDir, Sync and Close.
	SyncDir(dir string) error

	// Lock takes an exclusive lock on a file, which it creates, or fails at once with
	// errs.ErrLocked. The lock ends with Close or with the process.
	Lock(name string) (io.Closer, error)
	// Locked reports whether someone holds the lock, and creates nothing. It may make a Lock at
	// the same instant fail.
	Locked(name string) (bool, error)
}

// Info describes a file or a directory.
type Info struct {
	Size  int64
	IsDir bool
	// ID tells this file from another that has had its name. It is zero where the system does not say.
	ID FileID
	// Changed differs after each write, as far as the system's clock resolves.
	Changed int64
}

// FileID identifies a file for as long as it has a name, or is open.
type FileID struct{ Device, Number uint64 }

// Dir is an open directory.
type Dir interface {
	// Sync makes the directory's names durable.
	Sync() error
	io.Closer
}

// File is an open file. Its methods are safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Info is FS.Stat for this very file, whatever has become of its name.
	Info() (Info, error)
	Truncate(size int64) error
	// Sync makes the contents and the size durable, but not the name.
	Sync() error
	// StartWriteback has the system begin to write the first bytes, so that Sync has less to wait for.
	// It makes nothing durable. A failure is as grave as Sync's, and the next Sync may not repeat it.
	StartWriteback(bytes int64) error
	// Map maps length bytes (at least one) read-only. The mapping shows later writes and outlives
	// the File. Where a mapping cannot reach past the end of the file, as on Windows, asking for
	// that is errors.ErrUnsupported, and a mapped file cannot be truncated.
	Map(length int64) (Mapping, error)
	// Window maps bytes that have been written already, so as to overwrite them without a system call. It is
	// errors.ErrUnsupported where that is not known to be as safe as WriteAt. One that reaches beyond the
	// file's end is refused.
	Window(position, length int64) (Window, error)
}

// Window is a part of a file to write to. Sync covers what was written, and other processes see it at once.
type Window interface {
	// Write is File.WriteAt within the window. If it fails, it may have written any part.
	Write(p []byte, position int64) error
	io.Closer
}

// Mapping is a file in memory. Touching its bytes can fault: do so under Guard.
type Mapping interface {
	Bytes() []byte
	io.Closer
}

// Clock tells the time, which may jump.
type Clock interface {
	Now() time.Time
	// Sleep waits for d, or returns ctx's error.
	Sleep(ctx context.Context, d time.Duration) error
}

type systemClock struct{}

func (systemClock) Now() time.Time { return time.Now() }

func (systemClock) Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
