package sim

import (
	"errors"
	"fmt"
	"path"

	"github.com/foldlog/foldlog/internal/engine/manager"
	tables "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

// loseFile removes a file that a table's writer needs, or puts an older copy in its place. After one
// check the table must refuse every change. The run then goes on from the files as they were.
func loseFile(r *run, table *store.Table, t *tableModel) error {
	dir := engine(table).States().Last().Set.Dir
	older := r.disk.Files()
	// The write finishes a recovery that had no room, and the roll outdates the metadata.
	if err := put(r.anyKey(), 10)(r, table, t); err != nil {
		return err
	}
	if err := roll(r, table, t); err != nil || t.troubled || r.troubled || r.process.Dead() {
		return err
	}
	r.attempt.armed = false
	intact := r.takeImage()
	active := engine(table).States().Last().Set.Active().Path()
	name := pick(r.rng, storeDir+"/foldlog.lock", path.Dir(dir)+"/foldlog.lock", storeDir+"/foldlog.manifest", path.Dir(dir), dir,
		active, dir+"/foldlog.meta", dir+"/foldlog.meta", dir+"/foldlog.recovery", dir+"/foldlog.writer")
	if err := errors.Join(makeRoom(r), r.disk.RemoveAll(name)); err != nil {
		return err
	}
	fate := "removed"
	if data, ok := older[name]; ok && path.Base(name) != "foldlog.manifest" && r.oneIn(2) {
		fate = "replaced"
		if err := writeSynced(r.disk.Start(), name, data); err != nil {
			return err
		}
	}
	r.note("%s is %s", name, fate)
	if err := r.checkRefusal(table, dir); err != nil {
		return fmt.Errorf("once %s is %s: %w", name, fate, err)
	}
	return r.goBackTo(intact)
}

func (r *run) checkRefusal(table *store.Table, dir string) error {
	before := filesUnder(r.disk, dir)
	(*manager.Manager)(r.store).Check()
	_ = engine(table).Step(tables.JobRetain) // Stats has its error.
	if _, err := table.Put(r.ctx, keys[0], nil); !errors.Is(err, store.ErrReadOnly) {
		return violation("a write gives %v", err)
	}
	if table.Stats().Err == nil || table.Compact(r.ctx) == nil {
		return violation("Stats or Compact reports nothing")
	}
	if r.store.Close() == nil {
		return violation("Close reports nothing")
	}
	return checkUnchanged("the writer", before, r.disk, dir)
}
