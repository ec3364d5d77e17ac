// Package frame divides a stream into checked pieces. The admin socket and the archive both use it.
//
// A frame is one byte for its kind, a uint32 length, a uint32 checksum of those and the payload, and
// then the payload.
package frame

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

const (
	// HeaderSize is what a frame adds to its payload.
	HeaderSize = 9
	// MaxBytes bounds a payload. It is the size of the largest batch that the log's format can hold.
	MaxBytes = math.MaxInt32

	atLength = 1
	atSum    = 5
)

// Kind says what a frame holds. Each protocol has its own.
type Kind byte

// Write writes one frame, whose payload must not pass MaxBytes.
func Write(w io.Writer, kind Kind, payload []byte) error {
	header := [HeaderSize]byte{byte(kind)}
	binary.BigEndian.PutUint32(header[atLength:], uint32(len(payload)))
	binary.BigEndian.PutUint32(header[atSum:], checksum(&header, payload))
	if _, err := w.Write(header[:]); err != nil || len(payload) == 0 {
		return err
	}
	_, err := w.Write(payload)
	return err
}

func checksum(header *[HeaderSize]byte, payload []byte) uint32 {
	return batch.CRC(batch.CRC(0, header[:atSum]), payload)
}

// Reader reads frames, and reads nothing beyond the one that it returns.
type Reader struct {
	r   io.Reader
	buf []byte
}

// NewReader returns a reader of the frames in r.
func NewReader(r io.Reader) *Reader { return &Reader{r: r} }

// Next returns the next frame, whose payload is valid until the next call. It is io.EOF between two
// frames, io.ErrUnexpectedEOF inside one, and ErrCorrupt for one that is damaged or over the limit.
func (r *Reader) Next(limit int) (Kind, []byte, error) {
	var header [HeaderSize]byte
	if _, err := io.ReadFull(r.r, header[:]); err != nil {
		return 0, nil, err
	}
	size := int64(binary.BigEndian.Uint32(header[atLength:]))
	if size > int64(limit) {
		return 0, nil, fmt.Errorf("%w: a frame claims %d bytes, over the limit of %d", errs.ErrCorrupt, size, limit)
	}
	if err := r.fill(int(size)); err != nil {
		return 0, nil, err
	}
	if checksum(&header, r.buf) != binary.BigEndian.Uint32(header[atSum:]) {
		return 0, nil, fmt.Errorf("%w: a frame fails its checksum", errs.ErrCorrupt)
	}
	return Kind(header[0]), r.buf, nil
}

// fill takes memory as the bytes arrive, so that a damaged length costs no more than the stream has.
func (r *Reader) fill(size int) error {
	const firstStep = 1 << 20
	for r.buf = r.buf[:0]; len(r.buf) < size; {
		have := len(r.buf)
		step := min(size-have, max(have, firstStep))
		r.buf = slices.Grow(r.buf, step)[:have+step]
		if _, err := io.ReadFull(r.r, r.buf[have:]); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
	return nil
}

// Cut returns the frame at the start of data without copying it, and what follows. Any fault is ErrCorrupt.
func Cut(data []byte) (kind Kind, payload, rest []byte, err error) {
	if len(data) < HeaderSize || int64(binary.BigEndian.Uint32(data[atLength:])) > int64(len(data)-HeaderSize) {
		return 0, nil, nil, fmt.Errorf("%w: it is cut short", errs.ErrCorrupt)
	}
	header := (*[HeaderSize]byte)(data)
	end := HeaderSize + int(binary.BigEndian.Uint32(data[atLength:]))
	if checksum(header, data[HeaderSize:end]) != binary.BigEndian.Uint32(data[atSum:]) {
		return 0, nil, nil, fmt.Errorf("%w: it fails its checksum", errs.ErrCorrupt)
	}
	return Kind(data[0]), data[HeaderSize:end], data[end:], nil
}
