package repair

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// A table is the survey of one partition.
type table struct {
	*survey
	TableReport
	entry manifest.Entry
	dir   string

	files    []string
	runs     []keyindex.Header
	point    *logmeta.RecoveryPoint
	meta     *logmeta.Meta // nil if it is lost or outdated
	start    int64
	segments []*checked
	end      int64 // above every offset that is known to have been given out
}

// check reads the files in an order that suits a writer beside it: each is at least as new as those
// before it, so none can seem to have lost what another promises.
func (t *table) check(ctx context.Context) error {
	for _, step := range []func() error{t.list, t.checkKeyIndex, t.checkHead} {
		if err := step(); err != nil {
			return err
		}
	}
	var floor int64
	for _, src := range t.sources() {
		if t.meta == nil {
			src.floor = floor
		}
		c, err := t.checkSegment(ctx, t.dir, src)
		if err == nil {
			err = t.checkIndexes(c)
		}
		if err != nil {
			return err
		}
		t.segments, floor = append(t.segments, c), max(floor, c.kept.End)
	}
	t.checkEnd()
	return t.collect()
}

func (t *table) report(kind Kind, file, problem string) {
	t.Findings = append(t.Findings, Finding{Kind: kind, Path: filepath.Join(t.dir, file), Problem: problem})
}

func (t *table) list() (err error) {
	t.files, err = t.fs.List(t.dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !slices.ContainsFunc(t.files, isLog) && !slices.ContainsFunc(t.files, storedir.IsLogFile) {
		return fmt.Errorf("%w: all of %s is missing; mount its disk, restore a backup, or give it up with 'foldlog drop'",
			errs.ErrCorrupt, t.dir)
	}
	return err
}

func isLog(file string) bool {
	name, ok := segment.ParseName(file)
	return ok && name.Ext == segment.LogExt
}

// checkKeyIndex does not mind a stale or unfinished file, which a crash can leave and opening ignores.
func (t *table) checkKeyIndex() error {
	for _, name := range t.files {
		var err error
		switch path := filepath.Join(t.dir, name); {
		case keyindex.IsRunFile(name):
			err = t.checkRun(path)
		case strings.HasPrefix(name, locator.FilePrefix):
			err = locator.VerifyFile(t.fs, path)
		}
		switch {
		case errors.Is(err, keyindex.ErrDamaged), errors.Is(err, locator.ErrDamaged), errors.Is(err, vfs.ErrFault):
			t.report(Cache, name, "the key snapshot is damaged")
		case err != nil && !errors.Is(err, fs.ErrNotExist): // A writer keeps replacing them.
			return err
		}
	}
	return nil
}

func (t *table) checkRun(path string) error {
	run, err := keyindex.Open(t.fs, path)
	if err != nil {
		return err
	}
	defer run.Release()
	t.runs = append(t.runs, run.Header)
	return run.Verify()
}

func (t *table) checkHead() error {
	data, err := vfs.ReadFile(t.fs, filepath.Join(t.dir, logmeta.RecoveryFile), envelope.MaxBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errs.ErrCorrupt) {
		return err
	}
	t.point = logmeta.DecodeRecoveryPoint(data)
	meta, err := logmeta.Read(t.fs, t.dir)
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		t.report(Metadata, logmeta.File, "the table's metadata is missing or damaged")
		return nil
	case err != nil:
		return err
	case meta.ID != t.entry.ID:
		return fmt.Errorf("%w: %s holds another table than the one that %s lists; mount the right disk, or name this one with --extra-dir",
			errs.ErrCorrupt, t.dir, manifest.File)
	}
	t.start = meta.Start
	if t.point == nil || t.point.CopyID != meta.CopyID {
		t.point = nil
		t.report(Cache, logmeta.RecoveryFile, "the recovery point is missing or damaged")
	}
	outdated, err := t.outdates(meta)
	t.meta = meta
	if outdated {
		t.meta = nil
		t.report(Metadata, logmeta.File, "the table's metadata is older than the rest of it")
	}
	return err
}

// outdates reports whether other files show a commit that meta lacks. A roll commits before it
// writes, so that may be records beyond the active segment, if the metadata is still the same after.
func (t *table) outdates(meta *logmeta.Meta) (bool, error) {
	if t.point != nil && t.point.MetaVersion > meta.Version {
		return true, nil
	}
	for _, file := range t.files {
		if name, _ := segment.ParseName(file); !isLog(file) || name.Base <= meta.Active {
			continue
		}
		info, err := t.fs.Stat(filepath.Join(t.dir, file))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, err
		}
		if info.Size > 0 {
			now, err := logmeta.Read(t.fs, t.dir)
			return err == nil && now.Version == meta.Version, err
		}
	}
	return false, nil
}

