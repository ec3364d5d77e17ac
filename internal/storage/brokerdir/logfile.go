package brokerdir

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	// indexInterval is that of the indexes made in memory. The broker's own are not trusted: they
	// have no checksum, and it changes them in place.
	indexInterval = 4 << 10
	// maxTailBytes bounds what is read to tell an unfinished batch from damage.
	maxTailBytes = 2 << 20

	remedy = "read another replica's directory, or restore this one"
)

// A logFile is one of the broker's segments, and what reading it has shown so far. It is never
// mapped, since the broker may cut it.
type logFile struct {
	path    string
	file    vfs.File // belongs to seg
	seg     *segment.Segment
	tracker segment.Tracker

	lastHeader [batch.HeaderSize]byte
	harmless   [2]int64 // the start and end of the last tail that was found to be no damage
	holeEnd    int64    // one above the last offset that may have lost its record
	epochs     []leaderEpoch
	marks      []mark
	begun      map[int64]bool // producers whose last mark here begins a transaction
}

func newLogFile(fsys vfs.FS, path string, file vfs.File, base, generation int64) *logFile {
	t := segment.NewTracker(base, generation, indexInterval)
	return &logFile{
		path: path, file: file, seg: segment.Growing(fsys, filepath.Dir(path), file, t, 0),
		tracker: t, begun: map[int64]bool{},
	}
}

// continuesAs reports whether other is this very file, with all that was read of it still there. A
// broker that loses an election cuts its log, and may have written as much again by now.
func (f *logFile) continuesAs(other vfs.File) bool {
	if !vfs.SameFile(f.file, other) {
		return false
	}
	if f.tracker.Size == 0 {
		return true
	}
	var header [batch.HeaderSize]byte
	size, err := f.file.Size()
	if err == nil {
		_, err = f.file.ReadAt(header[:], f.tracker.Size-batch.Batch(f.lastHeader[:]).Size())
	}
	return err == nil && size >= f.tracker.Size && header == f.lastHeader
}

// readOn takes in the batches after those that are known. Only the active segment may end in part of one.
func (f *logFile) readOn(active bool) error {
	size, err := f.file.Size()
	if err != nil {
		return err
	}
	size = min(size, math.MaxInt32)
	defer f.seg.Publish(&f.tracker)
	stop := segment.Scan(f.file, &f.tracker, size, true, f.note)
	if !segment.IsDamage(stop) {
		return stop
	}
	at := f.tracker.Size
	if active && f.harmless == [2]int64{at, size} {
		return nil
	}
	tail := make([]byte, min(size-at, maxTailBytes))
	n, err := vfs.ReadUpTo(f.file, tail, at)
	if err != nil {
		return err
	}
	if allZero(tail[:n]) || active && unfinished(tail[:n], size-at) {
		f.harmless = [2]int64{at, size}
		return nil
	}
	// In a preallocated file, the broker may have filled the place since the first look.
	stop = segment.Scan(f.file, &f.tracker, size, true, f.note)
	if !segment.IsDamage(stop) {
		return stop
	}
	if f.tracker.Size > at {
		return f.readOn(active)
	}
	return f.refuse(stop)
}

func (f *logFile) note(b batch.Batch) error {
	if err := f.noteTransaction(b); err != nil {
		return err
	}
	if int64(b.Count()) < b.NextOffset()-b.BaseOffset() {
		f.holeEnd = b.NextOffset()
	} else if b.BaseOffset() > f.tracker.End {
		f.holeEnd = b.BaseOffset()
	}
	if n := len(f.epochs); n == 0 || f.epochs[n-1].number != b.LeaderEpoch() {
		f.epochs = append(f.epochs, leaderEpoch{b.LeaderEpoch(), b.BaseOffset()})
	}
	if f.tracker.Size == 0 {
		f.tracker.Born = b.MaxTime()
	}
	copy(f.lastHeader[:], b)
	return nil
}

func (f *logFile) refuse(cause error) error {
	if errors.Is(cause, batch.ErrOldFormat) && f.tracker.Size == 0 {
		return fmt.Errorf("%w: %s has messages of %w; copy the topic with a Kafka client first", errors.ErrUnsupported, f.path, cause)
	}
	return fmt.Errorf("%w: %s is unreadable from offset %d (byte %d): %w; %s",
		errs.ErrCorrupt, f.path, f.tracker.End, f.tracker.Size, cause, remedy)
}

func allZero(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// unfinished reports whether tail, the start of a file's last size bytes, is what an append leaves
// while it is under way or after a crash: part of a batch, then preallocated zeros or nothing.
func unfinished(tail []byte, size int64) bool {
	written := bytes.TrimRight(tail, "\x00")
	b, err := batch.Peek(tail)
	switch {
	case errors.Is(err, batch.ErrOldFormat):
		return len(written) <= batch.FrameSize-4 // The magic itself may be what is yet to come.
	case len(written) < batch.HeaderSize && (err != nil || b.Size() > size):
		return true
	case err != nil:
		return false
	case b.Size() <= size:
		return b.Size() < size && int64(len(written)) <= b.Size()
	}
	// No checksum covers the length. It is what is wrong if the batch is whole, or has a successor.
	next := bytes.Index(tail[batch.HeaderSize:], binary.BigEndian.AppendUint64(nil, uint64(b.NextOffset())))
	return !batch.Batch(tail).Valid() && (next < 0 || !batch.Batch(tail[:batch.HeaderSize+next]).Valid())
}
