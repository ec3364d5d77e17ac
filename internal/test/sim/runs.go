package sim

import (
	"errors"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/store"
)

// eachRun opens the runs in a table's directory, from a process that no hazard strikes. It passes over those that
// spoilCaches has ruined.
func (r *run) eachRun(table *store.Table, visit func(*keyindex.Run) error) error {
	reader := r.disk.Start()
	defer reader.Kill()
	runs, err := keyindex.OpenAll(reader, engine(table).States().Last().Set.Dir, nil, func(error) {})
	defer keyindex.Release(runs)
	for _, run := range runs {
		err = errors.Join(err, visit(run))
	}
	return err
}

// snapshot saves the key index, and holds the store to this: a power cut takes no record that a saved run covers.
func snapshot(r *run, table *store.Table, t *tableModel) error {
	r.note("save the index of %s", t.name)
	r.attempt.needsRoom = true
	acked := t.acked
	if err := engine(table).SaveIndex(); err != nil {
		return err
	}
	log := engine(table).States().Last().Log()
	return r.eachRun(table, func(run *keyindex.Run) error {
		for run.Fits(log) && t.synced < acked && t.writes[t.synced].end <= run.End {
			t.synced++
		}
		return nil
	})
}

// checkKeysAreGone checks that no run has a key of which the log has no record. Runs store only what a key does not
// share with the one before, so a search of their bytes would not do.
func (r *run) checkKeysAreGone(table *store.Table, t *tableModel) error {
	if !r.nothingKeepsFiles(t) || r.full {
		return nil
	}
	logged := map[string]bool{}
	for rec, err := range r.replay(table) {
		if err != nil {
			return err
		}
		logged[rec.Key] = true
	}
	return r.eachRun(table, func(run *keyindex.Run) error {
		for it := (&keyindex.Index{Runs: []*keyindex.Run{run}}).Iterate(keyindex.Range{}, math.MaxInt64); it.Next(); {
			key := strings.TrimPrefix(string(it.Key), batch.ReservedPrefix+"\x00e") // An erasure is also listed under this.
			if !batch.Reserved(key) && !logged[key] {
				return violation("key %q has left the log of %s, and is still in %s", key, t.name, run.Name)
			}
		}
		return nil
	})
}

// outdateRuns kills the store, and puts back the runs that keepCaches saw in place of those that it has. A run's name
// is never used again, so spoilCaches cannot do that.
func outdateRuns(r *run) error {
	if r.full {
		return nil
	}
	r.note("put the stale runs back")
	err := r.stopFollower()
	r.abandon()
	fsys, files := r.disk.Start(), r.disk.Files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if keyindex.IsRunFile(path.Base(name)) {
			err = errors.Join(err, fsys.Remove(name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.staleCaches)) {
		if _, exists := files[path.Join(path.Dir(name), logmeta.File)]; exists && cacheKind(name) != name {
			err = errors.Join(err, vfs.WriteFile(fsys, name, r.staleCaches[name]))
		}
	}
	return err
}
