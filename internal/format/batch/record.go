package batch

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

// Record is a decoded record. Its slices point into the batch; nil is Kafka's null.
type Record struct {
	Offset  int64
	Time    int64 // in milliseconds since 1970
	Key     []byte
	Value   []byte
	Headers Headers
}

// Headers are a record's encoded headers, without their count.
type Headers []byte

// Add appends one header. A nil value is null.
func (h Headers) Add(key string, value []byte) Headers {
	h = append(binary.AppendVarint(h, int64(len(key))), key...)
	return append(binary.AppendVarint(h, lengthOf(value)), value...)
}

// All yields each header's key and value.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for at := 0; at < len(h); {
			var key, value []byte
			key, at = readBytes(h, at)
			value, at = readBytes(h, at)
			if at < 0 || key == nil || !yield(key, value) {
				return
			}
		}
	}
}

// Len returns the number of headers, or -1 if they are malformed.
func (h Headers) Len() int {
	n := 0
	for at := 0; at < len(h); n++ {
		var key []byte
		key, at = readBytes(h, at)
		_, at = readBytes(h, at)
		if at < 0 || key == nil {
			return -1
		}
	}
	return n
}

// Decode reads into r the record at the start of data, a part of b's payload, and returns its
// size. It reads only b's header.
func (b Batch) Decode(data []byte, r *Record) (int, error) {
	size, timeDelta, offsetDelta := decodeShort(data, r)
	if size == 0 {
		size, timeDelta, offsetDelta = decode(data, r)
		if size == 0 {
			return 0, errRecord
		}
	}
	r.Offset = b.BaseOffset() + offsetDelta
	r.Time = b.BaseTime() + timeDelta
	if b.LogAppendTime() {
		r.Time = b.MaxTime()
	}
	return size, nil
}

// decode sets r's key, value and headers. The size is 0 if the record is malformed.
func decode(data []byte, r *Record) (size int, timeDelta, offsetDelta int64) {
	length, at := readVarint(data, 0)
	if at < 0 || length < 1 || length > int64(len(data)-at) {
		return 0, 0, 0
	}
	data = data[:at+int(length)]
	timeDelta, at = readVarint(data, at+1) // past the attributes, which are unused
	offsetDelta, at = readVarint(data, at)
	r.Key, at = readBytes(data, at)
	r.Value, at = readBytes(data, at)
	headers, at := readVarint(data, at)
	if at < 0 || headers < 0 || offsetDelta < 0 || offsetDelta > math.MaxInt32 {
		return 0, 0, 0
	}
	r.Headers = nil
	if headers != 0 || at != len(data) {
		r.Headers = data[at:]
		if int64(r.Headers.Len()) != headers {
			return 0, 0, 0
		}
	}
	return len(data), timeDelta, offsetDelta
}

var errRecord = fmt.Errorf("%w: a record's fields do not fit its length", ErrMalformed)

// readVarint returns the zigzag varint at data[at:] and the position after it. A negative
// position means an error, and passes through, so that callers check once.
func readVarint(data []byte, at int) (int64, int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(data)) && shift < 64; shift += 7 {
		c := data[at]
		at++
		u |= uint64(c&0x7f) << (shift & 63)
		if c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

func readBytes(data []byte, at int) ([]byte, int) {
	n, at := readVarint(data, at)
	switch {
	case at < 0 || n > int64(len(data)-at):
		return nil, -1
	case n < 0:
		return nil, at
	}
	end := at + int(n)
	return data[at:end:end], end
}

// lengthOf is a field's length as it is encoded.
func lengthOf(data []byte) int64 {
	if data == nil {
		return -1
	}
	return int64(len(data))
}

// Records steps through the records of one batch after another, reusing its memory.
type Records struct {
	Record        // the current record, valid until the next Reset
	Raw    []byte // its encoding
	At     int    // its position in the payload

	batch   Batch
	payload []byte
	scratch []byte
	left    int32
	err     error
}

// Reset starts on b, which must have passed its checksum.
func (it *Records) Reset(b Batch) { it.ResetWithin(b, MaxPayloadBytes) }

// ResetWithin is Reset with a lower limit on what b may decompress to.
func (it *Records) ResetWithin(b Batch, limit int) {
	it.batch, it.left, it.At, it.Raw, it.Offset = b, b.Count(), 0, nil, b.BaseOffset()-1
	it.payload, it.err = b.PayloadWithin(it.scratch[:0], limit)
	if b.Codec() != None && len(b) > HeaderSize {
		it.scratch = it.payload
	}
}

// Next moves to the next record. When it returns false, check Err.
func (it *Records) Next() bool {
	if it.err != nil {
		return false
	}
	it.At += len(it.Raw)
	it.Raw = nil
	if it.left <= 0 {
		if it.left < 0 || it.At != len(it.payload) {
			it.err = fmt.Errorf("%w: it does not hold the %d records that it counts", ErrMalformed, it.batch.Count())
		}
		return false
	}
	previous := it.Offset
	n, err := it.batch.Decode(it.payload[it.At:], &it.Record)
	if err == nil && (it.Offset <= previous || it.Offset > it.batch.LastOffset()) {
		err = fmt.Errorf("%w: offset %d is out of order", ErrMalformed, it.Offset)
	}
	it.Raw, it.err = it.payload[it.At:it.At+n], err
	it.left--
	return err == nil
}

// NextAlone is Next for a batch that is a single put: one short record with a key that is not reserved, a value
// and no headers. It moves nowhere in any other batch.
func (it *Records) NextAlone() bool {
	if it.left != 1 || it.Raw != nil || it.err != nil || it.batch.LogAppendTime() {
		return false
	}
	size, timeDelta, offsetDelta := decodeShort(it.payload, &it.Record)
	if size == 0 || size != len(it.payload) || offsetDelta != 0 || Reserved(it.Key) {
		return false
	}
	it.Offset, it.Time, it.Raw, it.left = it.batch.BaseOffset(), it.batch.BaseTime()+timeDelta, it.payload, 0
	return true
}

// Err is what stopped Next, if not the end of the batch.
func (it *Records) Err() error { return it.err }

// PayloadSize is the size of the batch's records, after decompression.
func (it *Records) PayloadSize() int { return len(it.payload) }
