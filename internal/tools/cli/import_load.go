package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/dustin/go-humanize"

	"github.com/foldlog/foldlog/internal/tools/input"
	"github.com/foldlog/foldlog/store"
)

const (
	// importBatchBytes shares a sync among many rows, and is below a Kafka broker's default limit.
	importBatchBytes = 900 << 10
)

// A loader writes records in batches. It flushes all partitions together, so that whatever stops
// it, the rows written are a known number from the top of the file.
type loader struct {
	topic   *topic
	batches []store.Batch // one for each partition
	room    int64
	pending int64 // bytes in batches
	written int64 // rows
}

// collectSooner holds the heap near what is live, until the function that it returns is called. That
// is mostly the index of the newest keys, which has few pointers and so costs little to collect.
func collectSooner() (restore func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	previous := debug.SetGCPercent(20)
	return func() { debug.SetGCPercent(previous) }
}

func load(ctx context.Context, t *topic, plan *input.Plan, limits *limits, bar *progress) error {
	l := &loader{topic: t, batches: make([]store.Batch, len(t.parts)), room: min(limits.room(), importBatchBytes)}
	err := plan.Each(ctx, func(r store.Record) error {
		bar.set(l.written)
		return l.add(ctx, r)
	})
	if err == nil {
		err = l.flush(ctx)
	}
	if err == nil || l.written == 0 {
		return err
	}
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = errors.New("interrupted")
	}
	return fmt.Errorf("the import stopped with the first %s of %s written: %w", humanize.Comma(l.written), count(plan.Rows, "row"), err)
}

func (l *loader) add(ctx context.Context, r store.Record) error {
	size := recordBytes(r)
	if l.pending+size > l.room {
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	l.batches[l.topic.place(r.Key)].Add(r)
	l.pending += size
	return nil
}

func (l *loader) flush(ctx context.Context) error {
	var rows int64
	for i := range l.batches {
		b := &l.batches[i]
		if b.Len() == 0 {
			continue
		}
		if _, err := l.topic.parts[i].Write(ctx, b); err != nil {
			if rows > 0 {
				return fmt.Errorf("%w (%s from further down went to other partitions)", err, count(rows, "row"))
			}
			return err
		}
		rows += int64(b.Len())
		b.Reset()
	}
	l.written, l.pending = l.written+rows, 0
	return nil
}
