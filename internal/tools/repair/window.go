package repair

import (
	"bytes"
	"context"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

const windowBytes = 256 << 10

// A window reads a file at any position through one buffer. It keeps the first failure, after which
// the file seems to end: whoever uses it must check err before believing that bytes are missing.
type window struct {
	ctx  context.Context
	file vfs.File
	size int64

	buf  []byte
	from int64
	err  error
}

// at returns n bytes, or as many as the file has. They are valid until the next call.
func (w *window) at(position, n int64) []byte {
	n = min(n, w.size-position)
	if n <= 0 || w.err != nil {
		return nil
	}
	if position < w.from || position+n > w.from+int64(len(w.buf)) {
		want := int(min(max(n, windowBytes), w.size-position))
		w.buf, w.from = slices.Grow(w.buf[:0], want)[:want], position
		got, err := vfs.ReadUpTo(w.file, w.buf, position)
		w.buf, w.err = w.buf[:got], err
		if err == nil {
			w.err = w.ctx.Err()
		}
	}
	data := w.buf[position-w.from:]
	return data[:min(n, int64(len(data)))]
}

// crc extends a checksum with the bytes in [from, to).
func (w *window) crc(crc uint32, from, to int64) uint32 {
	for ; from < to; from += windowBytes {
		crc = batch.CRC(crc, w.at(from, min(to-from, windowBytes)))
	}
	return crc
}

// find returns the position of the first c in [from, to), or else to.
func (w *window) find(c byte, from, to int64) int64 {
	const step = 4 << 10 // well within the buffer, which a dense run of hits would otherwise refill each time
	for ; from < to && w.err == nil; from += step {
		if i := bytes.IndexByte(w.at(from, min(to-from, step)), c); i >= 0 {
			return from + int64(i)
		}
	}
	return to
}

// zerosFrom reports whether the file has only zeros from position on.
func (w *window) zerosFrom(position int64) bool {
	for ; position < w.size; position += windowBytes {
		if len(bytes.TrimLeft(w.at(position, windowBytes), "\x00")) > 0 {
			return false
		}
	}
	return true
}
