package manager

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"sync"

	"github.com/foldlog/foldlog/internal/errs"
	"github.com/foldlog/foldlog/internal/vfs"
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
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resize(0) != nil {
		return err
	}
	err = change()
	_ = r.resize(r.size) // It keeps what room it can get, and refill tries for the rest.
	return err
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
	if info, err := r.fs.Stat(r.path); err == nil && info.Size >= r.size {
		return nil
	}
	return r.resize(r.size)
}

func (r *reserve) resize(size int64) error {
	f, err := r.fs.Create(r.path)
	if err != nil {
		return err
	}
	// Random bytes, because a file system that compresses would set nothing aside for zeros.
	filler := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(filler) // It cannot fail.
	if _, err = f.WriteAt(filler, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}
