package settings

import (
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// BatchLimit is the size of the largest batch that a table stores, and the setting that decides it.
type BatchLimit struct {
	Bytes int64
	// Name is the setting's Kafka name, and Field is its name in store.Config.
	Name, Field string
}

// BatchLimit returns the lower of the two settings that bound a batch. s must have its defaults.
func (s *Settings) BatchLimit() BatchLimit {
	if s.SegmentBytes < s.MaxBatchBytes {
		return BatchLimit{s.SegmentBytes, "segment.bytes", "SegmentBytes"}
	}
	return BatchLimit{s.MaxBatchBytes, "max.message.bytes", "MaxBatchBytes"}
}

// Check returns ErrTooLarge if a batch of size bytes is over the limit.
func (l BatchLimit) Check(size int64) error {
	if size <= l.Bytes {
		return nil
	}
	return fmt.Errorf("%w: a batch of %d bytes is over %s (%s), which is %d; split it, or raise the limit",
		errs.ErrTooLarge, size, l.Name, l.Field, l.Bytes)
}
