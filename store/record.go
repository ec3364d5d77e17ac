package store

import (
	"bytes"
	"time"
	"unsafe"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// Absent is the offset of a key that does not exist.
const Absent int64 = -1

// Record is one write to one key.
type Record struct {
	Offset  int64
	Time    time.Time // in milliseconds, and read back in UTC
	Key     string    // any bytes, 1 to 65,535 of them; the prefix "\x00foldlog/" is reserved
	Value   []byte
	Headers []Header
	Deleted bool // a tombstone
	NoKey   bool // Kafka's null key, which makes no state. Only its clients write that, or an empty key
}

// Header is a name and a value beside a record's own. A nil Value is Kafka's null, and stays apart
// from an empty one. Keys may repeat, and the same prefix is reserved as for records.
type Header struct {
	Key   string
	Value []byte
}

// load makes r a copy of raw. The key and a short value share one allocation, which is cut from
// slab, unless that is nil.
func (r *Record) load(raw *batch.Record, slab *[]byte) {
	const (
		shortValue = 256  // beyond this, keeping a key must not keep its value alive
		slabBytes  = 1024 // the most that keeping one short record keeps alive
	)
	size := len(raw.Key) + len(raw.Value)
	if len(raw.Value) > shortValue || raw.Value == nil {
		r.loadKeyed(raw, string(raw.Key), clone(raw.Value))
		return
	}
	var both []byte
	if slab == nil {
		both = make([]byte, size)
	} else {
		if len(*slab) <= size {
			*slab = make([]byte, max(size, slabBytes))
		}
		both, *slab = (*slab)[:size:size], (*slab)[size:]
	}
	n := copy(both, raw.Key)
	copy(both[n:], raw.Value)
	// The caller gets no slice that reaches the key's bytes, so the string never changes.
	r.loadKeyed(raw, unsafe.String(unsafe.SliceData(both), n), both[n:])
}

func (r *Record) loadKeyed(raw *batch.Record, key string, value []byte) {
	r.Offset, r.Time, r.Key, r.Value = raw.Offset, time.UnixMilli(raw.Time).UTC(), key, value
	r.Deleted, r.NoKey, r.Headers = raw.Value == nil, raw.Key == nil, nil
	if raw.Headers != nil && !raw.Erases() {
		r.Headers = loadHeaders(raw.Headers)
	}
}

func loadHeaders(raw batch.Headers) (headers []Header) {
	for key, value := range raw.All() {
		headers = append(headers, Header{string(key), bytes.Clone(value)})
	}
	return headers
}

// clone is bytes.Clone in the form that the compiler turns into one allocation with no clearing.
func clone(b []byte) []byte {
	if b == nil {
		return nil
	}
	c := make([]byte, len(b))
	copy(c, b)
	return c
}
