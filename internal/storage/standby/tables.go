package standby

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// These bound what a receiver holds. A log that is closed has to be synced, so a restore is far slower
// once more tables change in each shipment than stay open.
const (
	maxOpenLogs = 512
	maxFiles    = 3 * maxOpenLogs
	maxMappings = 8192
)

// Bounded returns env with the limits of a receiver on descriptors and mappings.
func Bounded(env vfs.Env) vfs.Env {
	env.FS = budget.NewPool(env.FS, maxFiles, maxMappings)
	return env
}

// tables is a receiver's manifest, and the logs that it lists.
type tables struct {
	env    vfs.Env
	logger hclog.Logger
	dir    string

	manifest  *manifest.Manifest
	published bool // Until then the manifest is only in memory, and appends are not synced.
	changed   map[manifest.Key]bool

	open   map[manifest.Key]*partition.Log
	newest manifest.Key // This is the log that was opened last.
}

func newTables(env vfs.Env, logger hclog.Logger, dir string) *tables {
	return &tables{
		env: Bounded(env), logger: logger, dir: dir, manifest: new(manifest.Manifest),
		changed: map[manifest.Key]bool{}, open: map[manifest.Key]*partition.Log{},
	}
}

func (t *tables) load() (err error) {
	t.manifest, err = manifest.Read(t.env.FS, t.dir)
	t.published = err == nil
	return err
}

func (t *tables) publish() error {
	err := manifest.Write(t.env.FS, t.dir, t.manifest)
	t.published = err == nil || errors.Is(err, errs.ErrOutcomeUnknown)
	return err
}

func (t *tables) editManifest(edit func(*manifest.Manifest)) error {
	next := t.manifest
	if t.published {
		next = next.Clone()
	}
	edit(next)
	if t.published {
		if err := manifest.Write(t.env.FS, t.dir, next); err != nil {
			return err
		}
	}
	t.manifest = next
	return nil
}

func (t *tables) logDir(key manifest.Key) string { return manifest.Entry{Key: key}.Dir(t.dir) }

// apply makes every change of a shipment. With whole it then drops the tables that had none.
func (t *tables) apply(in *shipment.Reader, whole bool) error {
	named := map[manifest.Key]bool{}
	err := in.Each(func(c *shipment.Change) error {
		named[c.Key()], t.changed[c.Key()] = true, true
		return t.applyChange(c, in)
	})
	if err != nil || !whole {
		return err
	}
	for _, entry := range slices.Clone(t.manifest.Tables) {
		if !named[entry.Key] {
			err = errors.Join(err, t.drop(entry.Key))
		}
	}
	return err
}

func (t *tables) applyChange(c *shipment.Change, in *shipment.Reader) error {
	meta, err := c.DecodeMeta()
	if err != nil {
		return err
	}
	entry, listed := t.manifest.Find(c.Key())
	switch {
	case c.Kind == shipment.Dropped:
		return t.drop(c.Key())
	case c.Kind == shipment.Fresh && (!listed || entry.ID != meta.ID || !t.published):
		return t.create(c, meta, in)
	case !listed:
		return fmt.Errorf("%w: a shipment continues table %s, which no earlier one began", errs.ErrCorrupt, c.Key())
	}
	log, err := t.openLog(c.Key())
	if err != nil {
		return err
	}
	u := update{log: log, change: c, meta: meta, in: in}
	if c.Kind == shipment.Fresh {
		err = u.replace()
	} else {
		err = u.extend()
	}
	if err != nil || !t.published {
		return err
	}
	return log.Sync()
}

// create makes a table whole, and only then lists it.
func (t *tables) create(c *shipment.Change, meta *logmeta.Meta, in *shipment.Reader) error {
	key, dir := c.Key(), t.logDir(c.Key())
	if err := t.drop(key); err != nil {
		return err
	}
	if err := t.checkCase(key); err != nil {
		return err
	}
	if err := vfs.RemoveDir(t.env.FS, dir); err != nil {
		return err
	}
	if err := vfs.MakeDir(t.env.FS, dir); err != nil {
		return err
	}
	empty := logmeta.New(t.env, meta.Settings)
	empty.ID, empty.Lineage, empty.Start, empty.Active = meta.ID, meta.Lineage, c.From, c.From
	if err := partition.Create(t.env, dir, empty); err != nil {
		return err
	}
	log, err := t.openLog(key)
	if err != nil {
		return err
	}
	if err := (update{log: log, change: c, meta: meta, in: in}).fill(); err != nil {
		return err
	}
	return t.editManifest(func(mf *manifest.Manifest) {
		mf.Dropped = slices.DeleteFunc(mf.Dropped, func(e manifest.Entry) bool { return e.Key == key })
		mf.Tables = append(mf.Tables, manifest.Entry{Key: key, ID: meta.ID})
	})
}

