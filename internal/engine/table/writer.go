package table

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// writer is what a local table and a replica have in common: a log that this process writes, the
// queue in front of it, and its upkeep.
type writer struct {
	opts       Options
	log        *partition.Log
	states     *state.Machine
	producers  commit.Producers
	queue      *commit.Queue
	indexer    *state.Indexer
	compaction *compaction
	reaper     *reaper
	meters     *meters

	cursorBytes   atomic.Int64 // A trim may have to write this much again, or a little less.
	measuredEnd   atomic.Int64 // The log ended here when the cursors were last measured.
	settledAt     atomic.Int64 // This is when the table was opened, or last got new settings.
	warnedExpired atomic.Bool
}

// openWriter recovers the log in dir, and loads its state. The caller must give it a queue and a reaper.
func openWriter(dir string, opts Options, replica bool) (w *writer, err error) {
	w = &writer{opts: opts, meters: &meters{logger: opts.Logger}}
	w.log, err = partition.Open(dir, partition.Options{
		Env: opts.Env, Logger: opts.Logger, Replica: replica,
		OnChange:    func() { w.states.LogChanged() },
		OnUnflushed: func() { opts.Wake(JobFlush) },
		OnGarbage:   func() { opts.Wake(JobSweep) },
		OnRoll:      w.noteRoll,
		RoomIsShort: opts.Reserve.Short,
		CheckStore:  opts.CheckStore,
		WindowAfter: opts.WindowAfter,
		OnSync:      w.meters.syncs.observe,
		Predecode:   func(e partition.Entry) func() { return w.states.Predecode(e) },
	})
	if err != nil {
		return nil, err
	}
	w.states, err = state.Load(w.log, state.Options{
		Name: opts.Name, Env: opts.Env, Logger: opts.Logger, Cache: opts.Cache, Memory: opts.Memory,
		Observer: &w.producers, OnIndexDue: func() { opts.Wake(JobIndex) }, OnDeadline: func() { opts.Wake(JobExpire) },
	})
	if err != nil {
		return nil, errors.Join(err, w.log.Close())
	}
	w.indexer = state.NewIndexer(w.states, state.IndexerOptions{
		MakeDurable: w.makeDurable, RoomIsShort: opts.Reserve.Short, NeverWait: opts.Manual,
		OnSaved: func() { w.meters.snapshots.Add(1) }, OnMergeDue: func() { opts.Wake(JobMerge) },
	})
	w.compaction = &compaction{writer: w, drain: func() {}, running: make(chan struct{}, 1)}
	w.settledAt.Store(w.now())
	w.coverReserve()
	return w, nil
}

// noteRoll runs under the log's locks.
func (w *writer) noteRoll() {
	w.coverReserve()
	w.opts.Wake(JobRetain)
}

// coverReserve keeps the disk's reserve large enough for a trim of this table.
func (w *writer) coverReserve() {
	w.opts.Reserve.Cover(2*w.states.Last().Set.Meta.Size() + w.cursorBytes.Load())
}

func (w *writer) now() int64 { return w.opts.Env.Clock.Now().UnixMilli() }

func (w *writer) writable() error { return nil }

func (w *writer) write(ctx context.Context, write *commit.Write) error {
	return w.queue.Write(ctx, write)
}

func (w *writer) roll() error { return w.log.Roll() }
func (w *writer) sync() error { return w.log.Sync() }

func (w *writer) saveIndex(ctx context.Context) error { return w.indexer.Save(ctx) }

// makeDurable saves all that an opening would otherwise get by replaying what has been applied.
func (w *writer) makeDurable() error {
	if err := cmp.Or(w.log.Sync(), w.log.CheckFiles()); err != nil {
		return err
	}
	return w.producers.Save(w.log)
}

// publish shows readers the batches that were just appended.
func (w *writer) publish(entries []partition.Entry) error {
	w.meters.noteWritten(entries)
	return w.states.Apply(entries, w.log.End())
}

// err returns why the log refuses changes, or else the failures of its upkeep joined with others.
func (w *writer) err(others error) error {
	if err := w.log.Err(); err != nil {
		return err
	}
	return errors.Join(w.meters.failure(), w.heldBack(), others)
}

// step leaves retention itself to the role.
func (w *writer) step(ctx context.Context, job Job) (time.Duration, error) {
	switch job {
	case JobFlush:
		return w.log.Flush()
	case JobSweep:
		w.indexer.Prune()
		err := w.log.Sweep()
		return 0, errors.Join(err, w.compaction.mendIndexesUnlessBusy())
	case JobIndex:
		if w.opts.Reserve.Short() {
			return 0, nil // The room is for the changes that free some.
		}
		return 0, w.indexer.SaveIfDue(ctx)
	case JobMerge:
		if w.opts.Reserve.Short() {
			return 0, nil
		}
		return 0, w.indexer.Merge(ctx, false)
	case JobExpire:
		return w.reaper.step(ctx)
	case JobClean:
		return 0, w.compaction.cleanWhatIsDue(ctx)
	default:
		if err := w.log.CheckFiles(); err != nil {
			return 0, err
		}
		return 0, w.compaction.prepareForDeadline()
	}
}

// storeSettings replaces the log's settings.
func (w *writer) storeSettings(s settings.Settings) error {
	if w.states.Last().Set.Meta.Settings == s {
		return nil
	}
	// The new settings may promise a sync that earlier writes have not had.
	if err := w.log.Sync(); err != nil {
		return err
	}
	defer w.opts.Wake(JobRetain)
	w.settledAt.Store(w.now())
	return w.opts.Reserve.Lend(func() error {
		return w.log.UpdateMeta(func(m *logmeta.Meta) { m.Settings = s })
	})
}

func (w *writer) close(keep bool) error {
	w.queue.Drain() // Later groups see that the table is closing.
	if keep && w.log.CheckFiles() == nil {
		if err := errors.Join(w.indexer.SaveForClose(), w.reaper.saveForClose()); err != nil {
			w.opts.Logger.Warn("the key index was not saved, so the next opening will be slower", "error", err)
		}
	}
	w.states.Close()
	if keep && !errors.Is(w.log.Err(), vfs.ErrGone) {
		w.indexer.Prune()
	}
	w.indexer.Close()
	return w.log.Close()
}
