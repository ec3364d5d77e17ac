package keysnapshot

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

const (
	copyStep = 256 << 10
	// syncStep keeps the dirty pages few, since a writer's own sync waits behind them on the disk.
	syncStep = 4 << 20
)

// Writer makes a snapshot from keys in rising order. The file appears whole or not at all.
type Writer struct {
	header Header
	fs     vfs.FS
	path   string
	file   vfs.File

	buf        []byte // the end of the body
	flushed    int64
	synced     int64
	sums       []byte
	fences     []byte
	longestKey int
	err        error
}

// Create starts a snapshot at path that covers what h says. The caller must call Close.
func Create(fsys vfs.FS, path string, h Header) (*Writer, error) {
	f, err := fsys.Create(path + vfs.TempSuffix)
	if err != nil {
		return nil, err
	}
	return &Writer{header: h, fs: fsys, path: path, file: f}, nil
}

// Add appends a key whose value is at an offset.
func (w *Writer) Add(key string, offset int64) error {
	h := &w.header
	if h.Keys%fenceStep == 0 {
		w.fences = le.AppendUint64(w.fences, uint64(h.EntryBytes))
	}
	w.buf = append(append(binary.AppendUvarint(w.buf, uint64(len(key))), 1), key...)
	w.buf = append(le.AppendUint64(w.buf, uint64(offset)<<2|Value), make([]byte, versionSize-8)...)
	w.longestKey = max(w.longestKey, len(key))
	w.spill()
	h.Keys, h.Versions, h.Live, h.EntryBytes = h.Keys+1, h.Versions+1, h.Live+1, w.flushed+int64(len(w.buf))
	if h.EntryBytes >= 1<<positionBits-1 {
		return fmt.Errorf("%w: the key snapshot would pass 1 TiB; spread the keys over several", errs.ErrTooLarge)
	}
	return w.err
}

func (w *Writer) spill() {
	if n := vfs.HugePage - int((headerBytes+w.flushed)%vfs.HugePage); len(w.buf) >= n {
		w.flush(n)
	}
}

// flush writes the first n bytes of the buffer, and adds them to their blocks' checksums.
func (w *Writer) flush(n int) {
	for at, data := w.flushed, w.buf[:n]; len(data) > 0; {
		into := int(at & (1<<blockShift - 1))
		if into == 0 {
			w.sums = le.AppendUint32(w.sums, 0)
		}
		part, sum := data[:min(len(data), 1<<blockShift-into)], w.sums[len(w.sums)-4:]
		le.PutUint32(sum, batch.CRC(le.Uint32(sum), part))
		at, data = at+int64(len(part)), data[len(part):]
	}
	w.writeAt(w.buf[:n], headerBytes+w.flushed)
	w.buf, w.flushed = w.buf[:copy(w.buf, w.buf[n:])], w.flushed+int64(n)
	if w.err == nil && w.flushed-w.synced >= syncStep {
		w.err, w.synced = w.file.Sync(), w.flushed
	}
}

func (w *Writer) writeAt(data []byte, position int64) {
	if w.err == nil {
		_, w.err = w.file.WriteAt(data, position)
	}
}

// Finish completes the file, syncs it and gives it its name.
func (w *Writer) Finish() error {
	h := &w.header
	h.Slots = h.Keys + h.Keys/3 + 1
	slots, err := w.hashTable()
	if err != nil {
		return err
	}
	w.buf = append(append(w.buf, make([]byte, h.fencesAt()-h.EntryBytes)...), w.fences...)
	w.buf = append(w.buf, make([]byte, h.slotsAt()-h.fencesAt()-int64(len(w.fences)))...)
	for _, slot := range slots {
		w.buf = le.AppendUint64(le.AppendUint64(w.buf, slot), 0)
		w.spill()
	}
	w.flush(len(w.buf))
	w.writeAt(w.sums, headerBytes+w.flushed)
	head, err := envelope.MarshalPadded(snapshotKind, h, headerBytes)
	if err != nil {
		return err
	}
	w.writeAt(head, 0)
	if w.err == nil {
		w.err = w.file.Sync()
	}
	err = errors.Join(w.err, w.file.Close())
	w.file = nil
	if err != nil {
		return err
	}
	return w.fs.Rename(w.path+vfs.TempSuffix, w.path)
}

// Close removes whatever an unfinished snapshot has left.
func (w *Writer) Close() error {
	if w.file != nil {
		_ = w.file.Close() // The contents are not wanted.
		w.file = nil
	}
	return vfs.Discard(w.fs, w.path+vfs.TempSuffix)
}
