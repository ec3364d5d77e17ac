package simfs

import (
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// poison fills the bytes of a mapping that would fault on a real machine, so that whoever reads
// them gets a wrong answer that a test can see.
const poison = 0xdb

// A handle is a process's hold on a node.
type handle struct {
	process *Process
	node    *node
	kind    Kind // OpOpen, OpMap or OpLock
	path    string
	closed  bool
}

func (p *Process) hold(kind Kind, path string, n *node) *handle {
	h := &handle{process: p, node: n, kind: kind, path: path}
	n.users++
	p.handles[h] = struct{}{}
	return h
}

func (h *handle) release() {
	n := h.node
	h.closed = true
	delete(h.process.handles, h)
	n.users--
	n.mappings = slices.DeleteFunc(n.mappings, func(m *mapping) bool { return m.handle == h })
	n.locked = n.locked && h.kind != OpLock
	h.process.disk.reclaim(n)
}

func (h *handle) Close() error {
	return h.process.faultyCall(Op{Kind: OpClose, Path: h.path}, func(Fault) error {
		if h.closed {
			return fs.ErrClosed
		}
		for _, m := range h.node.mappings {
			if m.handle == h {
				m.spoil(0, h.node.size())
			}
		}
		h.release()
		return nil
	})
}

type file struct {
	*handle
	writable bool
}

func (f *file) check(writing bool, off int64) error {
	switch {
	case f.closed:
		return fs.ErrClosed
	case writing && !f.writable:
		return fs.ErrPermission
	case off < 0:
		return fs.ErrInvalid
	}
	return nil
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.process.call(Op{Kind: OpRead, Path: f.path, Offset: off, Length: int64(len(p))}, func() error {
		if err := f.check(false, off); err != nil {
			return err
		}
		n = copy(p, f.node.data[min(off, f.node.size()):])
		f.process.usage.BytesRead += int64(n)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	disk := f.process.disk
	op := Op{Kind: OpWrite, Path: f.path, Offset: off, Length: int64(len(p))}
	err = f.process.faultyCall(op, func(fault Fault) (err error) {
		if err = f.check(true, off); err != nil || fault == Fail {
			return err
		}
		if fault != Proceed {
			p = p[:disk.rng.IntN(len(p)+1)]
		}
		n, err = disk.write(f.node, p, off)
		f.process.usage.BytesWritten += int64(n)
		return err
	})
	return n, err
}

// write writes as much of p as there is room for.
func (d *Disk) write(n *node, p []byte, off int64) (written int, err error) {
	if sectorsFor(off+int64(len(p)))-n.allocated > d.free() {
		p, err = p[:max((n.allocated+d.free())*SectorSize-off, 0)], errFull
	}
	if len(p) == 0 {
		return 0, err
	}
	end, from := off+int64(len(p)), min(off, n.size())
	n.write(p, off)
	n.edits++
	d.allocate(n, max(n.allocated, sectorsFor(end)))
	for _, m := range n.mappings {
		m.refresh(from, end)
	}
	return len(p), err
}

func (d *Disk) allocate(n *node, sectors int64) {
	d.used += sectors - n.allocated
	n.allocated = sectors
}

func (f *file) Size() (size int64, err error) {
	err = f.process.call(Op{Kind: OpSize, Path: f.path}, func() error {
		size = f.node.size()
		return f.check(false, 0)
	})
	return size, err
}

func (f *file) Info() (info vfs.Info, err error) {
	err = f.process.call(Op{Kind: OpSize, Path: f.path}, func() error {
		info = vfs.Info{Size: f.node.size(), ID: f.process.disk.idOf(f.node), Changed: f.node.edits}
		return f.check(false, 0)
	})
	return info, err
}

func (f *file) Truncate(size int64) error {
	return f.process.call(Op{Kind: OpTruncate, Path: f.path, Length: size}, func() error {
		if err := f.check(true, size); err != nil {
			return err
		}
		return f.process.disk.truncate(f.node, size)
	})
}

func (d *Disk) truncate(n *node, size int64) error {
	if d.windows && len(n.mappings) > 0 {
		return ErrBusy
	}
	old := n.size()
	n.resize(size)
	n.edits++
	d.allocate(n, min(n.allocated, sectorsFor(size)))
	for _, m := range n.mappings {
		m.refresh(old, size)
		m.spoil(size, old)
	}
	return nil
}

func (f *file) Sync() error {
	return f.process.faultyCall(Op{Kind: OpSync, Path: f.path}, func(fault Fault) error {
		if err := f.check(f.process.disk.windows, 0); err != nil { // Windows flushes only for writers.
			return err
		}
		switch fault {
		case Proceed, FailLate:
			f.node.sync()
		case Fail:
			f.node.failSync()
		}
		return nil
	})
}

// StartWriteback has no effect unless it fails, as any unsynced sector may survive a crash already.
func (f *file) StartWriteback(int64) error {
	return f.process.faultyCall(Op{Kind: OpWriteback, Path: f.path}, func(fault Fault) error {
		err := f.check(false, 0)
		if err == nil && fault == Fail {
			f.node.failSync()
		}
		return err
	})
}

func (f *file) Map(length int64) (vfs.Mapping, error) {
	var m *mapping
	err := f.process.call(Op{Kind: OpMap, Path: f.path, Length: length}, func() error {
		if err := f.check(false, length-1); err != nil {
			return err
		}
		if f.process.disk.windows && length > f.node.size() {
			return errors.ErrUnsupported
		}
		m = &mapping{handle: f.process.hold(OpMap, f.path, f.node), bytes: make([]byte, length)}
		m.refresh(0, f.node.size())
		f.node.mappings = append(f.node.mappings, m)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// A mapping has its own copy of the file, which every change to the file is repeated in.
type mapping struct {
	*handle
	bytes []byte
}

func (m *mapping) Bytes() []byte { return m.bytes }

func (m *mapping) refresh(from, to int64) {
	to = min(to, int64(len(m.bytes)))
	if from < to {
		copy(m.bytes[from:to], m.node.data[from:to])
	}
}

func (m *mapping) spoil(from, to int64) {
	to = min(to, int64(len(m.bytes)))
	if from < to {
		spoiled := m.bytes[from:to]
		spoiled[0] = poison
		for done := 1; done < len(spoiled); done *= 2 {
			copy(spoiled[done:], spoiled[:done])
		}
	}
}

// Window is refused on Windows, and beyond the end of the file, where a real one would fault.
func (f *file) Window(position, length int64) (vfs.Window, error) {
	var w *window
	err := f.process.call(Op{Kind: OpMap, Path: f.path, Offset: position, Length: length}, func() error {
		if f.process.disk.windows {
			return errors.ErrUnsupported
		}
		if err := f.check(true, f.node.size()-position-length); err != nil {
			return err
		}
		w = &window{file{f.process.hold(OpMap, f.path, f.node), true}, position, position + length}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// A window's write is an OpWrite, which a death can cut short at any byte.
type window struct {
	file
	from, to int64
}

func (w *window) Write(p []byte, position int64) error {
	w.process.disk.mu.Lock()
	end := min(w.to, w.node.size())
	w.process.disk.mu.Unlock()
	if position < w.from || position+int64(len(p)) > end {
		return vfs.ErrFault
	}
	_, err := w.WriteAt(p, position)
	return err
}
