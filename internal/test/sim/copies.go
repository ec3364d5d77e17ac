package sim

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

const copyRoot = "/copy"

// ruinCopy copies a killed store, with or without its extra disks, and then writes to the copy and drops
// its tables. No byte of the original may change. It plays out on a clone of the machine.
func ruinCopy(r *run) error {
	disk, whole := r.disk.Clone(r.rng.Uint64()), r.oneIn(2)
	disk.Unlimit()
	r.note("ruin a copy, whole=%t", whole)
	before := filesUnder(disk, r.storeDirs()...)
	var opts manager.StoreOptions
	for _, dir := range r.storeDirs() {
		if len(filesUnder(disk, dir)) > 0 && (whole || dir == storeDir) {
			if err := disk.Copy(dir, copyRoot+dir); err != nil {
				return err
			}
		}
		switch {
		case dir == storeDir || r.oneIn(2):
		case whole:
			opts.ExtraDirs = append(opts.ExtraDirs, copyRoot+dir)
		default:
			opts.ExtraDirs = append(opts.ExtraDirs, dir)
		}
	}
	m, err := manager.Open(copyRoot+storeDir, manager.Options{StoreOptions: opts, Env: disk.Start().Env(), Manual: true})
	if err != nil {
		return violation("a copy does not open: %v", err)
	}
	for _, t := range r.model.tables {
		if t.presence != present {
			continue
		}
		if err := r.ruinTable((*store.Store)(m), t); err != nil && (whole || !errors.Is(err, store.ErrLocked)) {
			return violation("in a copy: %v", err)
		}
	}
	m.Check()
	if err := m.Close(); err != nil {
		return violation("a copy does not close: %v", err)
	}
	return checkUnchanged("a copy", before, disk, r.storeDirs()...)
}

func (r *run) ruinTable(s *store.Store, t *tableModel) error {
	table, err := s.Table(t.name, nil)
	if err == nil {
		_, err = r.inspect(table, t)
	}
	if err == nil {
		_, err = table.Put(r.ctx, keys[0], nil)
	}
	if err != nil && !errors.Is(err, store.ErrLocked) {
		return err
	}
	return errors.Join(err, s.Drop(t.name))
}

func checkUnchanged(who string, before map[string][]byte, disk *simfs.Disk, dirs ...string) error {
	after := filesUnder(disk, dirs...)
	for _, name := range slices.Concat(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))) {
		old, was := before[name]
		now, is := after[name]
		if was != is || !bytes.Equal(old, now) {
			return violation("%s has changed %s, which is not its own", who, name)
		}
	}
	return nil
}
