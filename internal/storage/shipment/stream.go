package shipment

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/frame"
)

const (
	changeFrame  frame.Kind = 'T'
	batchesFrame frame.Kind = 'B'
	endFrame     frame.Kind = 'E'

	// runBytes is how many bytes of batches share a frame. A larger batch has one to itself.
	runBytes = 256 << 10
)

// Writer writes a shipment.
type Writer struct {
	w   io.Writer
	run []byte
}

// NewWriter returns a writer to w.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

// Begin starts on a table.
func (w *Writer) Begin(c *Change) error {
	var data bytes.Buffer
	enc := msgpack.NewEncoder(&data)
	enc.UseCompactInts(true)
	if err := errors.Join(enc.Encode(c), w.flush()); err != nil {
		return err
	}
	return frame.Write(w.w, changeFrame, data.Bytes())
}

// Add adds a batch of the table last begun.
func (w *Writer) Add(b batch.Batch) error {
	if len(w.run)+len(b) > runBytes {
		if err := w.flush(); err != nil {
			return err
		}
	}
	if len(b) > runBytes/4 && len(w.run) == 0 {
		return frame.Write(w.w, batchesFrame, b) // It is worth a frame, and that spares a copy.
	}
	w.run = append(w.run, b...)
	return nil
}

func (w *Writer) flush() error {
	if len(w.run) == 0 {
		return nil
	}
	run := w.run
	w.run = run[:0]
	return frame.Write(w.w, batchesFrame, run)
}

// Finish ends the shipment.
func (w *Writer) Finish() error {
	if err := w.flush(); err != nil {
		return err
	}
	return frame.Write(w.w, endFrame, nil)
}

// Reader reads a shipment. One that is damaged or cut short is ErrCorrupt.
type Reader struct {
	frames *frame.Reader
	// These are the next frame, if that has been read already.
	kind    frame.Kind
	payload []byte
}

// NewReader returns a reader of the shipment in r.
func NewReader(r io.Reader) *Reader { return &Reader{frames: frame.NewReader(r)} }

func (r *Reader) peek() (err error) {
	if r.kind != 0 {
		return nil
	}
	r.kind, r.payload, err = r.frames.Next(frame.MaxBytes)
	if err == io.EOF || err == io.ErrUnexpectedEOF { //nolint:errorlint // A wrapped one is a failure of the source.
		return fmt.Errorf("%w: a shipment is cut short", errs.ErrCorrupt)
	}
	return err
}

// Each calls visit for every change. visit may call Batches, and what it leaves is skipped.
func (r *Reader) Each(visit func(*Change) error) error {
	for {
		if err := r.peek(); err != nil {
			return err
		}
		kind := r.kind
		r.kind = 0
		switch kind {
		case endFrame:
			return nil
		case batchesFrame:
			continue
		}
		c := new(Change)
		if kind != changeFrame || msgpack.Unmarshal(r.payload, c) != nil {
			return fmt.Errorf("%w: a shipment has a frame of kind %q that cannot be decoded", errs.ErrCorrupt, kind)
		}
		if err := c.validate(); err != nil {
			return err
		}
		if err := visit(c); err != nil {
			return err
		}
	}
}

// Batches calls visit with the checked batches of the present change, some at a time. They are valid
// until it returns.
func (r *Reader) Batches(visit func([]batch.Batch) error) error {
	for run := []batch.Batch(nil); ; run = run[:0] {
		if err := r.peek(); err != nil || r.kind != batchesFrame {
			return err
		}
		r.kind = 0
		for data := r.payload; len(data) > 0; {
			b, err := batch.Parse(data)
			if err != nil {
				return fmt.Errorf("%w: in a shipment, %w", errs.ErrCorrupt, err)
			}
			run, data = append(run, b), data[len(b):]
		}
		if err := visit(run); err != nil {
			return err
		}
	}
}
