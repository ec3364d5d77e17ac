//go:build unix

package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// owner is the user that a store's files belong to, where that is not the one who runs this process.
type owner struct {
	uid, gid int // uid is -1 where only root could give a file away.
	mode     fs.FileMode
}

// KeepOwner returns a file system whose new files get the owner, the group and the permissions of the
// first of models that exists. An operator's command then leaves nothing behind that the service cannot
// write. A user other than root cannot give files away, so it needs to share the model with its owner.
func KeepOwner(fsys FS, models ...string) (FS, error) {
	if _, real := fsys.(osFS); !real {
		return fsys, nil
	}
	for _, model := range models {
		info, err := os.Stat(model)
		if err != nil {
			continue // Whoever needs the file meets the error again.
		}
		stat := info.Sys().(*syscall.Stat_t)
		o := &owner{uid: int(stat.Uid), gid: int(stat.Gid), mode: info.Mode().Perm()}
		switch {
		case o.uid == os.Geteuid() || o.uid == 0: // Root can write whatever we make.
			return fsys, nil
		case os.Geteuid() == 0:
		case unix.Access(model, unix.W_OK) == nil:
			o.uid = -1
		default:
			return nil, fmt.Errorf("%w: %s belongs to user %d, who could not write the files that user %d would make; run as that user or as root",
				errs.ErrReadOnly, model, o.uid, os.Geteuid())
		}
		return osFS{o}, nil
	}
	return fsys, nil
}

// makeFile creates a file for the owner, unless it exists.
func (o *owner) makeFile(name string) error {
	if o == nil {
		return nil
	}
	f, err := os.OpenFile(name, os.O_RDONLY|os.O_CREATE|os.O_EXCL, o.mode)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(o.give(f, o.mode), f.Close())
}

func (o *owner) giveDir(name string) error {
	if o == nil {
		return nil
	}
	// The owner can change this directory's parent, so a link in its place must not be followed.
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	searchable := o.mode & 0o444 >> 2
	return o.give(f, o.mode|searchable|info.Mode()&fs.ModeSetgid)
}

// give lets a refusal pass, since some file systems have one owner for all files.
func (o *owner) give(f *os.File, mode fs.FileMode) error {
	err := errors.Join(f.Chown(o.uid, o.gid), f.Chmod(mode))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
