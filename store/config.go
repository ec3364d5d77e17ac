package store

import (
	"time"

	"github.com/foldlog/foldlog/internal/format/settings"
)

// Config is a table's settings, each shown with its Kafka name and its default. The zero value is a
// compacted table that syncs every write and has no retention.
type Config struct {
	KeepHistory bool // never compact: an event stream

	RetentionTime  time.Duration // retention.ms; 0: none
	RetentionBytes int64         // retention.bytes; 0: none

	SegmentBytes  int64         // segment.bytes; 64 MiB, from 1 KiB to 2 GiB - 1
	SegmentAge    time.Duration // segment.ms; 7 days
	SegmentJitter time.Duration // segment.jitter.ms; 0
	IndexBytes    int64         // segment.index.bytes; 10 MiB
	IndexInterval int64         // index.interval.bytes; 4 KiB

	// With either set, a write returns once the OS has it: it survives the process, not a power cut.
	// The write that reaches FlushRecords syncs before it returns, so 1 is the same as the default.
	FlushRecords  int64         // flush.messages
	FlushInterval time.Duration // flush.ms

	MinDirtyRatio      float64       // min.cleanable.dirty.ratio; 0.5
	MinCompactionLag   time.Duration // min.compaction.lag.ms; 0
	MaxCompactionLag   time.Duration // max.compaction.lag.ms; 0: none
	TombstoneRetention time.Duration // delete.retention.ms; 24 h

	Compression   string // compression.type: "" or "none", "gzip", "snappy", "lz4", "zstd"
	MaxBatchBytes int64  // max.message.bytes; 16 MiB
}

// Set changes one setting by its Kafka name. It takes Kafka's values (604800000, -1) and people's
// (7d, 1GiB). Kafka's 0 never becomes "default" or "none": it is stored as the smallest value that
// has the same effect. After an error, which is ErrInvalid, c is unchanged.
//
// cleanup.policy=delete sets KeepHistory. Both compact and compact,delete clear it, and compact
// also clears the two retentions, so set it after them to get what Kafka would do.
func (c *Config) Set(name, value string) error { return (*settings.Settings)(c).Set(name, value) }

// Properties is the inverse of Set: every setting by its Kafka name, with defaults filled in.
func (c Config) Properties() map[string]string { return settings.Settings(c).Properties() }
