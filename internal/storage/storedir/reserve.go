package storedir

import (
	"errors"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

const (
	// ReserveFile is the name of each disk's reserve.
	ReserveFile = "foldlog.reserve"
	// leastReserve holds the metadata of about 1,000 segments twice over; a disk with more needs more.
	leastReserve = 128 << 10
)

// Reserve is room set aside on one disk, so that the changes which free space work when it is full.
//
// Deleting a segment takes a new metadata file first. So a change that meets a full disk empties the
// reserve, runs again, and fills it anew. Users' writes are kept out meanwhile, and until it is whole:
// writers that keep trying would otherwise take its room, and nothing could be freed after that.
type Reserve struct {
	fs   vfs.FS
	path string

	// writes is held shared by each write, and alone while the room is lent. It is taken before mu.
	writes sync.RWMutex
	short  atomic.Bool // The disk was too full to give the reserve its size.

	mu   sync.Mutex
	size int64
}

// NewReserve returns the reserve in dir. Refill makes its file.
func NewReserve(fsys vfs.FS, dir string) *Reserve {
	return &Reserve{fs: fsys, path: filepath.Join(dir, ReserveFile), size: leastReserve}
}

// Lend runs change, and if the disk is full, runs it again in the reserve's room.
func (r *Reserve) Lend(change func() error) error {
	err := change()
	if !errors.Is(err, errs.ErrNoSpace) || errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	r.writes.Lock()
	defer r.writes.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if emptyErr := r.emptyLocked(); emptyErr == nil {
		err = change()
	}
	_ = r.fillLocked() // It keeps what room it can get, and Refill tries for the rest.
	return err
}

// BeginWrite refuses a user's write while the reserve lacks room. Otherwise EndWrite must follow.
func (r *Reserve) BeginWrite() error {
	r.writes.RLock()
	if r.short.Load() {
		if err := r.Refill(); errors.Is(err, errs.ErrNoSpace) {
			r.writes.RUnlock()
			return err
		}
	}
	return nil
}

// EndWrite ends what BeginWrite began.
func (r *Reserve) EndWrite() { r.writes.RUnlock() }

// Cover raises the reserve's size to two copies of a log's metadata, from the next Refill on.
func (r *Reserve) Cover(meta *logmeta.Meta) {
	const bytesPerSegment, bytesPerEpoch, bytesPerProducer = 96, 32, 256
	bytes := 2 * int64(len(meta.Closed)*bytesPerSegment+len(meta.Lineage)*bytesPerEpoch+len(meta.Producers)*bytesPerProducer)
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.size < bytes {
		r.size *= 2
	}
}

// Refill gives the reserve its size, as far as the disk allows.
func (r *Reserve) Refill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fillLocked()
}

func (r *Reserve) emptyLocked() error {
	f, err := r.fs.Create(r.path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// fillLocked only adds to the file, so that it gives up no room.
func (r *Reserve) fillLocked() (err error) {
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
