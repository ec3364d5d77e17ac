// Package settings holds a table's settings: their defaults, their limits and their Kafka names.
package settings

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Settings has the fields of store.Config, which documents them, so that each converts to the other.
type Settings struct {
	KeepHistory bool `msgpack:"keep_history,omitempty"`

	RetentionTime  time.Duration `msgpack:"retention_time,omitempty"`
	RetentionBytes int64         `msgpack:"retention_bytes,omitempty"`

	SegmentBytes  int64         `msgpack:"segment_bytes,omitempty"`
	SegmentAge    time.Duration `msgpack:"segment_age,omitempty"`
	SegmentJitter time.Duration `msgpack:"segment_jitter,omitempty"`
	IndexBytes    int64         `msgpack:"index_bytes,omitempty"`
	IndexInterval int64         `msgpack:"index_interval,omitempty"`

	FlushRecords  int64         `msgpack:"flush_records,omitempty"`
	FlushInterval time.Duration `msgpack:"flush_interval,omitempty"`

	MinDirtyRatio      float64       `msgpack:"min_dirty_ratio,omitempty"`
	MinCompactionLag   time.Duration `msgpack:"min_compaction_lag,omitempty"`
	MaxCompactionLag   time.Duration `msgpack:"max_compaction_lag,omitempty"`
	TombstoneRetention time.Duration `msgpack:"tombstone_retention,omitempty"`

	Compression   string `msgpack:"compression,omitempty"`
	MaxBatchBytes int64  `msgpack:"max_batch_bytes,omitempty"`
}

const (
	minSegmentBytes = 1 << 10
	minIndexBytes   = 4 // Kafka's least; up to 23 bytes, every batch gets a segment of its own
)

// WithDefaults replaces each zero that stands for a default.
func (s Settings) WithDefaults() Settings {
	s.SegmentBytes = cmp.Or(s.SegmentBytes, 64<<20)
	s.SegmentAge = cmp.Or(s.SegmentAge, 7*24*time.Hour)
	s.IndexBytes = cmp.Or(s.IndexBytes, 10<<20)
	s.IndexInterval = cmp.Or(s.IndexInterval, 4<<10)
	s.MinDirtyRatio = cmp.Or(s.MinDirtyRatio, 0.5)
	s.TombstoneRetention = cmp.Or(s.TombstoneRetention, 24*time.Hour)
	s.Compression = cmp.Or(s.Compression, batch.None.String())
	s.MaxBatchBytes = cmp.Or(s.MaxBatchBytes, 16<<20)
	return s
}

// SyncsEveryWrite reports whether no write returns before it is synced.
func (s *Settings) SyncsEveryWrite() bool {
	if s.FlushInterval == 0 {
		return s.FlushRecords <= 1
	}
	return s.FlushRecords == 1 || s.FlushInterval < time.Millisecond
}

// Codec is the compression of new batches.
func (s *Settings) Codec() batch.Codec {
	codec, _ := batch.CodecNamed(s.Compression)
	return codec
}

// Validate returns ErrInvalid, naming the setting, if one is out of range.
func (s Settings) Validate() error {
	s = s.WithDefaults()
	for _, p := range properties {
		if err := p.check(&s); err != nil {
			return fmt.Errorf("%w: %s (%s) %w", errs.ErrInvalid, p.name, p.field, err)
		}
	}
	if s.MaxCompactionLag > 0 && s.MaxCompactionLag < s.MinCompactionLag {
		return fmt.Errorf("%w: max.compaction.lag.ms (%v) is below min.compaction.lag.ms (%v); raise it",
			errs.ErrInvalid, s.MaxCompactionLag, s.MinCompactionLag)
	}
	return nil
}

// Older reports whether more than limit has passed from then to now, both in milliseconds. It
// cannot overflow, whatever times the records carry.
func Older(then, now int64, limit time.Duration) bool {
	if limit == math.MaxInt64 || then >= now {
		return false
	}
	return uint64(now-then) > uint64(max(limit.Milliseconds(), 0))
}

// Apart is Older for a time that our own clock gave. One that lies that far in the future counts too:
// the clock has been set back since, so its true age is unknown, and a deadline must not wait for it.
func Apart(then, now int64, limit time.Duration) bool {
	return Older(then, now, limit) || Older(now, then, limit)
}
