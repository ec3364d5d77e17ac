package fold

import (
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/store"
)

// This file is all that the package needs beyond the public API of store.

// An extent says which records a log had at one moment.
type extent struct {
	start      int64 // from here on, no record was lost to retention or compaction
	trimmed    bool  // retention or a trim has taken records
	end        int64
	removedEnd int64 // one above the highest tombstone that has expired
	lineage    logmeta.Lineage
}

func extentOf(t *store.Table) (extent, error) {
	state, err := (*table.Table)(t).States().Pin()
	if err != nil {
		return extent{}, err
	}
	defer state.Release()
	meta := state.Set.Meta
	return extent{
		start: max(meta.Start, meta.Cleaning.ExactFrom()), trimmed: meta.Start > 0, end: state.End,
		removedEnd: meta.Cleaning.DeleteFloor(), lineage: meta.Lineage,
	}, nil
}

// mayWrite is false where a write would fail, or take a partition from its writer.
func mayWrite(t *store.Table) bool {
	return (*table.Table)(t).MayWrite()
}

// expectUnwritten makes b conflict if key may have a record at or after offset end.
func expectUnwritten(b *store.Batch, key string, end int64) {
	b.Expect(key, commit.UnwrittenSince(end))
}

// isRemote reports whether t is a replica of a Kafka topic.
func isRemote(t *store.Table) bool {
	return (*table.Table)(t).Status().Replica
}

// logger returns the store's Logger, which names t.
func logger(t *store.Table) hclog.Logger {
	return (*table.Table)(t).Logger()
}

// maxPlainBytes is the most that a table which compresses takes in one write, before compression.
const maxPlainBytes = batch.MaxPlainBytes

// batchLimit returns the bytes that t takes in one write.
func batchLimit(t *store.Table) int64 {
	_, full := (*table.Table)(t).Settings()
	return full.BatchLimit().Bytes
}

// now reads t's clock, so that a simulated run can be replayed.
func now(t *store.Table) time.Time {
	return (*table.Table)(t).Env().Clock.Now()
}
