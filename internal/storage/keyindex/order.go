package keyindex

import (
	"slices"
	"sort"
	"sync"
)

// order is a memtable's keys, sorted. Scans bring it up to date, so writers never pay for it.
//
// It is a few parts, each of keys that came together and each far smaller than the one before. So a scan
// between writes sorts little, and has few parts to merge.
type order struct {
	mu    sync.Mutex
	parts [][]uint32 // They hold ids, and never change.
	len   uint32
}

// ordered returns parts that have at least the keys added before the call.
func (d *Memtable) ordered() [][]uint32 {
	const ratio = 8
	o := &d.order
	o.mu.Lock()
	defer o.mu.Unlock()
	if n := d.keys.len.Load(); n > o.len {
		kept, from := o.parts, o.len
		for len(kept) > 0 && len(kept[len(kept)-1]) < ratio*int(n-from) {
			kept, from = kept[:len(kept)-1], from-uint32(len(kept[len(kept)-1]))
		}
		o.parts, o.len = append(slices.Clip(kept), d.sorted(from, n)), n
	}
	return o.parts
}

// within returns the sorted ids less those that lie before a range, in its direction.
func (d *Memtable) within(ids []uint32, bounds Range) []uint32 {
	find := func(key string) int {
		return sort.Search(len(ids), func(i int) bool { return string(d.key(ids[i])) >= key })
	}
	switch {
	case !bounds.Reverse:
		return ids[find(bounds.From):]
	case bounds.To == "":
		return ids
	}
	return ids[:find(bounds.To)]
}
