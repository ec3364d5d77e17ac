package keyindex

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// A run's file is a header, then shards, then a directory of them. A shard has up to shardKeys neighbouring
// keys, so that writing one takes fixed memory. It is blocks of sorted entries, the position of each block,
// and a hash table from its keys to their last offsets.
//
// Blocks and buckets are small, and each is checked every time that it is read. So rot gives no wrong answer,
// whenever it comes.
const (
	runKind     = "FLKR"
	headerBytes = 512
	shardKeys   = 256 << 10
	sumBytes    = 4

	// maxDirectoryBytes is far above that of a run with 100 billion keys.
	maxDirectoryBytes = envelope.MaxBytes
	directoryKind     = "FLKD"
)

var le = binary.LittleEndian

// Header says what a run covers.
type Header struct {
	ID     uint64 `msgpack:"id"`       // It is in the file's name, and in each checksum.
	CopyID uint64 `msgpack:"instance"` // of the log's files
	Epoch  uint64 `msgpack:"epoch"`    // that vouches for the offsets below End

	// The run has the records in [From, End), which are synced.
	From int64 `msgpack:"from"`
	End  int64 `msgpack:"end"`
	// A run continues only the one whose EndLink is its FromLink. Two runs that were read from the log at
	// different times may disagree on what was overwritten, although their offsets meet.
	FromLink uint64 `msgpack:"from_link"`
	EndLink  uint64 `msgpack:"end_link"`

	// These are the log's, as of when the run last left out what the log no longer has.
	Start       int64 `msgpack:"start"`
	Generation  int64 `msgpack:"generation"`
	KeyRemovals int64 `msgpack:"key_removals"`

	ErasureEnd int64 `msgpack:"erasure_end"` // one above the log's last erasure
	// Live counts the keys that have a value as of End, in all runs so far, if the log begins at LiveStart.
	// That is -1 if they have not been counted.
	Live      int64 `msgpack:"live"`
	LiveStart int64 `msgpack:"live_start"`

	Entries     int64 `msgpack:"entries"`
	DirectoryAt int64 `msgpack:"directory_at"`
}

// Fits reports whether the run is of this log, and lacks nothing that log still has.
func (h *Header) Fits(log partition.Extent) bool {
	m := log.Meta
	return h.CopyID == m.CopyID && log.Holds(h.Epoch, h.End) && h.Generation <= m.Generation && h.Start <= m.Start
}

// sum is the checksum of the data at a position, which it ties to that place in this file.
func (h *Header) sum(data []byte, position int64) uint32 {
	return uint32(xxhash.Sum64(data) + h.ID + uint64(position))
}

type shard struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // It tells the codec to leave out the fields' names.

	Low        string // No key of the shard is below this, and all of the shard before are.
	High       string // This is its last key, shortened.
	FirstBlock int64  // It counts from the start of the run.
	Blocks     int64
	FencesAt   int64 // Each block's position is here, and then the end of the last.
	BucketsAt  int64
	Buckets    int64
	Base       int64 // The buckets' offsets count from this,
	Width      uint  // and have so many bits.

	slots   uint // So many keys fit a bucket.
	lowHead uint64
}

// shorten keeps a long key from making the directory large. It keeps the order of keys, except that some become equal.
func shorten[K string | []byte](key K) K { return key[:min(len(key), 64)] }

// endsBefore reports whether all of the run's keys are surely below key. Where keys grow with time, that spares a
// scan the older runs.
func (r *Run) endsBefore(key string) bool {
	return len(r.shards) > 0 && r.shards[len(r.shards)-1].High < shorten(key)
}

// Run is an immutable layer of an index.
type Run struct {
	Header
	// Name is that of its file. A scratch run has none, and does not outlast the process.
	Name string

	refs    refs.Count
	region  *vfs.Region
	shards  []shard
	old     *oldSnapshot // It is set in place of those two, for the one file of format 1.
	live    atomic.Pointer[liveCount]
	damaged atomic.Bool
}

// MarkDamaged notes that this run, or one that it is read with, has failed a check.
func (r *Run) MarkDamaged() { r.damaged.Store(true) }

// Damaged reports whether MarkDamaged has been called.
func (r *Run) Damaged() bool { return r.damaged.Load() }

// Final reports whether the run is in a file that this build would write.
func (r *Run) Final() bool { return r.Name != "" && r.old == nil }

// Acquire adds a holder. The caller must be one already.
func (r *Run) Acquire() { r.refs.Acquire() }

