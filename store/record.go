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
	// Expires is when the value ends, in milliseconds; zero is never. From then on no read of the present shows
	// the key, and the table's writer deletes it within a second. A later write replaces the deadline.
	Expires time.Time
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
	const shortValue = 256 // Beyond this, keeping a key must not keep its value alive.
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
	r.Deleted, r.NoKey, r.Headers, r.Expires = raw.Value == nil, raw.Key == nil, nil, time.Time{}
	if raw.Headers != nil && !raw.Erases() && !raw.Expires() {
		r.loadHeaders(raw)
	}
}

// borrow is load for a record whose value stays where it is. Only the key is copied, into slab.
func (r *Record) borrow(raw *batch.Record, value []byte, slab *[]byte) {
	r.loadKeyed(raw, keep(raw.Key, slab), value)
}

// slabBytes is the most that keeping one short key or record keeps alive.
const slabBytes = 1024

// keep returns a copy of key that is cut from slab.
func keep(key []byte, slab *[]byte) string {
	if len(*slab) <= len(key) {
		*slab = make([]byte, max(len(key), slabBytes))
	}
	kept := unsafe.String(unsafe.SliceData(*slab), copy(*slab, key))
	*slab = (*slab)[len(key):]
	return kept
}

func (r *Record) loadHeaders(raw *batch.Record) {
	deadline, expires := raw.Deadline()
	if expires {
		r.Expires = time.UnixMilli(deadline).UTC()
	}
	for key, value := range raw.Headers.All() {
		if !expires || !batch.IsDeadline(key, value) {
			r.Headers = append(r.Headers, Header{string(key), bytes.Clone(value)})
		}
	}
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
