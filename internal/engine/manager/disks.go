package manager

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// disks are the directories that hold a store's tables, each with its reserve. As in the manifest, ""
// names the store's own.
type disks struct {
	place
	forNew []string // New tables may go to these.

	mu       sync.Mutex
	reserves map[string]*storedir.Reserve
}

func newDisks(p place, extraDirs []string) *disks {
	others := slices.DeleteFunc(slices.Clone(extraDirs), func(dir string) bool { return dir == p.dir })
	return &disks{place: p, forNew: append([]string{""}, others...), reserves: map[string]*storedir.Reserve{}}
}

// emptiest returns the disk that has the fewest of these tables.
func (d *disks) emptiest(tables []manifest.Entry) string {
	counts := map[string]int{}
	for _, e := range tables {
		counts[e.Disk]++
	}
	return slices.MinFunc(d.forNew, func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })
}

func (d *disks) reserve(disk string) *storedir.Reserve {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reserves[disk] == nil {
		d.reserves[disk] = storedir.NewReserve(d.fs, cmp.Or(disk, d.dir))
	}
	return d.reserves[disk]
}

// refillAll refills the reserves of the disks that are in use.
func (d *disks) refillAll() {
	d.mu.Lock()
	inUse := slices.Sorted(maps.Keys(d.reserves))
	d.mu.Unlock()
	for _, disk := range inUse {
		d.report(d.reserve(disk).Refill())
	}
}
