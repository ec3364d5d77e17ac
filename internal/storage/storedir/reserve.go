package storedir

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

const (
	// ReserveFile is the name of each disk's reserve.
	ReserveFile = "foldlog.reserve"
	// leastReserve serves tables of up to about 200 segments.
	leastReserve = 128 << 10
)

// Reserve is room set aside on one disk, so that the changes which free space work when it is full.
//
// Deleting a segment takes a new metadata file first. So a change that meets a full disk empties the
// reserve, runs again, and fills it anew. Users' writes are kept out meanwhile, and until it is whole:
// writers that keep trying would otherwise take its room, and nothing could be freed after that. For the
// same reason compaction, which may free nothing, gets only the upper half.
type Reserve struct {
	fs   vfs.FS
	path string

	// writes is held shared by each write, and alone while the room is lent. It is taken before mu.
	writes sync.RWMutex
	size   atomic.Int64 // The file should have this size.
	filled atomic.Int64 // It is known to have this size.
	lent   atomic.Bool
	full   atomic.Bool // The disk had no room to fill it.

	mu sync.Mutex // It is held while the file changes.
}

// NewReserve returns the reserve in dir. Refill makes its file.
func NewReserve(fsys vfs.FS, dir string) *Reserve {
	r := &Reserve{fs: fsys, path: filepath.Join(dir, ReserveFile)}
	r.size.Store(leastReserve)
	return r
}

// Lend runs a change that frees room, and if the disk is full, runs it again in the reserve's.
func (r *Reserve) Lend(change func() error) error { return r.lend(0, change) }

// LendSpare is Lend for a change that may free nothing. It leaves enough for those that do.
func (r *Reserve) LendSpare(change func() error) error { return r.lend(r.size.Load()/2, change) }

func (r *Reserve) lend(keep int64, change func() error) error {
	err := change()
	if !errors.Is(err, errs.ErrNoSpace) || errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	r.writes.Lock()
	defer r.writes.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lent.Store(true)
	defer r.lent.Store(false)
	if cutErr := r.cutLocked(keep); cutErr == nil {
		err = change()
	}
	_ = r.fillLocked() // It keeps what room it can get, and Refill tries for the rest.
	return err
}

// Short reports whether the reserve is lent, or has not got all of its room back.
func (r *Reserve) Short() bool { return r.lent.Load() || r.full.Load() }

// BeginWrite refuses a user's write while the reserve lacks room. Otherwise EndWrite must follow.
func (r *Reserve) BeginWrite() error {
	r.writes.RLock()
	if r.filled.Load() < r.size.Load() {
		if err := r.Refill(); errors.Is(err, errs.ErrNoSpace) {
			r.writes.RUnlock()
			return err
		}
	}
	return nil
}

// EndWrite ends what BeginWrite began.
func (r *Reserve) EndWrite() { r.writes.RUnlock() }

// Cover raises the reserve's size, so that its lower half has room for a change that writes so many
// bytes. The next write or Refill adds to the file.
func (r *Reserve) Cover(bytes int64) {
	for size := r.size.Load(); size < 2*bytes; size = r.size.Load() {
		r.size.CompareAndSwap(size, 2*size)
	}
}

// Refill gives the reserve its size, as far as the disk allows.
func (r *Reserve) Refill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fillLocked()
}

func (r *Reserve) cutLocked(keep int64) error {
	r.filled.Store(0)
	f, err := r.fs.Edit(r.path)
	if err != nil {
		return err
	}
	size, err := f.Size()
	if err == nil {
		err = f.Truncate(min(size, keep))
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// fillLocked only adds to the file, so that it gives up no room.
func (r *Reserve) fillLocked() (err error) {
	size := r.size.Load()
	defer func() {
		r.full.Store(errors.Is(err, errs.ErrNoSpace))
		r.filled.Store(0)
		if err == nil {
			r.filled.Store(size)
		}
	}()
	open := r.fs.Edit
	info, err := r.fs.Stat(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		open = r.fs.Create
	} else if err != nil || info.Size >= size {
		return err
	}
	f, err := open(r.path)
	if err != nil {
		return err
	}
	// Random bytes, because a file system that compresses would set nothing aside for zeros.
	filler := make([]byte, size-info.Size)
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
