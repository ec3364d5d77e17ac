package auth

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// recheck is how long a change to the file may go unnoticed.
const recheck = time.Second

// ErrRevoked is a user who has been removed, or has a new password, since logging in.
var ErrRevoked = errors.New("its user has been removed, or has a new password")

// File is a file of users, which it reads again when that changes. While it cannot, it lets no one in:
// the change may have been a removal.
type File struct {
	path  string
	clock vfs.Clock

	mu      sync.Mutex
	checked time.Time
	info    fs.FileInfo // of the file that list came from
	list    *List
	err     error
}

// Open reads a file of users.
func Open(path string, clock vfs.Clock) (*File, error) {
	f := &File{path: path, clock: clock}
	_, err := f.current()
	return f, err
}

func (f *File) current() (*List, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := f.clock.Now()
	if now.Sub(f.checked).Abs() < recheck {
		return f.list, f.err
	}
	info, err := os.Stat(f.path)
	same := err == nil && f.list != nil && f.info != nil &&
		os.SameFile(info, f.info) && info.ModTime().Equal(f.info.ModTime()) && info.Size() == f.info.Size()
	if !same {
		f.list, f.err = Read(f.path)
	}
	f.checked, f.info = now, info
	return f.list, f.err
}

// Renew returns a user who has logged in, with the rights that the file gives now.
func (f *File) Renew(u *User) (*User, error) {
	l, err := f.current()
	if err != nil {
		return nil, err
	}
	renewed := l.Find(u.Name)
	if renewed == nil || !bytes.Equal(renewed.SHA256.StoredKey, u.SHA256.StoredKey) {
		return nil, ErrRevoked
	}
	return renewed, nil
}
