// Package compactor compacts the logs of package log by Kafka's rules: each key keeps its last
// record, at its offset, and a tombstone stays for delete.retention.ms after the cleaning that
// first saw it. Keys are compared whole, never by hash alone, and a crash at any moment leaves each
// segment either as it was or cleaned.
package compactor

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/standalone"
	"github.com/foldlog/foldlog/log"
)

// Options limit one cleaning. The zero value is the defaults.
type Options struct {
	// Memory bounds the offset map; 128 MiB, taken as needed. More keys than fit take more rounds.
	Memory int64
	// Rate bounds the bytes read plus written in a second; 0 is no limit.
	Rate int64
}

// Dirtiest returns the log that most needs cleaning, or nil if none has passed its
// min.cleanable.dirty.ratio, its max.compaction.lag.ms or a tombstone's horizon.
func Dirtiest(logs ...*log.Log) (dirtiest *log.Log) {
	var worst cleaner.Assessment
	for _, l := range logs {
		v, err := (*standalone.Log)(l).Partition().Pin()
		if err != nil {
			continue // It is closed.
		}
		if a := assess(v); a.Compact && (dirtiest == nil || a.MoreUrgent(worst)) {
			dirtiest, worst = l, a
		}
		v.Release()
	}
	return dirtiest
}

func assess(v partition.Extent) cleaner.Assessment {
	return cleaner.Assess(v.Meta, v.End, time.Now().UnixMilli())
}

// Clean compacts the log's closed segments, up to the first within min.compaction.lag.ms, while
// appends and reads go on. It does nothing to a log whose cleanup.policy is delete. If ctx ends,
// what has been cleaned stays so.
func Clean(ctx context.Context, l *log.Log, opts Options) error {
	if opts.Memory < 0 || opts.Rate < 0 {
		return fmt.Errorf("%w: a limit in %+v is negative; leave it zero for the default", log.ErrInvalid, opts)
	}
	c := cleaner.New(vfs.System().Clock, cmp.Or(opts.Memory, cleaner.DefaultMemory), 1, opts.Rate)
	return (*standalone.Log)(l).Upkeep(func(p *partition.Log, v partition.Extent) error {
		end := assess(v).End
		if end <= v.Start() {
			return nil
		}
		_, err := c.Run(ctx, cleaner.Job{Log: p, End: end})
		return err
	})
}
