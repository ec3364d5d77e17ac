package auth

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

const (
	maxFileBytes = 16 << 20 // This holds over 20,000 users.
	decoyBytes   = 32
)

// List is the contents of a file of users.
type List struct {
	// Decoy is a secret from which a name that is no user's gets a salt. That salt is always the same,
	// as a user's is, so a client cannot tell which names exist.
	Decoy []byte  `json:"decoy"`
	Users []*User `json:"users"` // They are in the order of their names.
}

func (l *List) search(name string) (int, bool) {
	return slices.BinarySearchFunc(l.Users, name, func(u *User, name string) int { return strings.Compare(u.Name, name) })
}

// Find returns nil if there is no such user.
func (l *List) Find(name string) *User {
	if i, found := l.search(name); found {
		return l.Users[i]
	}
	return nil
}

// Put adds a user, or replaces the one of that name.
func (l *List) Put(u *User) {
	l.Remove(u.Name)
	i, _ := l.search(u.Name)
	l.Users = slices.Insert(l.Users, i, u)
}

// Remove reports whether there was such a user.
func (l *List) Remove(name string) bool {
	i, found := l.search(name)
	if found {
		l.Users = slices.Delete(l.Users, i, i+1)
	}
	return found
}

// Read reads and checks a file of users.
func Read(path string) (*List, error) {
	data, err := vfs.ReadFile(vfs.System().FS, path, maxFileBytes)
	if err != nil {
		return nil, fmt.Errorf("reading the users: %w", err)
	}
	l, err := decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s is not as 'foldlog users' writes it: %w", path, err)
	}
	return l, nil
}

func decode(data []byte) (*List, error) {
	l := new(List)
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), l); err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrInvalid, err)
	}
	return l, l.check()
}

// check also puts the users in order, since a person may have edited the file.
func (l *List) check() error {
	if len(l.Decoy) != decoyBytes || slices.Contains(l.Users, nil) {
		return fmt.Errorf("%w: it lacks the decoy, or has a user that is null", errs.ErrInvalid)
	}
	slices.SortFunc(l.Users, func(a, b *User) int { return strings.Compare(a.Name, b.Name) })
	for i, u := range l.Users {
		if err := u.check(); err != nil {
			return err
		}
		if i > 0 && l.Users[i-1].Name == u.Name {
			return fmt.Errorf("%w: user %s is there twice", errs.ErrInvalid, u.Name)
		}
	}
	return nil
}

// Edit replaces a file of users, atomically, with what edit makes of it. A file that is missing is
// made, for its owner's eyes alone.
func Edit(path string, edit func(*List) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	// The new file is also the lock, so that two edits at once cannot undo a removal.
	next, err := os.OpenFile(path+vfs.TempSuffix, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w: another command is changing %s; if none is, remove %s", errs.ErrLocked, path, path+vfs.TempSuffix)
	} else if err != nil {
		return err
	}
	err = errors.Join(writeEdited(next, path, edit), next.Close())
	if err == nil {
		err = vfs.System().FS.Rename(next.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return vfs.System().FS.SyncDir(filepath.Dir(path))
}

func writeEdited(next *os.File, path string, edit func(*List) error) error {
	l := &List{Decoy: randomBytes(decoyBytes)}
	info, err := os.Stat(path)
	if err == nil {
		l, err = Read(path)
		err = errors.Join(err, next.Chmod(info.Mode().Perm()), keepOwner(next, info))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) || l == nil {
		return err
	}
	if err := edit(l); err != nil {
		return err
	}
	if err := l.check(); err != nil {
		return err
	}
	data, err := json.MarshalIndent(l, "", "  ")
	if err != nil {
		return err
	}
	if len(data) >= maxFileBytes {
		return fmt.Errorf("%w: %s would pass the limit of %d bytes; remove some users", errs.ErrTooLarge, path, maxFileBytes)
	}
	if _, err := next.Write(append(data, '\n')); err != nil {
		return err
	}
	return next.Sync()
}