func (t *table) sources() (sources []source) {
	if t.meta == nil {
		return t.sourcesByName()
	}
	for i, sum := range t.meta.Closed {
		sources = append(sources, source{sum: sum, known: true, indexes: &t.meta.Closed[i], gaps: sum.Gaps > 0})
	}
	interval := t.meta.Settings.WithDefaults().IndexInterval
	active := source{sum: segment.Summary{Base: t.meta.Active, End: t.meta.Active, Interval: interval}, active: true, gaps: t.meta.Gaps}
	active.known = t.point != nil // One from before the last roll says that nothing here was synced.
	return append(sources, t.withPoint(active))
}

func (t *table) withPoint(src source) source {
	if p := t.point; p != nil && p.Base == src.sum.Base {
		src.sum.Size, src.sum.End, src.sum.Headers, src.sum.Born = p.Size, p.End, p.Headers, p.Born
		src.known, src.active = true, true
		if p.Checkpoint.Base == p.Base && p.Checkpoint.Size > 0 {
			src.indexes = &p.Checkpoint
		}
	}
	return src
}

// sourcesByName picks a file for each base offset, without metadata. The cleaner's output holds all
// that matters of its inputs, some of which may be gone, so it is preferred once it is complete.
func (t *table) sourcesByName() (sources []source) {
	interval := settings.Settings{}.WithDefaults().IndexInterval
	for _, file := range t.files {
		name, _ := segment.ParseName(file)
		if !isLog(file) {
			continue
		}
		src := source{sum: segment.Summary{Base: name.Base, Generation: name.Staged, Interval: interval}, gaps: true}
		writtenLast := segment.Name{Base: name.Base, Ext: segment.TimeIndexExt, Staged: name.Staged}
		if n := len(sources); n == 0 || sources[n-1].sum.Base != name.Base {
			sources = append(sources, src)
		} else if name.Staged > sources[n-1].sum.Generation && slices.Contains(t.files, writtenLast.String()) {
			sources[n-1] = src
		}
	}
	if n := len(sources); n > 0 && sources[n-1].sum.Generation == 0 {
		sources[n-1] = t.withPoint(sources[n-1])
	}
	return sources
}

// checkIndexes compares the index files with the checksums that were saved of their entries.
func (t *table) checkIndexes(c *checked) error {
	if c.indexes == nil || c.damaged || t.meta == nil {
		return nil
	}
	_, whole, err := segment.LoadTracker(t.fs, t.dir, *c.indexes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, segment.ErrStaleIndex) {
		return err
	}
	if err == nil && !whole && c.active {
		// They may go on beyond the checkpoint, if the segment does.
		info, _ := t.fs.Stat(c.path)
		whole = info.Size != c.indexes.Size
	}
	if !whole {
		c.report(Cache, 0, "its .index or .timeindex is missing or damaged", Range{})
	}
	return nil
}

// checkEnd finds where the log ends, and reports if other files know of records beyond its last.
func (t *table) checkEnd() {
	found, promised := t.start, int64(0)
	for i, c := range t.segments {
		found = max(found, c.kept.End)
		if i == len(t.segments)-1 {
			found = max(found, c.reached)
		}
	}
	if t.point != nil {
		promised = t.point.End
	}
	for _, run := range t.runs {
		if t.meta == nil || run.CopyID == t.meta.CopyID {
			promised = max(promised, run.End)
		}
	}
	if m := t.meta; m != nil {
		promised = max(promised, m.ProducersEnd, m.Lineage[len(m.Lineage)-1].First)
	}
	t.end = max(found, promised)
	switch problem := "the log ends too early"; {
	case promised <= found, t.meta != nil && t.meta.Gaps: // A replica may end beyond its last batch.
	case len(t.segments) == 0:
		t.Findings = append(t.Findings, Finding{Kind: Records, Path: t.dir, Problem: problem, Lost: Range{found, promised}})
	default:
		last := t.segments[len(t.segments)-1]
		last.report(Records, last.fileSize, problem, Range{found, promised})
	}
}

// collect gathers the segments' findings. A writer removes or reuses a segment's name only after a
// commit, so what was found is true of those that the metadata still lists.
func (t *table) collect() error {
	now := t.meta
	if now != nil && slices.ContainsFunc(t.segments, func(c *checked) bool { return len(c.findings) > 0 }) {
		var err error
		now, err = logmeta.Read(t.fs, t.dir)
		if err != nil {
			return err
		}
	}
	for i, c := range t.segments {
		if now != nil && !now.Lists(c.sum.Base, c.sum.Generation) {
			continue
		}
		t.count(c, t.segments[i+1:], t.start)
	}
	return nil
}

// count adds a segment to the report of a log that starts at start.
func (t *TableReport) count(c *checked, later []*checked, start int64) {
	t.Segments, t.Records, t.Bytes = t.Segments+1, t.Records+c.kept.Records, t.Bytes+c.kept.Size
	for _, f := range c.findings {
		if len(later) > 0 && f.Lost.To == Unknown {
			f.Lost.To = later[0].sum.Base
		}
		f.Lost.From = max(f.Lost.From, start)
		if f.Lost.Empty() {
			f.Lost = Range{}
		}
		t.Findings = append(t.Findings, f)
	}
}
