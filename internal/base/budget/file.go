package budget

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// file is a vfs.File that may be without a descriptor.
type file struct {
	pool     *Pool
	writable bool
	lease    Lease
	holds    atomic.Int32
	dirty    atomic.Bool // It may have been written since its last sync, and so has a descriptor.
	fresh    atomic.Bool // It has been created and never synced. While it is empty, it has no write to lose.

	mu       sync.RWMutex // A call holds it shared. It is held alone to change the rest.
	open     vfs.File     // It is nil without a descriptor.
	path     string
	was      vfs.Info // This describes the file as of when it gave its descriptor up.
	lost     error    // The sync before that has failed.
	nameless bool     // Its path leads elsewhere, so it could not be opened again.
	closed   bool
}

// enter returns with the lock held shared and a descriptor open, unless it fails.
func (f *file) enter() error {
	for {
		f.mu.RLock()
		if f.open != nil {
			f.lease.Touch()
			return nil
		}
		f.mu.RUnlock()
		f.lease.MakeRoom()
		if err := f.reopen(); err != nil {
			return err
		}
	}
}

func (f *file) hold() error {
	if err := f.enter(); err != nil {
		return err
	}
	defer f.mu.RUnlock()
	f.holds.Add(1)
	return nil
}

func (f *file) reopen() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return &fs.PathError{Op: "use", Path: f.path, Err: fs.ErrClosed}
	}
	if f.open != nil {
		return nil
	}
	open := f.pool.FS.Open
	if f.writable {
		open = f.pool.FS.Edit
	}
	again, err := open(f.path)
	if err == nil {
		err = f.checkSameLocked(again)
	}
	if vfs.Missing(err) {
		err = fmt.Errorf("%s %w; try again, or raise Options.OpenFiles", f.path, vfs.ErrGone)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	f.open = again
	f.lease.Take()
	return nil
}

// checkSameLocked closes again unless it is the file that was closed. The system may have given that one's number
// to a new file, which is taken for it only if it looks as if it had grown.
func (f *file) checkSameLocked(again vfs.File) error {
	now, err := again.Info()
	if err == nil && (now.ID != f.was.ID || now.Changed != f.was.Changed && now.Size < f.was.Size) {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = again.Close() // It was not used.
	}
	return err
}

// release gives the descriptor up, unless it is in use or could not be had again.
func (f *file) release() {
	if !f.mu.TryLock() {
		return
	}
	defer f.mu.Unlock()
	if f.open == nil || f.holds.Load() > 0 || f.nameless || f.lost != nil {
		return
	}
	info, err := f.open.Info()
	if err != nil {
		return
	}
	named, err := f.pool.Stat(f.path)
	f.nameless = vfs.Missing(err) || err == nil && named.ID != info.ID
	if err != nil || f.nameless {
		return
	}
	if f.dirty.Swap(false) {
		f.fresh.Store(false)
		f.lost = f.open.Sync()
	}
	if f.lost == nil {
		_ = f.open.Close() // All that was written is synced.
		f.open, f.was = nil, info
		f.lease.End()
	}
}

func (f *file) rename(to string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.closed {
		f.pool.move(f, f.path, to)
		f.path = to
	}
}

func (f *file) ReadAt(p []byte, off int64) (int, error) {
	if err := f.enter(); err != nil {
		return 0, err
	}
	defer f.mu.RUnlock()
	return f.open.ReadAt(p, off)
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	if err := f.enter(); err != nil {
		return 0, err
	}
	defer f.mu.RUnlock()
	if f.lost != nil {
		return 0, f.lost
	}
	defer f.dirty.Store(true) // This comes last, since a sync beside the write may not cover it.
	return f.open.WriteAt(p, off)
}

func (f *file) Truncate(size int64) error {
	if err := f.enter(); err != nil {
		return err
	}
	defer f.mu.RUnlock()
	defer f.dirty.Store(true)
	return f.open.Truncate(size)
}

func (f *file) Size() (int64, error) {
	if err := f.enter(); err != nil {
		return 0, err
	}
	defer f.mu.RUnlock()
	return f.open.Size()
}

func (f *file) Info() (vfs.Info, error) {
	if err := f.enter(); err != nil {
		return vfs.Info{}, err
	}
	defer f.mu.RUnlock()
	return f.open.Info()
}

// ifOpen runs a call that has nothing to do for a file without a descriptor, since that is synced.
func (f *file) ifOpen(call func() error) error {
	f.mu.RLock()
	defer f.mu.RUnlock()
	switch {
	case f.closed:
		return &fs.PathError{Op: "sync", Path: f.path, Err: fs.ErrClosed}
	case f.open == nil || f.lost != nil:
		return f.lost
	}
	return call()
}

func (f *file) Sync() error {
	if f.fresh.Load() {
		err := f.hold()
		if err == nil {
			defer f.holds.Add(-1)
		} else if f.fresh.Load() { // Else a release has just synced it, and it needs no descriptor.
			return err
		}
	}
	return f.ifOpen(func() error {
		f.fresh.Store(false)
		f.dirty.Store(false)
		return f.open.Sync()
	})
}

func (f *file) StartWriteback(bytes int64) error {
	return f.ifOpen(func() error { return f.open.StartWriteback(bytes) })
}

func (f *file) Map(length int64) (vfs.Mapping, error) {
	var m vfs.Mapping
	err := f.takeMapping(func() (err error) {
		m, err = f.open.Map(length)
		return err
	})
	if err != nil {
		return nil, err
	}
	return mapping{m, f.pool}, nil
}

func (f *file) Window(position, length int64) (vfs.Window, error) {
	var w vfs.Window
	err := f.takeMapping(func() (err error) {
		w, err = f.open.Window(position, length)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &window{w, f}, nil
}

// takeMapping runs mapFile if the pool has a mapping to spare.
func (f *file) takeMapping(mapFile func() error) error {
	if err := f.enter(); err != nil {
		return err
	}
	defer f.mu.RUnlock()
	err, taken := errors.ErrUnsupported, f.pool.mappings.Add(1)
	if taken <= f.pool.maxMappings {
		err = mapFile()
	}
	if err != nil {
		f.pool.mappings.Add(-1)
	}
	return err
}

// A window writes only while its file has a descriptor, to which a lost write can be reported.
type window struct {
	vfs.Window
	file *file
}

func (w *window) Write(p []byte, position int64) error {
	f := w.file
	if err := f.enter(); err != nil {
		return err
	}
	defer f.mu.RUnlock()
	if f.lost != nil {
		return f.lost
	}
	defer f.dirty.Store(true)
	return w.Window.Write(p, position)
}

func (w *window) Close() error {
	w.file.pool.mappings.Add(-1)
	return w.Window.Close()
}

// Detach takes the file out of the pool, for vfs.TakeOSFile. It returns nil if it can have no descriptor.
func (f *file) Detach() vfs.File {
	if f.hold() != nil {
		return nil
	}
	open, _ := f.leave()
	return open
}

func (f *file) Close() error {
	open, err := f.leave()
	if open != nil {
		err = errors.Join(err, open.Close())
	}
	return err
}

// leave ends the file, and returns its descriptor, if it has one.
func (f *file) leave() (open vfs.File, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil, &fs.PathError{Op: "close", Path: f.path, Err: fs.ErrClosed}
	}
	open, f.open, f.closed = f.open, nil, true
	f.lease.End()
	f.pool.move(f, f.path, "")
	return open, f.lost
}
