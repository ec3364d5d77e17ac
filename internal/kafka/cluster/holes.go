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

// maxRepeats is how often a load may be doubted before waiting for it counts as no progress.
const maxRepeats = 3

// A load is the filling of an empty replica.
type load struct {
	ours    bool  // it began in this process, so missing is complete
	goal    int64 // the partition's end when it began, or -1
	missing int64 // offsets that were holes
	doubted bool  // it took long enough for a tombstone to go after its value was read

	before  int64 // missing, in the load that this one repeats
	repeats int
}

// meetHole records what a chunk's holes take from readers, before its records are stored. If one
// may have been the delete of a key that the replica has, it rebuilds instead and returns false.
func (f *follower) meetHole(ctx context.Context, c *chunk) (trusted bool, err error) {
	if !f.load.ours {
		if err := f.refresh(ctx); err != nil { // for the delete.retention.ms of now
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
		f.load.doubted = true
	}
	f.load.missing += c.missing
	if meta.Replica.Fill == logmeta.Complete {
		f.unsettle()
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
func (f *follower) rebuild(ctx context.Context, why string) error {
	f.condemned = true
	start, err := f.link.start(ctx)
	if err != nil {
		return err
	}
	if f.feed.End() > 0 {
		f.logger.Warn("rebuilding the replica", "reason", why)
	}
	f.beginLoad()
	hasReaders := f.unsettle()
	err = f.feed.Reset(ctx, start, lineageID(f.link.topicID, f.link.key, noEpoch), f.caughtUpAt, hasReaders)
	f.condemned, f.idle = err != nil, false
	return err
}

func (f *follower) beginLoad() {
	f.load = load{ours: true, goal: -1, before: f.load.missing, repeats: f.load.repeats}
	f.caughtUpAt = time.Now().UnixMilli()
}

// settle reports whether, with a chunk stored, the replica is a state that the topic really had.
func (f *follower) settle(ctx context.Context, c *chunk, meta *logmeta.Meta) (whole bool, err error) {
	if f.load.goal < 0 {
		f.load.goal = c.stable
	}
	whole = meta.Replica.Fill == logmeta.Complete
	if !whole && c.to.offset < max(meta.Cleaning.ExactFrom(), f.load.goal) {
		return false, nil
	}
	// Holes only grow, so two loads with as many read the same records, and none went in between.
	if f.load.doubted && (f.load.repeats == 0 || f.load.missing != f.load.before) {
		f.load.repeats++
		if f.load.repeats > maxRepeats {
			return false, f.rebuildInVain(ctx)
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

func (f *follower) rebuildInVain(ctx context.Context) error {
	if err := f.rebuild(ctx, "the topic keeps changing under it"); err != nil {
		return err
	}
	return fmt.Errorf("%w: topic %s loses its tombstones faster than a replica can load it; raise its delete.retention.ms",
		errs.ErrInvalid, f.link.key.Name)
}