// Release removes a holder; the last one lets go of the file.
func (r *Run) Release() {
	switch {
	case !r.refs.Release():
	case r.old != nil:
		r.old.Close()
	default:
		r.region.Close()
	}
}

// Release releases each of the runs.
func Release(runs []*Run) {
	for _, r := range runs {
		r.Release()
	}
}

// readRun reads a run's header and directory. It owns f.
func readRun(f vfs.File) (*Run, error) {
	r := new(Run)
	size, err := f.Size()
	if err == nil {
		err = r.readHead(f, size)
	}
	if err != nil {
		_ = f.Close() // It was only read.
		return nil, err
	}
	r.region = vfs.NewRegion(f, size)
	r.live.Store(&liveCount{r.LiveStart, r.Live})
	return r, nil
}

func (r *Run) readHead(f vfs.File, size int64) error {
	head := make([]byte, headerBytes)
	if _, err := vfs.ReadUpTo(f, head, 0); err != nil {
		return err
	}
	if err := envelope.UnmarshalPadded(runKind, head, &r.Header); err != nil {
		return fmt.Errorf("%w: its header: %s", ErrDamaged, err.Error())
	}
	if r.DirectoryAt < headerBytes || r.DirectoryAt > size || size-r.DirectoryAt > maxDirectoryBytes || r.From < 0 || r.End < r.From {
		return fmt.Errorf("%w: its %d bytes are not what its header describes", ErrDamaged, size)
	}
	directory := make([]byte, size-r.DirectoryAt)
	if _, err := vfs.ReadUpTo(f, directory, r.DirectoryAt); err != nil {
		return err
	}
	if err := envelope.Unmarshal(directoryKind, directory, &r.shards); err != nil {
		return fmt.Errorf("%w: its directory: %s", ErrDamaged, err.Error())
	}
	var blocks int64
	for i := range r.shards {
		s := &r.shards[i]
		if s.FirstBlock != blocks || min(s.Blocks, s.Buckets, s.FencesAt, s.BucketsAt) < 1 ||
			max(s.Blocks, s.Buckets, s.FencesAt, s.BucketsAt) > size || s.Width > 64 {
			return fmt.Errorf("%w: its directory contradicts itself", ErrDamaged)
		}
		blocks, s.slots, s.lowHead = blocks+s.Blocks, slotsFor(s.Width), headOf(s.Low)
	}
	return nil
}

// slice returns bytes that have yet to be checked.
func (r *Run) slice(position, n int64) ([]byte, error) {
	if position < 0 || n < 0 || n > r.DirectoryAt-position {
		return nil, ErrDamaged
	}
	data, err := r.region.Slice(position, n)
	if err != nil && !vfs.OutOfDescriptors(err) {
		return nil, fmt.Errorf("%w: %s", ErrDamaged, err.Error())
	}
	return data, err
}

// checked returns the n bytes at a position, less the checksum that ends them.
func (r *Run) checked(position, n int64) ([]byte, error) {
	data, err := r.slice(position, n)
	if err != nil {
		return nil, err
	}
	if n < sumBytes || r.sum(data[:n-sumBytes], position) != le.Uint32(data[n-sumBytes:]) {
		return nil, ErrDamaged
	}
	return data[:n-sumBytes], nil
}

// shardOf returns the shard that would have the key, or nil if the run is empty.
func (r *Run) shardOf(key string) *shard {
	if len(r.shards) == 0 {
		return nil
	}
	// The keys' heads mostly decide, and then without a branch on the data.
	low, head := 0, headOf(key)
	for n := len(r.shards); n > 1; n -= n / 2 {
		mid := &r.shards[low+n/2]
		_, below := bits.Sub64(head, mid.lowHead, 0)
		if head == mid.lowHead && key < mid.Low {
			below = 1
		}
		low += n / 2 & int(below-1)
	}
	return &r.shards[low]
}

// Verify checks every block and bucket.
func (r *Run) Verify() error {
	if r.old != nil {
		return r.old.Verify()
	}
	return Guard(func() error {
		var b block
		for n := range r.blocks() {
			if err := r.load(n, &b); err != nil {
				return err
			}
		}
		for i := range r.shards {
			for n := range r.shards[i].Buckets {
				if _, err := r.checked(r.shards[i].BucketsAt+n*bucketBytes, bucketBytes); err != nil {
					return err
				}
			}
		}
		return nil
	})
}
