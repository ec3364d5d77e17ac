package table

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Feed is all that a Remote may do to its replica. Each change is durable where it has to be, and is
// published by the time the call returns, unless the replica is incomplete: readers then keep the last
// state that the topic really had, until MarkComplete. One goroutine at a time may add records.
type Feed struct {
	w *writer
}

// States is the replica's state machine, which shows what its readers see.
func (f *Feed) States() *state.Machine { return f.w.states }

// Logger is the table's logger.
func (f *Feed) Logger() hclog.Logger { return f.w.opts.Logger }

// Meta returns the log's metadata, which is ahead of the state's while the replica is incomplete.
func (f *Feed) Meta() (*logmeta.Meta, error) {
	log, err := f.w.log.Pin()
	if err != nil {
		return nil, err
	}
	defer log.Release()
	return log.Meta, nil
}

// End is the offset after the last that the log has been given.
func (f *Feed) End() int64 { return f.w.log.End() }

// Err returns why the log refuses changes, or nil.
func (f *Feed) Err() error { return f.w.log.Err() }

// Write is Table.Write.
func (f *Feed) Write(ctx context.Context, w *commit.Write) error { return f.w.write(ctx, w) }

// CursorsBelow returns the cursors that a trim at offset would take, as records to write again now.
func (f *Feed) CursorsBelow(offset int64) ([]batch.Record, error) { return f.w.cursorsBelow(offset) }

// Append adds batches at the offsets that they have, and ends the log at end if that is further.
func (f *Feed) Append(entries []partition.Entry, end int64) error {
	_ = f.w.states.MakeRoom(f.w.states.Life()) // The log says if the table has closed.
	n, err := f.w.log.AppendAt(entries, end)
	if f.w.states.Suspended() {
		return err
	}
	return errors.Join(err, f.w.publish(entries[:n]))
}

// MoveStart moves the replica's start up to an offset that it has reached. Whoever trimmed the topic
// has carried its cursors.
func (f *Feed) MoveStart(start int64) error {
	return f.w.trim(start, func(int64) error { return nil })
}

// NoteClaim says that this process has become the partition's writer, and so must delete what expires.
func (f *Feed) NoteClaim() { f.w.opts.Wake(JobExpire) }

// SetSettings stores the topic's settings.
func (f *Feed) SetSettings(s settings.Settings) error { return f.w.storeSettings(s) }

// SetPartitions stores the topic's number of partitions.
func (f *Feed) SetPartitions(n int) error {
	return f.w.log.UpdateMeta(func(m *logmeta.Meta) { m.Replica.Partitions = n })
}

// AddEpochs extends the lineage by epochs that begin at offset from or later, before any of their records come.
func (f *Feed) AddEpochs(from int64, epochs []logmeta.Epoch) error {
	return f.w.log.UpdateMeta(func(m *logmeta.Meta) {
		// A crash may have left epochs whose records never came.
		for n := len(m.Lineage); n > 1 && m.Lineage[n-1].First >= from; n-- {
			m.Lineage = m.Lineage[:n-1]
		}
		for _, e := range epochs {
			if e.ID > m.Lineage[len(m.Lineage)-1].ID {
				m.Lineage = m.Lineage.Extend(e, m.Start)
			}
		}
	})
}

// NoteHoles comes before records from which the broker's cleaner has removed some, all below holesEnd,
// for the sake of later ones below replacedEnd. The replica is incomplete until it has those.
func (f *Feed) NoteHoles(holesEnd, replacedEnd int64) error {
	meta, err := f.Meta()
	if err != nil {
		return err
	}
	if meta.Replica.Fill == logmeta.Complete {
		f.w.states.SuspendPublishing()
	}
	return f.w.log.UpdateMeta(func(m *logmeta.Meta) {
		m.Cleaning.AssumeOverwritesRemoved(replacedEnd)
		if m.Replica.Fill == logmeta.Loading {
			m.Cleaning.AssumeTombstonesRemoved(holesEnd)
		} else {
			m.Replica.Fill = logmeta.HasHoles // The Remote has made sure that no tombstone is among them.
		}
	})
}

// MarkComplete notes that the replica is a state that its topic had, and shows readers all of it. It
// last had the whole partition at caughtUpAt, in milliseconds. That time only has to be roughly right
// on the disk, so most calls write nothing.
func (f *Feed) MarkComplete(caughtUpAt int64) error {
	log, err := f.w.log.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	stored, stale := log.Meta.Replica, max(log.Settings.TombstoneRetention/8, time.Second)
	if stored.Fill == logmeta.Complete && caughtUpAt >= stored.CaughtUpAt && !settings.Older(stored.CaughtUpAt, caughtUpAt, stale) {
		return f.resume()
	}
	// The mark is true only of all the records.
	if err := f.w.log.Sync(); err != nil {
		return err
	}
	err = f.w.log.UpdateMeta(func(m *logmeta.Meta) {
		end := m.Cleaning.ExactFrom()
		for _, seg := range log.Summaries() {
			if stored.Fill != logmeta.Complete && seg.Size > 0 && seg.Base < end {
				m.Cleaning.NoteOverwritesRemoved(end, seg.MaxTime)
			}
		}
		m.Replica.Fill, m.Replica.CaughtUpAt = logmeta.Complete, caughtUpAt
	})
	if err != nil {
		return err
	}
	return f.resume()
}

// resume shows readers all that the log now has.
func (f *Feed) resume() error {
	if !f.w.states.Suspended() {
		return nil
	}
	defer f.w.opts.Wake(JobExpire)
	return f.w.indexer.Exclude(f.w.states.ResumePublishing) // A save must end in the index that it began from.
}

// Reset empties the replica, to load it anew from start, in a lineage of one epoch. The load began at
// a time in milliseconds. If the table has readers, they keep the present state until MarkComplete.
func (f *Feed) Reset(ctx context.Context, start int64, epoch uint64, began int64, hasReaders bool) error {
	w := f.w
	w.states.SuspendPublishing()
	return w.compaction.exclude(ctx, func() error {
		if err := w.opts.Reserve.Lend(w.log.BeginReset); err != nil {
			return err
		}
		if !hasReaders {
			// Letting go of the old files first allows Windows to remove them.
			if err := f.resume(); err != nil {
				return err
			}
			w.states.SuspendPublishing()
		}
		err := w.indexer.Exclude(func() error { return keyindex.RemoveAll(w.opts.Env.FS, w.states.Last().Set.Dir) })
		if err != nil {
			return err
		}
		err = w.log.FinishReset(start, func(m *logmeta.Meta) {
			m.Lineage = logmeta.Lineage{{ID: epoch}}
			m.Replica.Fill, m.Replica.CaughtUpAt = logmeta.Loading, began
		})
		if err != nil || hasReaders {
			return err
		}
		return f.resume()
	})
}
