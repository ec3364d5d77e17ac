package keyindex

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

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

// Add appends a key with its versions, oldest first, of which there must be one or more.
func (w *Writer) Add(key []byte, versions []Version) error { return w.add(key, nil, versions) }

// add is Add with older versions that are encoded already.
func (w *Writer) add(key, encoded []byte, versions []Version) error {
	h, count := &w.header, len(encoded)/versionSize+len(versions)
	if h.Keys%fenceStep == 0 {
		w.fences = le.AppendUint64(w.fences, uint64(h.EntryBytes))
	}
	w.buf = binary.AppendUvarint(binary.AppendUvarint(w.buf, uint64(len(key))), uint64(count))
	w.buf, w.longestKey = append(w.buf, key...), max(w.longestKey, len(key))
	var last Kind
	for part := range slices.Chunk(encoded, copyStep/versionSize*versionSize) {
		w.buf, last = append(w.buf, part...), decodeVersion(part[len(part)-versionSize:], 0).Kind
		w.spill()
	}
	for _, v := range versions {
		last = v.Kind
		w.buf = le.AppendUint64(w.buf, uint64(v.Offset)<<2|uint64(v.Kind))
		w.buf = le.AppendUint32(le.AppendUint32(le.AppendUint32(w.buf, v.Batch), v.Record), v.Check)
		w.spill()
	}
	h.Keys, h.Versions, h.EntryBytes = h.Keys+1, h.Versions+int64(count), w.flushed+int64(len(w.buf))
	if last == Value && !batch.Reserved(key) {
		h.Live++
	}
	if h.EntryBytes >= 1<<positionBits-1 {
		return fmt.Errorf("%w: the key snapshot would pass 1 TiB; spread the keys over partitions", errs.ErrTooLarge)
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
		w.buf = le.AppendUint64(le.AppendUint64(w.buf, slot.entry), uint64(slot.place))
		w.spill()
	}
	w.flush(len(w.buf))
	w.writeAt(w.sums, headerBytes+w.flushed)
	head, err := envelope.Marshal(snapshotKind, h)
	if err != nil {
		return err
	}
	w.writeAt(append(le.AppendUint16(nil, uint16(len(head))), head...), 0)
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
