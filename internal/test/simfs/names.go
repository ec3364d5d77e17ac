package simfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

var (
	errIsDir    = errors.New("is a directory")
	errNotDir   = errors.New("not a directory")
	errNotEmpty = errors.New("directory not empty")
	errCrossDir = errors.New("rename between directories")
)

// A place is a name in a directory, and the node that has it, if any.
type place struct {
	dir  *node
	name string
	node *node
}

// locate resolves a path, taking a relative one from the root.
func (d *Disk) locate(path string) (place, error) {
	at := place{node: d.root}
	path = filepath.ToSlash(filepath.Clean(path[len(filepath.VolumeName(path)):]))
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case name == "" || name == ".":
		case at.node == nil:
			return place{}, fs.ErrNotExist
		case !at.node.isDir():
			return place{}, errNotDir
		default:
			at = place{dir: at.node, name: name, node: at.node.entries[name]}
		}
	}
	return at, nil
}

func (d *Disk) find(path string) (place, error) {
	at, err := d.locate(path)
	if err == nil && at.node == nil {
		err = fs.ErrNotExist
	}
	return at, err
}

func (d *Disk) findDir(path string) (*node, error) {
	at, err := d.find(path)
	if err == nil && !at.node.isDir() {
		err = errNotDir
	}
	return at.node, err
}

func (d *Disk) findFile(path string, create bool) (*node, error) {
	at, err := d.locate(path)
	switch {
	case err != nil:
		return nil, err
	case at.node != nil && at.node.isDir():
		return nil, errIsDir
	case at.node != nil:
		return at.node, nil
	case !create:
		return nil, fs.ErrNotExist
	case d.free() == 0: // The directory may have to grow.
		return nil, errFull
	}
	n := &node{}
	at.dir.relink(n, "", at.name)
	return n, nil
}

func (d *Disk) busy(n *node) bool { return d.windows && n != nil && n.users > 0 }

// Open implements vfs.FS.
func (p *Process) Open(name string) (vfs.File, error) { return p.open(OpOpen, name) }

// Edit implements vfs.FS.
func (p *Process) Edit(name string) (vfs.File, error) { return p.open(OpEdit, name) }

// Create implements vfs.FS.
func (p *Process) Create(name string) (vfs.File, error) { return p.open(OpCreate, name) }

func (p *Process) open(kind Kind, name string) (vfs.File, error) {
	var f *file
	err := p.faultyCall(Op{Kind: kind, Path: name}, func(fault Fault) error {
		if fault == Fail || fault == Die {
			return nil
		}
		n, err := p.disk.findFile(name, kind == OpCreate)
		if err == nil && kind == OpCreate {
			err = p.disk.truncate(n, 0)
		}
		if err == nil && fault == Proceed {
			f = &file{handle: p.hold(OpOpen, name, n), writable: kind != OpOpen}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Scratch implements vfs.FS. The file lies outside the disk, since no crash leaves anything of it.
func (p *Process) Scratch(dir string) (vfs.File, error) {
	if err := p.call(Op{Kind: OpScratch, Path: dir}, func() error { return nil }); err != nil {
		return nil, err
	}
	return new(vfs.MemoryFile), nil
}

// Rename implements vfs.FS.
func (p *Process) Rename(from, to string) error {
	return p.call(Op{Kind: OpRename, Path: from, To: to}, func() error {
		source, err := p.disk.find(from)
		if err != nil {
			return err
		}
		target, err := p.disk.locate(to)
		switch {
		case err != nil:
			return err
		case source.dir != target.dir || source.dir == nil:
			return errCrossDir
		case p.disk.busy(source.node) || p.disk.busy(target.node):
			return ErrBusy
		case source.node == target.node:
			return nil
		case target.node != nil && target.node.isDir():
			return errIsDir
		case target.node != nil:
			target.node.removed = true
			p.disk.reclaim(target.node)
		}
		source.dir.relink(source.node, source.name, target.name)
		return nil
	})
}

// Remove implements vfs.FS.
func (p *Process) Remove(name string) error {
	return p.call(Op{Kind: OpRemove, Path: name}, func() error {
		at, err := p.disk.find(name)
		switch {
		case err != nil:
			return err
		case len(at.node.entries) > 0 || at.dir == nil:
			return errNotEmpty
		case p.disk.busy(at.node):
			return ErrBusy
		}
		at.dir.relink(at.node, at.name, "")
		at.node.removed = true
		p.disk.reclaim(at.node)
		return nil
	})
}

// Mkdir implements vfs.FS.
func (p *Process) Mkdir(name string) error {
	return p.call(Op{Kind: OpMkdir, Path: name}, func() error {
		at, err := p.disk.locate(name)
		switch {
		case err != nil:
			return err
		case at.node != nil:
			return fs.ErrExist
		case p.disk.free() == 0:
			return errFull
		}
		at.dir.relink(newDir(), "", at.name)
		p.disk.used++
		return nil
	})
}

// List implements vfs.FS.
func (p *Process) List(dir string) (names []string, err error) {
	err = p.call(Op{Kind: OpList, Path: dir}, func() error {
		n, err := p.disk.findDir(dir)
		if err == nil {
			names = slices.Sorted(maps.Keys(n.entries))
		}
		return err
	})
	return names, err
}

// Stat implements vfs.FS.
func (p *Process) Stat(name string) (info vfs.Info, err error) {
	err = p.call(Op{Kind: OpStat, Path: name}, func() error {
		at, err := p.disk.find(name)
		if err == nil {
			info = vfs.Info{Size: at.node.size(), IsDir: at.node.isDir(), ID: p.disk.idOf(at.node), Changed: at.node.edits}
		}
		return err
	})
	return info, err
}

// OpenDir implements vfs.FS.
func (p *Process) OpenDir(dir string) (vfs.Dir, error) {
	var opened *directory
	err := p.call(Op{Kind: OpOpen, Path: dir}, func() error {
		n, err := p.disk.findDir(dir)
		if err == nil {
			opened = &directory{p, dir, n}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

type directory struct {
	process *Process
	path    string
	node    *node
}

func (d *directory) Sync() error {
	return d.process.call(Op{Kind: OpSyncDir, Path: d.path}, func() error {
		d.node.syncEntries()
		return nil
	})
}

func (*directory) Close() error { return nil }

// idOf numbers a node when it is first asked for.
func (d *Disk) idOf(n *node) vfs.FileID {
	if n.id == 0 {
		d.lastID++
		n.id = d.lastID
	}
	return vfs.FileID{Number: n.id}
}

// SyncDir implements vfs.FS.
func (p *Process) SyncDir(name string) error {
	dir, err := p.OpenDir(name)
	if err != nil {
		return err
	}
	return dir.Sync()
}

// Lock implements vfs.FS.
func (p *Process) Lock(name string) (io.Closer, error) {
	var lock *handle
	err := p.faultyCall(Op{Kind: OpLock, Path: name}, func(fault Fault) error {
		if fault != Proceed {
			return nil
		}
		n, err := p.disk.findFile(name, true)
		if err != nil {
			return err
		}
		if n.locked {
			return errs.ErrLocked
		}
		n.locked, lock = true, p.hold(OpLock, name, n)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return lock, nil
}

// Locked implements vfs.FS.
func (p *Process) Locked(name string) (locked bool, err error) {
	err = p.call(Op{Kind: OpLocked, Path: name}, func() error {
		at, err := p.disk.find(name)
		locked = err == nil && at.node.locked
		return nil
	})
	return locked, err
}
