package manager

import (
	"cmp"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// disks are the directories that hold a store's tables, each with its lock and its reserve. As in the
// manifest, "" names the store's own. No byte of an extra disk changes before it has been claimed.
type disks struct {
	place
	forNew []string // New tables may go to these.
	own    *disk
	lost   atomic.Pointer[error] // It is set once the catalog has found its lock or its manifest gone.

	mu     sync.Mutex
	extras map[string]*disk
}

type disk struct {
	lock    *storedir.Held
	reserve *storedir.Reserve
}

// newDisks takes over the store's lock.
func newDisks(p place, lock *storedir.Held, extraDirs []string) *disks {
	others := slices.DeleteFunc(slices.Clone(extraDirs), func(dir string) bool { return vfs.SameDir(p.fs, dir, p.dir) })
	return &disks{
		place: p, forNew: append([]string{""}, others...),
		own: &disk{lock, storedir.NewReserve(p.fs, p.dir)}, extras: map[string]*disk{},
	}
}

// emptiest returns the disk that has the fewest tables, listed or not.
func (d *disks) emptiest(listed *manifest.Writer, unlisted []manifest.Entry) string {
	if len(d.forNew) == 1 {
		return ""
	}
	counts := map[string]int{}
	for _, e := range unlisted {
		counts[e.Disk]++
	}
	count := func(disk string) int { return listed.TablesOn(disk) + counts[disk] }
	return slices.MinFunc(d.forNew, func(a, b string) int { return cmp.Compare(count(a), count(b)) })
}

// claim locks a disk for this store, unless it has already. One that belongs to another is ErrLocked.
func (d *disks) claim(path string) (*disk, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if path == "" {
		return d.own, nil
	}
	for known, claimed := range d.extras {
		if known == path || vfs.SameDir(d.fs, known, path) {
			return claimed, nil
		}
	}
	lock, err := storedir.LockDisk(d.env, d.dir, path)
	if err != nil {
		return nil, err
	}
	claimed := &disk{lock, storedir.NewReserve(d.fs, path)}
	d.extras[path] = claimed
	d.report(storedir.MarkDisk(d.fs, d.dir, path))
	return claimed, nil
}

// maintain refills the reserves of the disks that are in use, and marks those that were too full for it.
func (d *disks) maintain() {
	d.report(d.own.reserve.Refill())
	d.mu.Lock()
	extras := maps.Clone(d.extras)
	d.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(extras)) {
		if extras[path].lock.Check() == nil {
			d.report(errors.Join(storedir.MarkDisk(d.fs, d.dir, path), extras[path].reserve.Refill()))
		}
	}
}

// checkHeld returns vfs.ErrGone if the store has lost its manifest, its lock, or that of one of its disks.
func (d *disks) checkHeld(of *disk) error {
	if lost := d.lost.Load(); lost != nil {
		return *lost
	}
	err := d.own.lock.Check()
	if err == nil && of != d.own {
		err = of.lock.Check()
	}
	return cmp.Or(err, vfs.CheckExists(d.fs, filepath.Join(d.dir, manifest.File)))
}

func (d *disks) close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	for _, extra := range d.extras {
		err = errors.Join(err, extra.lock.Close())
	}
	return errors.Join(err, d.own.lock.Close())
}
