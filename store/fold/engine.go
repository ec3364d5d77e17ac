package fold

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/store"
)

// This file and package cursor are what the package needs beyond the public API of store.

func engineOf(t *store.Table) *table.Table { return (*table.Table)(t) }

// An extent says which records a log had at one moment.
type extent struct {
	start      int64 // from here on, no record was lost to retention or compaction
	trimmedEnd int64 // retention or a trim has taken the records below it
	end        int64
	removedEnd int64 // one above the highest tombstone that has expired
	lineage    logmeta.Lineage
}

func extentOf(t *store.Table) (extent, error) {
	state, err := engineOf(t).States().Pin()
	if err != nil {
		return extent{}, err
	}
	defer state.Release()
	meta := state.Set.Meta
	return extent{
		start: max(meta.Start, meta.Cleaning.ExactFrom()), trimmedEnd: meta.Start, end: state.End,
		removedEnd: meta.Cleaning.DeleteFloor(), lineage: meta.Lineage,
	}, nil
}

// mayWrite is false where a write would fail, or take a partition from its writer.
func mayWrite(t *store.Table) bool {
	return engineOf(t).MayWrite()
}

// expectUnwritten makes b conflict if key may have a record at or after offset end.
func expectUnwritten(b *store.Batch, key string, end int64) {
	b.Expect(key, commit.UnwrittenSince(end))
}

// isRemote reports whether t is a replica of a Kafka topic.
func isRemote(t *store.Table) bool {
	return engineOf(t).Status().Replica
}

// logger returns the store's Logger, which names t.
func logger(t *store.Table) hclog.Logger {
	return engineOf(t).Logger()
}

// maxPlainBytes is the most that a table which compresses takes in one write, before compression.
const maxPlainBytes = batch.MaxPlainBytes

// batchLimit returns the bytes that t takes in one write.
func batchLimit(t *store.Table) int64 {
	_, full := engineOf(t).Settings()
	return full.BatchLimit().Bytes
}

// now reads t's clock, so that a simulated run can be replayed.
func now(t *store.Table) time.Time {
	return engineOf(t).Env().Clock.Now()
}

// sleep waits by t's clock, or returns ctx's error.
func sleep(ctx context.Context, t *store.Table, d time.Duration) error {
	return engineOf(t).Env().Clock.Sleep(ctx, d)
}

// startOf returns the position of t's oldest record.
func startOf(t *store.Table) (store.Position, error) {
	state, err := engineOf(t).States().Pin()
	if err != nil {
		return store.Position{}, err
	}
	defer state.Release()
	return store.Position(changes.Start(state)), nil
}

// sameLog reports whether a and b are one table, perhaps opened twice, as by a writer and a read-only store.
func sameLog(a, b *store.Table) bool {
	id := func(t *store.Table) uint64 { return engineOf(t).States().Last().Set.Meta.ID }
	return engineOf(a).Name() == engineOf(b).Name() && (id(a) == id(b) || isRemote(a) && isRemote(b))
}
