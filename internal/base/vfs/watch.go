package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
)

// ErrGone is a file that was removed or replaced while it was in use.
var ErrGone = errors.New("was removed or replaced while it was in use")

// Watched is the name of a file that is held open, and which file that was. Writes to a file that has
// lost its name succeed, and are lost. The zero value watches nothing.
type Watched struct {
	path string
	id   FileID
}

// Watch notes which file a name leads to. The caller has just opened it.
func Watch(fsys FS, path string) (Watched, error) {
	info, err := fsys.Stat(path)
	if err != nil {
		return Watched{}, err
	}
	return Watched{path, info.ID}, nil
}

// Check returns ErrGone unless the name still leads to that file, with at least size bytes. Any other
// error is a failure to look.
func (w Watched) Check(fsys FS, size int64) error {
	if w.path == "" {
		return nil
	}
	info, err := fsys.Stat(w.path)
	if Missing(err) || err == nil && (info.ID != w.id || info.Size < size) {
		return fmt.Errorf("%s %w", w.path, ErrGone)
	}
	return err
}

// Missing reports whether err says that a path leads nowhere.
func Missing(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// CheckExists is Watched.Check for a file that is replaced whenever it changes.
func CheckExists(fsys FS, path string) error {
	_, err := fsys.Stat(path)
	if Missing(err) {
		return fmt.Errorf("%s %w", path, ErrGone)
	}
	return err
}
