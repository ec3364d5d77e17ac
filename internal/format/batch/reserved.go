package batch

import "bytes"

// ReservedPrefix starts the record keys and the header keys that belong to foldlog itself.
const ReservedPrefix = "\x00foldlog/"

// CursorPrefix starts the key of a cursor's record; the cursor's name follows.
const CursorPrefix = ReservedPrefix + "cursor/"

// EraseHeaders are the headers of a tombstone that takes its key's past with it.
var EraseHeaders = Headers(nil).Add(ReservedPrefix+"erase", nil)

// ExpiredHeaders are those of the tombstone that follows a value's deadline.
var ExpiredHeaders = Headers(nil).Add(expiredHeader, nil)

const expiredHeader = ReservedPrefix + "expired"

// Reserved reports whether a key belongs to foldlog itself.
func Reserved[K string | []byte](key K) bool {
	return len(key) >= len(ReservedPrefix) && key[0] == 0 && string(key[:len(ReservedPrefix)]) == ReservedPrefix
}

// reservedMark is in every reserved key and header. It lacks the prefix's zero byte, at which a
// search would stop several times in each record.
var reservedMark = []byte(ReservedPrefix[1:])

// MayHaveReserved is false only if no record of b has a reserved key or header. It steps over the
// values of short records, and searches whatever follows the first record of another kind.
func (b Batch) MayHaveReserved() bool {
	if b.Codec() != None {
		return true
	}
	var r Record
	for rest := b[HeaderSize:]; ; {
		size, _, _ := decodeShort(rest, &r)
		if size == 0 {
			return bytes.Contains(rest, reservedMark)
		}
		if Reserved(r.Key) {
			return true
		}
		rest = rest[size:]
	}
}

// Erases reports whether r is an erasure.
func (r *Record) Erases() bool {
	return r.Value == nil && r.Key != nil && string(r.Headers) == string(EraseHeaders)
}

// expiresHeader holds the time from which a value is no longer shown: milliseconds since 1970, in eight bytes.
const expiresHeader = ReservedPrefix + "expires"

// WithDeadline appends the header that makes a value expire at a time in milliseconds.
func (h Headers) WithDeadline(ms int64) Headers {
	return h.Add(expiresHeader, be.AppendUint64(nil, uint64(ms)))
}

// Deadline returns when r's value expires, if it does.
func (r *Record) Deadline() (ms int64, expires bool) {
	if len(r.Headers) == 0 || r.Value == nil || r.Key == nil {
		return 0, false
	}
	return r.Headers.deadline()
}

func (h Headers) deadline() (ms int64, expires bool) {
	for key, value := range h.All() {
		if IsDeadline(key, value) {
			return int64(be.Uint64(value)), true
		}
	}
	return 0, false
}

// Expires reports whether r is the tombstone of a value that has expired.
func (r *Record) Expires() bool {
	return r.Value == nil && r.Key != nil && string(r.Headers) == string(ExpiredHeaders)
}

// IsDeadline reports whether a header is the one that WithDeadline adds.
func IsDeadline(key, value []byte) bool { return string(key) == expiresHeader && len(value) == 8 }

// HasDeadline reports whether any of the batch's values expires. It decodes them all.
func (b Batch) HasDeadline() bool {
	var it Records
	for it.Reset(b); it.Next(); {
		if _, expires := it.Deadline(); expires {
			return true
		}
	}
	return false
}
