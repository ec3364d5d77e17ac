package partition

import "github.com/foldlog/foldlog/internal/base/vfs"

// Syncing a file that has grown must also save its size, which is slow. So the appender extends the
// file with zeros, and later small writes overwrite them. The step grows with what has been written
// since opening, so that a quiet table wastes no room.
const (
	maxSmallWrite = 64 << 10
	minZeros      = 16 << 10
	maxZeros      = 1 << 20
)

// zeros has room for the largest window.
var zeros [vfs.HugePage + maxWindowWrite]byte

// zeroAheadLocked follows a write of so many bytes, which has taken the segment to size.
func (a *appender) zeroAheadLocked(written int, size, segmentBytes int64) {
	n := min(a.appendedBytes, maxZeros, segmentBytes-size)
	if written > maxSmallWrite || size < a.allocated || n < minZeros {
		return
	}
	a.zeroThroughLocked(size + n)
}

// zeroHugePagesLocked extends the file to the end of the huge page that a write will reach. The system's cache then
// holds the log in such pages, which makes later gets and scans 12% faster. It suits only a writer that fills them
// between two syncs, or the zeros would go to the disk too.
func (a *appender) zeroHugePagesLocked(needed int64) {
	limit := a.segments.current().Settings.SegmentBytes
	for ok := !a.roomIsShort(); ok && a.allocated < min(needed, limit); {
		ok = a.zeroThroughLocked(min(a.allocated+vfs.HugePage-a.allocated%vfs.HugePage, limit))
	}
}

// zeroThroughLocked extends the file with zeros, by at most len(zeros), and reports whether it reaches end.
func (a *appender) zeroThroughLocked(end int64) bool {
	size := a.allocated
	if end <= size {
		return true
	}
	a.allocated = end
	if _, err := a.tail.file.WriteAt(zeros[:end-size], size); err == nil {
		return true
	}
	// The disk is nearly full, and the room is better used for records.
	if err := a.tail.file.Truncate(size); err == nil {
		a.allocated = size
	}
	return false
}

// cutZerosLocked durably removes the zeros, if there are any. The tail must be synced.
func (a *appender) cutZerosLocked() error {
	a.closeWindowLocked()
	if a.allocated == a.tail.Size {
		return nil
	}
	return a.cutAtTailLocked()
}

// cutAtTailLocked makes the file durably end with its last batch.
func (a *appender) cutAtTailLocked() error {
	if a.allocated != a.tail.Size {
		if err := a.tail.file.Truncate(a.tail.Size); err != nil {
			return err
		}
		a.allocated = a.tail.Size
	}
	return a.stop(a.tail.file.Sync())
}
