package locator

import (
	"encoding/binary"
	"math"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/envelope"
)

// Writer adds batches to a locator's file, after those that its header covers.
type Writer struct {
	Header
	file vfs.File

	lines    []byte // These are finished, and not yet written.
	line     []byte // This is being filled.
	last     Hint
	lastSeen int64 // the offset of that record
	records  batch.Records
}

// Add notes the segment's next batch, which must have passed its checksum.
func (w *Writer) Add(b batch.Batch) error {
	it := &w.records
	for it.Reset(b); it.Next(); {
		w.add(it.Offset, Hint{uint32(w.Size), uint32(it.At), Check(it.Raw, it.Time)})
	}
	if err := it.Err(); err != nil {
		return err
	}
	w.End, w.Size, w.Headers = b.NextOffset(), w.Size+b.Size(), batch.CRC(w.Headers, b[:batch.HeaderSize])
	// Whole huge pages go out, each with one write.
	return w.flush(len(w.lines) - int(w.fileBytes()%vfs.HugePage))
}

func (w *Writer) add(offset int64, h Hint) {
	if !w.addStep(offset, h) {
		w.finishLine()
		if w.Lines == 0 {
			w.First = offset
		}
		w.line = le.AppendUint32(le.AppendUint32(le.AppendUint32(w.line, uint32(offset-w.Base)), h.Batch), h.Record)
	}
	w.line, w.last, w.lastSeen = le.AppendUint32(w.line, h.Check), h, offset
}

// addStep reports whether the line has room for the record, and a step can reach it.
func (w *Writer) addStep(offset int64, h Hint) bool {
	distance, flags, skipped := h.Record-w.last.Record, uint32(0), uint64(offset-w.lastSeen-1)
	if h.Batch != w.last.Batch {
		distance, flags = h.Batch-w.last.Batch, stepNewBatch
	}
	if len(w.line) == 0 || distance > math.MaxUint16>>stepShift {
		return false
	}
	if skipped > 0 {
		flags |= stepSkips
	}
	line := le.AppendUint16(w.line, uint16(distance<<stepShift|flags))
	if skipped > 0 {
		line = binary.AppendUvarint(line, skipped)
	}
	if len(line)+4 > atSum {
		return false
	}
	w.line = line
	return true
}

func (w *Writer) finishLine() {
	if len(w.line) == 0 {
		return
	}
	line := append(w.line, make([]byte, atSum-len(w.line))...)
	w.lines = append(w.lines, le.AppendUint32(line, w.sum(line, w.Lines))...)
	w.line = w.line[:0]
	w.Lines++
}

// flush writes the first n bytes of the finished lines, if n is positive.
func (w *Writer) flush(n int) error {
	if n <= 0 {
		return nil
	}
	_, err := w.file.WriteAt(w.lines[:n], w.fileBytes()-int64(len(w.lines)))
	w.lines = w.lines[:copy(w.lines, w.lines[n:])]
	return err
}

// finish writes the header only once the lines are durable. After a crash, lines from an earlier attempt
// could otherwise pass for these, and seem to leave records out.
func (w *Writer) finish(sync bool) error {
	w.finishLine()
	err := w.flush(len(w.lines))
	if err == nil && sync {
		err = w.file.Sync()
	}
	if err != nil {
		return err
	}
	head, err := envelope.MarshalPadded(fileKind, &w.Header, headerBytes)
	if err == nil {
		_, err = w.file.WriteAt(head, 0)
	}
	return err
}
