package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// mend acts on the table's findings.
func (t *table) mend(ctx context.Context) error {
	if len(t.Findings) == 0 {
		return nil
	}
	if slices.ContainsFunc(t.Findings, func(f Finding) bool { return f.Kind != Cache }) {
		if err := t.rebuild(ctx); err != nil {
			return err
		}
	}
	if err := keyindex.RemoveAll(t.fs, t.dir); err != nil {
		return err
	}
	// The first opening gives staged files their names, which Windows allows only at its Close.
	err := t.withLog(func(l *partition.Log) error {
		if t.meta != nil {
			return nil
		}
		return recallDeadlines(ctx, l)
	})
	if err != nil {
		return err
	}
	return t.withLog(func(l *partition.Log) error { return l.MendIndexes(true) })
}

func (t *table) withLog(use func(*partition.Log) error) error {
	l, err := partition.Open(t.dir, partition.Options{Env: t.Env, Logger: hclog.NewNullLogger()})
	if err != nil {
		return err
	}
	return errors.Join(use(l), l.Close())
}

// rebuild commits a log of the intact batches, all in closed segments, and an empty active one at
// the end. As in a cleaning, new files are staged until the metadata is replaced.
func (t *table) rebuild(ctx context.Context) error {
	if err := t.setAside(); err != nil {
		return err
	}
	meta := t.nextMeta()
	err := t.stage(ctx, meta)
	if err == nil {
		// The old recovery point knows where the log ended, so it stands until after the commit.
		err = logmeta.Write(t.fs, t.dir, meta)
	}
	if err != nil && !errors.Is(err, errs.ErrOutcomeUnknown) {
		t.unstage(meta.Generation)
	}
	return err
}

// unstage frees the room of a rebuild that failed, since a table that does not open is not swept.
func (t *table) unstage(generation int64) {
	files, _ := t.fs.List(t.dir) // What stays is swept after the next repair.
	for _, file := range slices.Backward(files) {
		if name, ok := segment.ParseName(file); ok && name.Staged == generation {
			_ = t.fs.Remove(filepath.Join(t.dir, file))
		}
	}
}

// stage makes durable the files of the repaired log, and lists them in meta.
func (t *table) stage(ctx context.Context, meta *logmeta.Meta) error {
	for _, c := range t.segments {
		sum, err := t.close(ctx, c, meta.Generation)
		if err != nil {
			return err
		}
		if sum.Size > 0 {
			meta.Closed = append(meta.Closed, sum)
		}
	}
	if t.meta == nil {
		assumeCleaned(meta)
	}
	active := segment.Name{Base: meta.Active, Ext: segment.LogExt}
	if err := vfs.WriteFile(t.fs, filepath.Join(t.dir, active.String()), nil); err != nil {
		return err
	}
	return cmp.Or(t.fs.SyncDir(t.dir), ctx.Err())
}

func (t *table) setAside() error {
	a, err := newAside(t.Env, t.dir)
	if err != nil {
		return err
	}
	defer func() { t.SetAside = a.paths }()
	for _, c := range t.segments {
		for _, s := range c.rest {
			if err := a.keep(filepath.Base(c.path), s); err != nil {
				return err
			}
		}
	}
	for _, file := range t.files {
		used := slices.ContainsFunc(t.segments, func(c *checked) bool { return filepath.Base(c.path) == file })
		if t.meta == nil && (file == logmeta.File || isLog(file) && !used) {
			if err := a.keepFile(file); err != nil {
				return err
			}
		}
	}
	return t.fs.SyncDir(t.dir)
}

// nextMeta returns the repaired log's metadata, without its closed segments.
func (t *table) nextMeta() *logmeta.Meta {
	// Settings that are not known must be those that can lose nothing.
	meta := logmeta.New(t.Env, settings.Settings{KeepHistory: true})
	fresh := meta.Lineage
	if t.meta != nil {
		meta = t.meta.Clone()
	}
	meta.ID, meta.CopyID, meta.Version = t.entry.ID, t.Env.NewID(), meta.Version+1
	meta.Start, meta.Closed, meta.Active = t.start, nil, t.end
	for _, file := range t.files {
		name, _ := segment.ParseName(file)
		meta.Generation = max(meta.Generation, name.Staged)
	}
	meta.Generation++

	if t.ChangesHistory() {
		// Even a reader that stands before the loss may hold a value that compaction has since dropped
		// for a lost one, so no old position is vouched for.
		meta.Lineage = fresh
	}
	for _, lost := range t.Lost() {
		meta.ForgetProduced(lost.From, lost.To)
	}
	if t.Has(Foreign) {
		// It may be a segment from before a cleaning.
		meta.Cleaning.StartOver()
	}
	return meta
}

// assumeCleaned gives a log whose metadata was lost its start. If any offset after that has no
// record, it takes the worst for granted: that deletes are gone, and that no view of the past is whole.
func assumeCleaned(meta *logmeta.Meta) {
	first, records, latest := meta.Active, int64(0), int64(0)
	for _, sum := range meta.Closed {
		first, records, latest = min(first, sum.Base), records+sum.Records, max(latest, sum.MaxTime)
	}
	meta.Start = max(meta.Start, first)
	if records < meta.Active-first {
		meta.Cleaning.AssumeTombstonesRemoved(meta.Active)
		meta.Cleaning.NoteOverwritesRemoved(meta.Active, latest)
	}
}

// close returns the summary of a segment's intact batches, once a file holds them and nothing else.
func (t *table) close(ctx context.Context, c *checked, generation int64) (segment.Summary, error) {
	switch {
	case c.kept.Size == 0:
		return c.kept, nil
	case c.damaged:
		return t.rewrite(ctx, c, generation)
	case c.known && !c.active:
		return c.sum, nil
	}
	f, err := t.fs.Edit(c.path)
	if err != nil {
		return c.kept, err
	}
	if err = f.Truncate(c.kept.Size); err == nil {
		err = f.Sync()
	}
	c.kept.Born = cmp.Or(c.sum.Born, c.kept.FirstTime)
	return c.kept, errors.Join(err, f.Close())
}

func (t *table) rewrite(ctx context.Context, c *checked, generation int64) (segment.Summary, error) {
	in, err := t.fs.Open(c.path)
	if err != nil {
		return c.kept, err
	}
	defer in.Close()
	tracker := segment.NewTracker(max(c.sum.Base, c.floor), generation, c.sum.Interval)
	tracker.Born = cmp.Or(c.sum.Born, c.kept.FirstTime)
	out, err := segment.NewWriter(t.fs, t.dir, tracker)
	if err != nil {
		return c.kept, err
	}
	defer out.Abandon()
	w := &window{ctx: ctx, file: in, size: c.fileSize}
	for _, f := range c.frames {
		b := batch.Batch(w.at(f.position, f.size))
		if w.err != nil {
			return c.kept, w.err
		}
		if int64(len(b)) < f.size || !b.Valid() {
			return c.kept, fmt.Errorf("%s reads differently each time at byte %d; copy the store to a sound disk, and repair it there",
				c.path, f.position)
		}
		f.stamp(b)
		if err := out.Append(b); err != nil {
			return c.kept, err
		}
	}
	return out.Summary, out.Finish()
}
