package partition

import (
	"cmp"
	"errors"
	"math/bits"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

// An unsynced write spends half of its time in its system call. So a log that gets many small ones extends the
// file with zeros, maps those, and copies each batch there. The bytes are in the system's cache as surely as after
// a write, so they outlast the process, and followers see them. Writing the zeros is what meets a full disk.
const (
	// windowAfter is how many writes since the last sync make a window worth its cost.
	windowAfter    = 512
	maxWindowWrite = 8 << 10
)

// window is the mapped zeros after the tail. The appender's lock guards it.
type window struct {
	vfs.Window
	end         int64
	writes      int64 // These have gone without one since the last sync, or the last try for one.
	bytes       int64 // So many have been written since the last sync.
	unsupported bool  // The file system, or the store's limit on mappings, has refused one.
}

// noteSync starts the counts anew, but for a pause after a window was refused.
func (w *window) noteSync() { w.writes, w.bytes = min(w.writes, 0), 0 }

// writeTailLocked writes data after the tail, through a window if that pays and works.
func (a *appender) writeTailLocked(data []byte, syncs bool) error {
	w, end := &a.window, a.tail.Size+int64(len(data))
	w.bytes += int64(len(data))
	small := !syncs && len(data) <= maxWindowWrite
	if w.Window != nil && (end > w.end || !small) {
		a.closeWindowLocked()
	}
	if w.Window == nil && small {
		a.tryWindowLocked(end)
	}
	if w.Window != nil {
		err := w.Write(data, a.tail.Size)
		if err == nil || errors.Is(err, budget.ErrUnavailable) {
			return err
		}
		a.closeWindowLocked()
		if !errors.Is(err, vfs.ErrFault) { // The system call names the cause of a fault, if it meets one too.
			return err
		}
	}
	if !syncs && !small && w.bytes >= vfs.HugePage && len(data) < vfs.HugePage/2 {
		a.zeroHugePagesLocked(end)
	}
	_, err := a.tail.file.WriteAt(data, a.tail.Size)
	return err
}

func (a *appender) tryWindowLocked(needed int64) {
	w := &a.window
	w.writes++
	if w.writes < cmp.Or(a.WindowAfter, windowAfter) || a.roomIsShort() {
		return
	}
	// A sync writes out whole pages of the system's cache, and these are as large as the steps. So only a writer that
	// gets through huge pages between two syncs is given them.
	step := min(int64(1)<<bits.Len64(uint64(w.bytes)), vfs.HugePage)
	end := min(needed+step-needed%step, a.segments.current().Settings.SegmentBytes)
	if end >= needed && !w.unsupported && a.zeroThroughLocked(end) {
		var err error
		w.Window, err = a.tail.file.Window(a.tail.Size, end-a.tail.Size)
		w.end, w.unsupported = end, errors.Is(err, errors.ErrUnsupported)
	}
	if w.Window == nil {
		w.writes = -8 * cmp.Or(a.WindowAfter, windowAfter)
	}
}

// closeWindowLocked must come before the file is cut.
func (a *appender) closeWindowLocked() {
	if w := &a.window; w.Window != nil {
		_ = w.Close() // What was written stays in the file.
		w.Window = nil
	}
}
