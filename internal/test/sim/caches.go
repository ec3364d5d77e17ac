package sim

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// cacheKind names the files that could be mistaken for one another: a table's runs, its locators, or its
// indexes of one sort. It is empty for a file that is no cache.
func cacheKind(name string) string {
	dir, base := path.Split(name)
	for _, prefix := range []string{keyindex.RunPrefix, locator.FilePrefix} {
		if strings.HasPrefix(base, prefix) {
			return dir + prefix
		}
	}
	if ext := path.Ext(base); ext == segment.IndexExt || ext == segment.TimeIndexExt {
		return dir + ext
	}
	return ""
}

// keepCaches copies the caches as they are, for spoilCaches to bring back when they are stale.
func keepCaches(r *run) error {
	files := r.disk.Files()
	r.staleCaches = map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if kind := cacheKind(name); kind != "" {
			r.staleCaches[kind] = files[name]
		}
		if keyindex.IsRunFile(path.Base(name)) {
			r.staleCaches[name] = files[name]
		}
	}
	return nil
}

// spoilCaches kills the store, and then removes, alters or outdates indexes and snapshots. None of
// that may change an answer.
func spoilCaches(r *run) error {
	if r.full {
		return nil
	}
	err := r.stopFollower()
	r.abandon()
	fsys, files := r.disk.Start(), r.disk.Files()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		kind, data := cacheKind(name), files[name]
		switch stale, kept := r.staleCaches[kind]; {
		case kind == "" || r.oneIn(4):
		case kept && r.oneIn(2):
			r.note("put a stale copy in place of %s", name)
			err = errors.Join(err, vfs.WriteFile(fsys, name, stale))
		case len(data) == 0 || r.oneIn(3):
			r.note("remove %s", name)
			err = errors.Join(err, fsys.Remove(name))
		default:
			r.note("flip a bit of %s", name)
			data[r.rng.IntN(len(data))] ^= 1 << r.rng.IntN(8)
			err = errors.Join(err, vfs.WriteFile(fsys, name, data))
		}
	}
	return err
}
