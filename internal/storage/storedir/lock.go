package storedir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// The files of Lock. The owner's name has one of its own, because on Windows a locked file cannot be read.
const (
	LockFile  = "foldlog.lock"
	OwnerFile = "foldlog.owner"
	ownerSize = 256
)

// Held is a lock that was taken.
type Held struct {
	io.Closer
	fs   vfs.FS
	file vfs.Watched
}

// Check returns vfs.ErrGone if the lock's file has lost its name, since anyone can then take another.
func (h *Held) Check() error { return h.file.Check(h.fs, 0) }

// KeepOwner returns env with a file system whose new files belong to the owner of the store in dir.
func KeepOwner(env vfs.Env, dir string) (_ vfs.Env, err error) {
	env.FS, err = vfs.KeepOwner(env.FS, filepath.Join(dir, LockFile), filepath.Join(dir, manifest.File))
	return env, err
}

// Lock takes the right to write to the store in dir. The system ends it with the process, so it
// never has to be undone by hand.
func Lock(env vfs.Env, dir string) (*Held, error) {
	lock, err := env.FS.Lock(filepath.Join(dir, LockFile))
	if errors.Is(err, errs.ErrLocked) {
		owner := "another process"
		if text, err := vfs.ReadFile(env.FS, filepath.Join(dir, OwnerFile), ownerSize); err == nil && len(text) == ownerSize {
			owner = strings.TrimSpace(string(text))
		}
		return nil, fmt.Errorf("%w: %s has the store in %s open for writing; close it there, or open it read-only",
			errs.ErrLocked, owner, dir)
	}
	if err != nil {
		return nil, err
	}
	file, err := vfs.Watch(env.FS, filepath.Join(dir, LockFile))
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	_ = signOwner(env.FS, filepath.Join(dir, OwnerFile)) // It only serves the message above.
	return &Held{lock, env.FS, file}, nil
}

// signOwner overwrites in place, which needs no room.
func signOwner(fsys vfs.FS, path string) error {
	f, err := fsys.Edit(path)
	if err != nil {
		f, err = fsys.Create(path)
		if err != nil {
			return err
		}
	}
	program, _ := os.Executable()
	owner := fmt.Sprintf("process %d (%s)", os.Getpid(), filepath.Base(program))
	_, err = f.WriteAt([]byte(owner + strings.Repeat(" ", ownerSize))[:ownerSize], 0)
	return errors.Join(err, f.Close())
}
