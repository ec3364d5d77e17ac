package manager

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

const (
	reserveFile = "foldlog.reserve"
	// leastReserve holds the metadata of about 1,000 segments twice over; a disk with more needs more.
	leastReserve = 128 << 10
)

// A reserve is room set aside on one disk, so that the changes which free space work when it is full.
type reserve struct {
	fs   vfs.FS
	path string

	// writes is held shared by each write, and exclusively while the room is lent. It comes after a
	// table's write lock, and before mu.
	writes sync.RWMutex
	short  atomic.Bool // the disk was too full to give the reserve its size

	mu   sync.Mutex
	size int64
}

// reserveOn needs mu, or a store that is not yet shared.
func (m *Manager) reserveOn(disk string) *reserve {
	if m.reserves[disk] == nil {
		m.reserves[disk] = &reserve{fs: m.fs, path: filepath.Join(cmp.Or(disk, m.dir), reserveFile), size: leastReserve}
	}
	return m.reserves[disk]
}

// with runs change, and if the disk is full, runs it again in the reserve's room.
func (r *reserve) with(change func() error) error {
	err := change()
	if !errors.Is(err, errs.ErrNoSpace) || errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	r.writes.Lock()
	defer r.writes.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.empty() == nil {
		err = change()
	}
	_ = r.fill() // It keeps what room it can get, and refill tries for the rest.
	return err
}

// admitter returns table.Options.Admit. Without it, writers that keep trying on a full disk would
// take the reserve's room whenever it is lent, and nothing could be freed after that.
func (r *reserve) admitter() func() (func(), error) {
	done := r.writes.RUnlock
	return func() (func(), error) {
		r.writes.RLock()
		if r.short.Load() {
			if err := r.refill(); errors.Is(err, errs.ErrNoSpace) {
				done()
				return nil, err
			}
		}
		return done, nil
	}
}

// need raises the reserve's size to at least bytes, from the next refill on.
func (r *reserve) need(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.size < bytes {
		r.size *= 2
	}
}

func (r *reserve) refill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fill()
}

func (r *reserve) empty() error {
	f, err := r.fs.Create(r.path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// fill needs mu. It only adds to the file, so that it gives up no room.
func (r *reserve) fill() (err error) {
	defer func() { r.short.Store(errors.Is(err, errs.ErrNoSpace)) }()
	open := r.fs.Edit
	info, err := r.fs.Stat(r.path)
	if err != nil {
		open = r.fs.Create
	} else if info.Size >= r.size {
		return nil
	}
	f, err := open(r.path)
	if err != nil {
		return err
	}
	// Random bytes, because a file system that compresses would set nothing aside for zeros.
	filler := make([]byte, r.size-info.Size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler) // It cannot fail.
	// A page at a time, because ext4 may refuse the whole of a write that almost fits.
	const page = 4 << 10
	for at := 0; at < len(filler) && err == nil; at += page {
		_, err = f.WriteAt(filler[at:min(at+page, len(filler))], info.Size+int64(at))
	}
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
