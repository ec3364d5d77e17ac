package simfs

import (
	"errors"
	"io/fs"
	"path"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// This file is what an operator does to files behind a program's back. Each change is synced.

// Copy copies a file, or a directory with all that is in it, as "cp -r" does: a file that exists
// already is overwritten in place.
func (d *Disk) Copy(from, to string) error {
	p := d.Start()
	info, err := p.Stat(from)
	if err != nil {
		return err
	}
	if !info.IsDir {
		data, err := vfs.ReadFile(p, from, info.Size)
		if err != nil {
			return err
		}
		return errors.Join(vfs.WriteFile(p, to, data), p.SyncDir(path.Dir(to)))
	}
	if err := vfs.MakeDir(p, to); err != nil {
		return err
	}
	names, err := p.List(from)
	for _, name := range names {
		err = errors.Join(err, d.Copy(path.Join(from, name), path.Join(to, name)))
	}
	return err
}

// RemoveAll removes a file, or a directory with all that is in it, if there is one.
func (d *Disk) RemoveAll(name string) error {
	p := d.Start()
	info, err := p.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var children []string
	if info.IsDir {
		children, err = p.List(name)
	}
	for _, child := range children {
		err = errors.Join(err, d.RemoveAll(path.Join(name, child)))
	}
	return errors.Join(err, p.Remove(name), p.SyncDir(path.Dir(name)))
}
