package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// The broker's cleaner leaves only a hole in the offsets, whether it removed an overwritten value
// or a tombstone. This file decides what a hole can have been.

// maxRepeats is how often a load may be repeated before waiting for it counts as no progress.
const maxRepeats = 3

// A load is the filling of an empty replica. A slow one may read a value, and reach its tombstone only
// after the cleaner has taken that. Such a load is suspect, and is repeated until two agree.
type load struct {
	ours    bool  // It began in this process, so missing counts every hole.
	goal    int64 // It is the partition's end when the load began, or -1.
	missing int64 // It counts the offsets that were holes.
	suspect bool  // It took long enough for a tombstone to go after its value was read.

	before  int64 // It is missing, as of the load that this one repeats.
	repeats int
}

// checkHoles records what a chunk's holes take from readers, before its records are stored. If one
// may have been the delete of a key that the replica has, it rebuilds instead and returns false.
func (f *fetcher) checkHoles(ctx context.Context, c *chunk) (trusted bool, err error) {
	if !f.load.ours {
		if err := f.config.refresh(ctx); err != nil { // delete.retention.ms may have been lowered.
			return false, err
		}
	}
	meta, err := f.feed.Meta()
	if err != nil {
		return false, err
	}
	if mayHaveMissedDelete(f.caughtUpAt, time.Now().UnixMilli(), meta.Settings) {
		if !f.load.ours {
			return false, f.rebuild(ctx, "the broker's cleaner may have removed a delete while it was away")
		}
		f.load.suspect = true
	}
	f.load.missing += c.missing
	if meta.Replica.Fill == logmeta.Complete {
		f.progress.markIncomplete()
	}
	// Whatever replaced the missing records was decided before the cleaner came.
	return true, f.feed.NoteHoles(c.holeEnd, c.stable)
}

// mayHaveMissedDelete allows half of a tombstone's life, and leaves the rest for clocks that differ
// and for the time that a cleaning takes.
func mayHaveMissedDelete(caughtUpAt, now int64, s settings.Settings) bool {
	return now < caughtUpAt || now-caughtUpAt >= s.WithDefaults().TombstoneRetention.Milliseconds()/2
}

// rebuild empties the replica, to load it again from the partition's start.
func (f *fetcher) rebuild(ctx context.Context, why string) error {
	f.mustRebuild = true
	start, err := f.leader.start(ctx)
	if err != nil {
		return err
	}
	if f.feed.End() > 0 {
		f.feed.Logger().Warn("rebuilding the replica", "reason", why)
	}
	f.beginLoad()
	hasReaders := f.progress.markIncomplete()
	err = f.feed.Reset(ctx, start, lineageID(f.leader.topicID, f.key, noEpoch), f.caughtUpAt, hasReaders)
	f.mustRebuild, f.idle = err != nil, false
	return err
}

func (f *fetcher) beginLoad() {
	f.load = load{ours: true, goal: -1, before: f.load.missing, repeats: f.load.repeats}
	f.caughtUpAt = time.Now().UnixMilli()
}

// tryComplete reports whether, with a chunk stored, the replica is a state that the topic really had.
func (f *fetcher) tryComplete(ctx context.Context, c *chunk, meta *logmeta.Meta) (complete bool, err error) {
	if f.load.goal < 0 {
		f.load.goal = c.stable
	}
	complete = meta.Replica.Fill == logmeta.Complete
	if !complete && c.to.offset < max(meta.Cleaning.ExactFrom(), f.load.goal) {
		return false, nil
	}
	// Holes only grow, so two loads with as many read the same records, and none went in between.
	if f.load.suspect && (f.load.repeats == 0 || f.load.missing != f.load.before) {
		f.load.repeats++
		if f.load.repeats > maxRepeats {
			return false, f.rebuildAndFail(ctx)
		}
		return false, f.rebuild(ctx, "loading it took more than half of delete.retention.ms")
	}
	f.load = load{}
	if c.to.offset >= c.stable {
		f.caughtUpAt = c.askedAt.UnixMilli()
	}
	err = f.feed.MarkComplete(f.caughtUpAt)
	return err == nil, err
}

func (f *fetcher) rebuildAndFail(ctx context.Context) error {
	if err := f.rebuild(ctx, "the topic keeps changing under it"); err != nil {
		return err
	}
	return fmt.Errorf("%w: topic %s loses its tombstones faster than a replica can load it; raise its delete.retention.ms",
		errs.ErrInvalid, f.key.Name)
}
