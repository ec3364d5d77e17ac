package store

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Table is one log of keyed records, and the state that they make.
type Table table.Table

func (t *Table) engine() *table.Table { return (*table.Table)(t) }

func (t *Table) states() *state.Machine { return t.engine().States() }

// Compact does now what the background would do in time: roll, retention, cleaning, saving the index.
// It heeds MinCompactionLag and TombstoneRetention, and not MinDirtyRatio. When it returns, the
// space is free, but for what open iterators and views still hold.
func (t *Table) Compact(ctx context.Context) error { return t.engine().Compact(ctx) }

// TrimBefore removes every record below offset, as Kafka's DeleteRecords does. Keys whose last
// record goes leave the state. An offset beyond the end is ErrInvalid.
func (t *Table) TrimBefore(ctx context.Context, offset int64) error {
	return t.engine().TrimBefore(ctx, offset)
}

// Sync makes every write so far survive a power cut. Only a table with FlushRecords or
// FlushInterval needs it.
func (t *Table) Sync() error { return t.engine().Sync() }

// Config returns the settings as they were last given, with zero wherever that meant the default.
func (t *Table) Config() Config {
	_ = t.states().Refresh() // If a follower cannot look, the last settings seen are the answer.
	given, _ := t.engine().Settings()
	return Config(*given)
}

// Configure durably replaces the settings, KeepHistory included.
func (t *Table) Configure(cfg Config) error { return t.engine().Configure(settings.Settings(cfg)) }

// Stats describe a table at one instant.
type Stats struct {
	Keys        int64 // that have a value
	StartOffset int64
	EndOffset   int64 // the next offset to be written
	Segments    int
	Bytes       int64   // of record batches
	Records     int64   // in those batches, overwritten values and tombstones included
	DirtyRatio  float64 // the dirty share of the closed segments that compaction may take; 0 where history is kept

	Subscribers   int   // loops over Subscribe that are running in this process
	SubscriberLag int64 // how many offsets the slowest subscriber is behind
	ReplicaLag    int64 // how many offsets a table on a Kafka cluster is behind its topic

	// Err is why the table refuses writes, why its background work is failing, or what holds its
	// retention or MaxCompactionLag back, if anything.
	Err error
}

// Stats describes the table. If that fails, Err says why.
func (t *Table) Stats() Stats {
	engine := t.engine()
	_ = t.states().Refresh() // The status reports a failure.
	s, err := t.states().PinLast()
	if err != nil {
		return Stats{Err: err}
	}
	defer s.Release()
	stats := Stats{StartOffset: s.Start(), EndOffset: s.End, Segments: len(s.Set.Segments)}
	for _, seg := range s.Set.Summaries() {
		stats.Bytes += seg.Size
		stats.Records += seg.Records
	}
	assessment, _ := engine.Assess()
	stats.DirtyRatio = assessment.Ratio
	stats.Subscribers, stats.SubscriberLag = engine.Subscribers().Count(s.End)
	stats.Keys, err = t.states().CountKeys(s)
	status := engine.Status()
	stats.ReplicaLag, stats.Err = status.Lag, errors.Join(status.Err, err)
	return stats
}
