package vfs

import (
	"errors"
	"fmt"
	"io/fs"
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
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNotDir)
}

// CheckExists is Watched.Check for a file that is replaced whenever it changes.
func CheckExists(fsys FS, path string) error {
	_, err := fsys.Stat(path)
	if Missing(err) {
		return fmt.Errorf("%s %w", path, ErrGone)
	}
	return err
}

// Owned watches a file that only this process may change, and that it replaces at each change. It reads
// the file only when that looks different, so that a mere touch is no alarm. The zero value is ready.
type Owned struct{ seen Info }

// Note follows a change that the process has made itself.
func (o *Owned) Note(fsys FS, path string) {
	o.seen, _ = fsys.Stat(path) // After a failure the next Check reads the file.
}

// Check returns ErrGone if the file looks different, and ours then says that it is not what the
// process last wrote. Any other error is a failure to look.
func (o *Owned) Check(fsys FS, path string, ours func() (bool, error)) error {
	info, err := fsys.Stat(path)
	if err != nil || info == o.seen {
		return err
	}
	same, err := ours()
	if err != nil {
		return err
	}
	if !same {
		return fmt.Errorf("%s %w", path, ErrGone)
	}
	o.seen = info
	return nil
}
