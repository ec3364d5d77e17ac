package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/partition"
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
	meta, err := f.meta()
	if err != nil {
		return false, err
	}
	if mayHaveMissedDelete(f.levelAt, time.Now().UnixMilli(), meta.Settings) {
		if !f.load.ours {
			return false, f.rebuild(ctx, "the broker's cleaner may have removed a delete while it was away")
		}
		f.load.doubted = true
	}
	f.load.missing += c.missing
	if meta.Replica.Fill == partition.Whole {
		f.table.Withhold()
		f.unsettle()
	}
	return true, f.table.Log().Commit(func(m *partition.Meta) {
		// Whatever replaced the missing records was decided before the cleaner came.
		m.Cleaning.ShadowEnd = max(m.Cleaning.ShadowEnd, c.stable)
		if m.Replica.Fill != partition.Loading {
			m.Replica.Fill = partition.Patchy
			return
		}
		// KeptEnd stops the replica's own cleaner from removing a tombstone below it unnoticed.
		m.Cleaning.RemovedEnd = max(m.Cleaning.RemovedEnd, c.holeEnd)
		m.Cleaning.KeptEnd = m.Cleaning.RemovedEnd
	})
}

// mayHaveMissedDelete allows half of a tombstone's life, and leaves the rest for clocks that differ
// and for the time that a cleaning takes.
func mayHaveMissedDelete(levelAt, now int64, s settings.Settings) bool {
	return now < levelAt || now-levelAt >= s.WithDefaults().TombstoneRetention.Milliseconds()/2
}

// rebuild empties the replica, to load it again from the partition's start.
func (f *follower) rebuild(ctx context.Context, why string) error {
	f.condemned = true
	start, err := f.link.start(ctx)
	if err != nil {
		return err
	}
	if f.table.Log().End() > 0 {
		f.logger.Warn("rebuilding the replica", "reason", why)
	}
	f.beginLoad()
	err = f.table.Rebuild(ctx, start, f.unsettle(), func(m *partition.Meta) {
		m.Lineage = partition.Lineage{{ID: lineageID(f.link.topicID, f.link.key, noEpoch)}}
		m.Replica.Fill, m.Replica.LevelAt = partition.Loading, f.levelAt
	})
	f.condemned, f.idle = err != nil, false
	return err
}

func (f *follower) beginLoad() {
	f.load = load{ours: true, goal: -1, before: f.load.missing, repeats: f.load.repeats}
	f.levelAt = time.Now().UnixMilli()
}

// settle reports whether, with a chunk stored, the replica is a state that the topic really had.
func (f *follower) settle(ctx context.Context, c *chunk, meta *partition.Meta) (whole bool, err error) {
	if f.load.goal < 0 {
		f.load.goal = c.stable
	}
	whole = meta.Replica.Fill == partition.Whole
	if !whole && c.to.offset < max(meta.Cleaning.ShadowEnd, f.load.goal) {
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
		f.levelAt = c.askedAt.UnixMilli()
	}
	stale := max(meta.Settings.WithDefaults().TombstoneRetention/8, time.Second)
	if !whole || settings.Older(meta.Replica.LevelAt, f.levelAt, stale) || f.levelAt < meta.Replica.LevelAt {
		if err := f.commitLevel(!whole); err != nil {
			return false, err
		}
	}
	return true, f.table.Reveal()
}

func (f *follower) rebuildInVain(ctx context.Context) error {
	if err := f.rebuild(ctx, "the topic keeps changing under it"); err != nil {
		return err
	}
	return fmt.Errorf("%w: topic %s loses its tombstones faster than a replica can load it; raise its delete.retention.ms",
		errs.ErrInvalid, f.link.key.Name)
}

// commitLevel marks the replica as whole. It syncs first, as that is true only of all its records.
func (f *follower) commitLevel(hadHoles bool) error {
	log := f.table.Log()
	if err := log.Sync(); err != nil {
		return err
	}
	v, err := log.Pin()
	if err != nil {
		return err
	}
	defer v.Release()
	defer f.table.Republish()
	return log.Commit(func(m *partition.Meta) {
		m.Replica.Fill, m.Replica.LevelAt = partition.Whole, f.levelAt
		for _, seg := range v.Summaries() {
			if hadHoles && seg.Size > 0 && seg.Base < m.Cleaning.ShadowEnd {
				m.Cleaning.ShadowTime = max(m.Cleaning.ShadowTime, seg.MaxTime)
			}
		}
	})
}
