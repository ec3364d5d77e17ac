package batch

import (
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// This file says what may be written, whether it comes from the Go API, the command line or a Kafka client.

const (
	// MaxKeyBytes bounds a new record's key.
	MaxKeyBytes = 65_535
	// MaxLead is how far in the future a new record's time may lie. One further ahead would block retention.
	MaxLead = time.Hour
	// timeRange keeps the difference between any two records' times within 64 bits of milliseconds.
	timeRange = 1 << 60
)

// Refusal is why a record may not be written. It is ErrInvalid, and for a long key ErrTooLarge too.
type Refusal struct {
	Cause, Remedy string
	tooLarge      bool
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%v: %s; %s", errs.ErrInvalid, r.Cause, r.Remedy)
}

// Is makes errors.Is find the sentinels.
func (r *Refusal) Is(target error) bool {
	return target == errs.ErrInvalid || target == errs.ErrTooLarge && r.tooLarge
}

// CheckKey returns a Refusal unless foldlog's own callers may write key.
func CheckKey[K string | []byte](key K) error {
	if len(key) == 0 {
		return &Refusal{Cause: "the key is empty", Remedy: fmt.Sprintf("use 1 to %d bytes", MaxKeyBytes)}
	}
	return CheckClientKey(key)
}

// CheckClientKey is CheckKey for Kafka's clients, who may also write an empty key, or none.
func CheckClientKey[K string | []byte](key K) error {
	switch {
	case len(key) > MaxKeyBytes:
		return &Refusal{fmt.Sprintf("the key has %d bytes, over the limit of %d", len(key), MaxKeyBytes), "use a shorter one", true}
	case Reserved(key):
		return &Refusal{Cause: fmt.Sprintf("keys that start with %q are reserved", ReservedPrefix), Remedy: "use another"}
	}
	return nil
}

// CheckHeaderKey returns a Refusal unless a user may write a header with this key.
func CheckHeaderKey[K string | []byte](key K) error {
	if Reserved(key) {
		return &Refusal{Cause: fmt.Sprintf("headers that start with %q are reserved", ReservedPrefix), Remedy: "use another"}
	}
	return nil
}

// CheckTime returns a Refusal unless a record that is written now may have a time. Both are in milliseconds.
func CheckTime(ms, now int64) error {
	if ms > -timeRange && ms <= now+MaxLead.Milliseconds() {
		return nil
	}
	if ms <= -timeRange {
		return &Refusal{Cause: "the time is too far in the past to store", Remedy: "check its unit"}
	}
	return &Refusal{
		Cause:  fmt.Sprintf("the time %s is more than an hour in the future", time.UnixMilli(ms).UTC().Format("2006-01-02T15:04:05.000Z")),
		Remedy: "it would block retention, so check it and the clock",
	}
}

// Millis is t.UnixMilli, held within the range of records' times so that it cannot overflow.
func Millis(t time.Time) int64 {
	switch {
	case t.Before(time.UnixMilli(-timeRange)):
		return -timeRange
	case t.After(time.UnixMilli(timeRange)):
		return timeRange
	}
	return t.UnixMilli()
}
