package batch

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// MaxPlainBytes bounds the records of a new batch before compression. It is a quarter of
// MaxPayloadBytes because stamping a delete horizon widens every record's time.
const MaxPlainBytes = MaxPayloadBytes / 4

// Builder encodes one batch after another, reusing its memory. The zero value needs Reset or Rewrite.
type Builder struct {
	buf     []byte
	packed  []byte
	count   int32
	maxTime int64
	rewrite bool
}

// Reset starts a new batch whose offsets count from base.
func (w *Builder) Reset(base int64, codec Codec) {
	w.start(make([]byte, HeaderSize), false)
	b := Batch(w.buf)
	b.SetBaseOffset(base)
	b[atMagic] = magic
	be.PutUint16(b[atAttributes:], uint16(codec))
	b.setProducer(NoProducer)
}

// Rewrite starts a batch that stands in for b with some of its records. As in Kafka, it keeps b's
// offset range, producer, codec and delete horizon.
func (w *Builder) Rewrite(b Batch) { w.start(b[:HeaderSize], true) }

func (w *Builder) start(header []byte, rewrite bool) {
	w.buf, w.count, w.maxTime, w.rewrite = append(w.buf[:0], header...), 0, math.MinInt64, rewrite
}

// SetDeleteHorizon stamps the batch, before its first record is added.
func (w *Builder) SetDeleteHorizon(ms int64) {
	be.PutUint16(w.buf[atAttributes:], Batch(w.buf).attributes()|attrDeleteMarked)
	be.PutUint64(w.buf[atBaseTime:], uint64(ms))
}

// ClearDeleteHorizon removes the stamp, before the batch's first record is added.
func (w *Builder) ClearDeleteHorizon() {
	be.PutUint16(w.buf[atAttributes:], Batch(w.buf).attributes()&^attrDeleteMarked)
}

// Add appends a record, whose offset must be above the last one's.
func (w *Builder) Add(r *Record) {
	b := Batch(w.buf)
	if _, stamped := b.DeleteHorizon(); w.count == 0 && !stamped {
		be.PutUint64(b[atBaseTime:], uint64(r.Time))
	}
	timeDelta, offsetDelta := r.Time-b.BaseTime(), r.Offset-b.BaseOffset()
	if !w.rewrite {
		be.PutUint32(b[atLastDelta:], uint32(offsetDelta))
	}
	w.count++
	w.maxTime = max(w.maxTime, r.Time)

	var headers int64
	if len(r.Headers) > 0 {
		headers = int64(r.Headers.Len())
	}
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) + varintSize(headers) + len(r.Headers) +
		varintSize(int64(len(r.Key))) + len(r.Key) + varintSize(int64(len(r.Value))) + len(r.Value)
	at := len(w.buf)
	buf := slices.Grow(w.buf, varintSize(int64(size))+size)[:at+varintSize(int64(size))+size]
	at = putVarint(buf, at, int64(size))
	buf[at] = 0 // the attributes
	at = putVarint(buf, putVarint(buf, at+1, timeDelta), offsetDelta)
	at = putVarint(buf, at, lengthOf(r.Key))
	at = putVarint(buf, at+copy(buf[at:], r.Key), lengthOf(r.Value))
	at = putVarint(buf, at+copy(buf[at:], r.Value), headers)
	if at < len(buf) {
		copy(buf[at:], r.Headers)
	}
	w.buf = buf
}

// putVarint writes v at buf[at:], and returns the position after it.
func putVarint(buf []byte, at int, v int64) int {
	u := uint64(v<<1 ^ v>>63)
	for ; u >= 0x80; at, u = at+1, u>>7 {
		buf[at] = byte(u) | 0x80
	}
	buf[at] = byte(u)
	return at + 1
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// Len is the number of records added.
func (w *Builder) Len() int { return int(w.count) }

// Size is the size of the batch so far, before compression.
func (w *Builder) Size() int { return len(w.buf) }

// Finish returns the batch, which is valid until the Builder is used again.
func (w *Builder) Finish() (Batch, error) {
	b := Batch(w.buf)
	be.PutUint32(b[atCount:], uint32(w.count))
	if w.count == 0 {
		be.PutUint16(b[atAttributes:], b.attributes()&^(codecMask|attrDeleteMarked))
		be.PutUint64(b[atBaseTime:], math.MaxUint64)
	} else {
		be.PutUint64(b[atMaxTime:], uint64(w.maxTime))
	}
	if codec := b.Codec(); codec != None {
		if !w.rewrite && len(b) > MaxPlainBytes {
			return nil, fmt.Errorf("%w: a batch of %d bytes is over the limit of %d before compression; split it",
				errs.ErrTooLarge, len(b), MaxPlainBytes)
		}
		if err := w.compress(codec); err != nil {
			return nil, fmt.Errorf("compressing with %s: %w", codec, err)
		}
		b = w.packed
	}
	if len(b) > math.MaxInt32 {
		return nil, fmt.Errorf("%w: a batch of %d bytes is over 2 GiB; split it", errs.ErrTooLarge, len(b))
	}
	be.PutUint32(b[atLength:], uint32(len(b)-atLeaderEpoch))
	b.seal()
	return b, nil
}

// Of returns a new, uncompressed batch of one record.
func Of(r *Record) (Batch, error) {
	var w Builder
	w.Reset(r.Offset, None)
	w.Add(r)
	return w.Finish()
}

// SizeOf returns the size of the batch that Of would make, or a few bytes more.
func SizeOf(r *Record) int64 {
	const framing = 13 // The length, the attributes, two deltas of zero, and three more lengths.
	return int64(HeaderSize + framing + len(r.Key) + len(r.Value) + len(r.Headers))
}

func (w *Builder) compress(codec Codec) (err error) {
	payload, done := w.buf[HeaderSize:], false
	w.packed = append(w.packed[:0], w.buf[:HeaderSize]...)
	if codec == Zstd && worthPieces(payload, w.Len()) {
		w.packed, done = compressPieces(w.packed, payload)
	}
	if !done {
		w.packed, err = codec.compress(w.packed[:HeaderSize], payload)
	}
	return err
}