// checkCase refuses a name whose directory is another table's, where letter case does not count.
func (t *tables) checkCase(key manifest.Key) error {
	for _, other := range t.manifest.Tables {
		if other.Partition == key.Partition && strings.EqualFold(other.Name, key.Name) && vfs.SameDir(t.env.FS, t.logDir(key), t.logDir(other.Key)) {
			return fmt.Errorf("%w: this file system takes table %s for %s; restore on one where letter case counts", errs.ErrInvalid, key.Name, other.Name)
		}
	}
	return nil
}

// drop unlists a table if it is listed. Where a reader keeps its files from being removed, as on
// Windows, they stay listed as dropped, and the store's next writer removes them.
func (t *tables) drop(key manifest.Key) error {
	if err := t.closeLog(key); err != nil {
		return err
	}
	named := func(e manifest.Entry) bool { return e.Key == key }
	if entry, listed := t.manifest.Find(key); listed {
		err := t.editManifest(func(mf *manifest.Manifest) {
			mf.Tables = slices.DeleteFunc(mf.Tables, named)
			if key != manifest.Groups { // The file cannot list that one as dropped, and it is only ever made anew.
				mf.Dropped = append(mf.Dropped, entry)
			}
		})
		if err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(t.manifest.Dropped, named) {
		return nil
	}
	if err := vfs.RemoveDir(t.env.FS, t.logDir(key)); err != nil {
		t.logger.Warn("the files of a dropped table stay for now", "table", key.String(), "error", err)
		return nil
	}
	return t.editManifest(func(mf *manifest.Manifest) { mf.Dropped = slices.DeleteFunc(mf.Dropped, named) })
}

// removeAll removes every log of a store that is not published, listed or not.
func (t *tables) removeAll() error {
	_ = t.closeLogs() // Their contents are not wanted.
	t.manifest = new(manifest.Manifest)
	names, err := t.env.FS.List(t.dir)
	for _, name := range names {
		if key, isLog := manifest.ParseKey(name); isLog {
			err = errors.Join(err, vfs.RemoveDir(t.env.FS, t.logDir(key)))
		}
	}
	return err
}

// openLog makes room by closing the newest log. Shipments go through the tables in one order, so
// closing the oldest would close each one just before its turn.
func (t *tables) openLog(key manifest.Key) (*partition.Log, error) {
	if log := t.open[key]; log != nil {
		return log, nil
	}
	if len(t.open) >= maxOpenLogs {
		if err := t.closeLog(t.newest); err != nil {
			return nil, err
		}
	}
	log, err := partition.Open(t.logDir(key), partition.Options{Env: t.env, Logger: t.logger.With("table", key.String()), Replica: true})
	if err != nil {
		return nil, err
	}
	t.open[key], t.newest = log, key
	return log, nil
}

func (t *tables) closeLog(key manifest.Key) error {
	log := t.open[key]
	if log == nil {
		return nil
	}
	delete(t.open, key)
	return errors.Join(closeGaps(log), log.Close())
}

// closeGaps rolls a log that has skipped offsets. Recovery and repair can then again take a gap in its
// active segment for damage.
func closeGaps(log *partition.Log) error {
	pinned, err := log.Pin()
	if err != nil {
		return err
	}
	gaps := pinned.Meta.Gaps
	pinned.Release()
	if !gaps {
		return nil
	}
	if err := log.Roll(); err != nil {
		return err
	}
	return log.UpdateMeta(func(m *logmeta.Meta) { m.Gaps = m.Active != log.End() })
}

func (t *tables) closeLogs() (err error) {
	for key := range t.open {
		err = errors.Join(err, t.closeLog(key))
	}
	return err
}
