package keyindex

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/batch"
	"github.com/foldlog/foldlog/internal/errs"
	"github.com/foldlog/foldlog/internal/sealed"
	"github.com/foldlog/foldlog/internal/vfs"
)

const (
	writeBuffer = 256 << 10
	// syncStep keeps the dirty pages few, since a writer's own sync waits behind them on the disk.
	syncStep = 4 << 20
)

// Writer makes a snapshot from keys in rising order. The file appears whole or not at all.
type Writer struct {
	header Header
	fs     vfs.FS
	path   string
	file   vfs.File

	buf     []byte // the end of the body, from a block's start
	flushed int64
	synced  int64
	sums    []byte
	fences  []byte
	err     error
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
func (w *Writer) Add(key []byte, versions []Version) error {
	h := &w.header
	if h.Keys%fenceStep == 0 {
		w.fences = le.AppendUint64(w.fences, uint64(h.EntryBytes))
	}
	w.buf = binary.AppendUvarint(binary.AppendUvarint(w.buf, uint64(len(key))), uint64(len(versions)))
	w.buf = append(w.buf, key...)
	for _, v := range versions {
		w.buf = le.AppendUint64(w.buf, uint64(v.Offset)<<2|uint64(v.Kind))
		w.buf = le.AppendUint32(le.AppendUint32(le.AppendUint32(w.buf, v.Batch), v.Record), v.Check)
		w.spill()
	}
	h.Keys, h.Versions, h.EntryBytes = h.Keys+1, h.Versions+int64(len(versions)), w.flushed+int64(len(w.buf))
	if versions[len(versions)-1].Kind == Value && !batch.Reserved(key) {
		h.Live++
	}
	if h.EntryBytes >= 1<<positionBits-1 {
		return fmt.Errorf("%w: the key snapshot would pass 1 TiB; spread the keys over partitions", errs.ErrTooLarge)
	}
	return w.err
}

func (w *Writer) spill() {
	if len(w.buf) >= writeBuffer {
		w.flush(len(w.buf) &^ (1<<blockShift - 1))
	}
}

// flush writes the first n bytes of the buffer, which are whole blocks or the body's end.
func (w *Writer) flush(n int) {
	for block := range slices.Chunk(w.buf[:n], 1<<blockShift) {
		w.sums = le.AppendUint32(w.sums, batch.CRC(0, block))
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
	for _, slot := range slots {
		w.buf = le.AppendUint64(w.buf, slot)
		w.spill()
	}
	w.flush(len(w.buf))
	w.writeAt(w.sums, headerBytes+w.flushed)
	head, err := sealed.Marshal(snapshotKind, h)
	if err != nil {
		return err
	}
	if w.writeAt(append(le.AppendUint16(nil, uint16(len(head))), head...), 0); w.err == nil {
		w.err = w.file.Sync()
	}
	err = errors.Join(w.err, w.file.Close())
	if w.file = nil; err != nil {
		return err
	}
	return w.fs.Rename(w.path+vfs.TempSuffix, w.path)
}

// hashTable reads the keys back, which costs less memory than keeping a hash and position for each.
func (w *Writer) hashTable() ([]uint64, error) {
	if w.err != nil {
		return nil, w.err
	}
	in := bufio.NewReaderSize(io.MultiReader(io.NewSectionReader(w.file, headerBytes, w.flushed), bytes.NewReader(w.buf)),
		int(min(w.header.EntryBytes, writeBuffer))+2*binary.MaxVarintLen64)
	slots := make([]uint64, w.header.Slots)
	var key []byte
	for position := int64(0); position < w.header.EntryBytes; {
		head, err := in.Peek(int(min(2*binary.MaxVarintLen64, w.header.EntryBytes-position)))
		if err != nil {
			return nil, err
		}
		length, n := binary.Uvarint(head)
		count, m := binary.Uvarint(head[max(n, 0):])
		if n <= 0 || m <= 0 || max(length, count) > uint64(w.header.EntryBytes) {
			return nil, fmt.Errorf("%s does not read back as it was written", w.path)
		}
		key = slices.Grow(key[:0], n+m+int(length))[:n+m+int(length)]
		if _, err = io.ReadFull(in, key); err == nil {
			_, err = in.Discard(int(count) * versionSize)
		}
		if err != nil {
			return nil, err
		}
		insert(slots, xxhash.Sum64(key[n+m:]), position)
		position += int64(len(key)) + int64(count)*versionSize
	}
	return slots, nil
}

// insert gives up where find would, which then falls back on binary search.
func insert(slots []uint64, hash uint64, position int64) {
	i, tag := slotOf(hash, int64(len(slots)))
	for probes, twins := 0, 0; probes < maxProbes && twins < maxTwins; probes++ {
		if slots[i] == 0 {
			slots[i] = tag | uint64(position+1)
			return
		}
		if hasTag(slots[i], tag) {
			twins++
		}
		if i++; i == int64(len(slots)) {
			i = 0
		}
	}
}

// Close removes whatever an unfinished snapshot has left.
func (w *Writer) Close() error {
	if w.file != nil {
		_ = w.file.Close() // The contents are not wanted.
		w.file = nil
	}
	return vfs.Discard(w.fs, w.path+vfs.TempSuffix)
}
