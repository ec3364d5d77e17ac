package segment

import (
	"errors"
	"math"
	"path/filepath"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// syncStep keeps the dirty pages few, since a writer's own sync waits behind them on the disk.
const syncStep = 4 << 20

// Writer writes a whole new segment, under its staged name if its generation is not zero.
type Writer struct {
	Tracker
	fs       vfs.FS
	dir      string
	file     vfs.File
	buf      []byte
	unsynced int
}

// NewWriter creates the segment that the empty tracker t names.
func NewWriter(fsys vfs.FS, dir string, t Tracker) (*Writer, error) {
	f, err := fsys.Create(filepath.Join(dir, Name{t.Base, LogExt, t.Generation}.String()))
	if err != nil {
		return nil, err
	}
	return &Writer{Tracker: t, fs: fsys, dir: dir, file: f}, nil
}

// Fits reports whether the file format can address b as the next batch.
func (s *Summary) Fits(b batch.Batch) bool {
	return s.Size+b.Size() <= math.MaxInt32 && b.LastOffset()-s.Base <= math.MaxInt32
}

// Append adds a batch, which must fit.
func (w *Writer) Append(b batch.Batch) error {
	w.Add(b)
	w.buf = append(w.buf, b...)
	if len(w.buf) < vfs.HugePage {
		return nil
	}
	n := len(w.buf) - len(w.buf)%vfs.HugePage
	return w.flush(n, w.unsynced+n >= syncStep)
}

// flush writes the first n bytes of the buffer.
func (w *Writer) flush(n int, sync bool) error {
	_, err := w.file.WriteAt(w.buf[:n], w.Size-int64(len(w.buf)))
	w.buf, w.unsynced = w.buf[:copy(w.buf, w.buf[n:])], w.unsynced+n
	if err != nil || !sync {
		return err
	}
	w.unsynced = 0
	return w.file.Sync()
}

// Finish syncs and closes the segment's three files. Their names are not yet durable.
func (w *Writer) Finish() error {
	err := errors.Join(w.flush(len(w.buf), true), w.file.Close())
	w.file = nil
	if err != nil {
		return err
	}
	return w.SaveIndexes(w.fs, w.dir, true, &Summary{}, true)
}

// Abandon closes the file unless Finish has, and leaves it for the caller to remove.
func (w *Writer) Abandon() {
	if w.file != nil {
		_ = w.file.Close() // The contents are not wanted.
		w.file = nil
	}
}
