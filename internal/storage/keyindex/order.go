package keyindex

import (
	"bytes"
	"encoding/binary"
	"math/bits"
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

// headOf returns a key's first eight bytes, padded with zeros. Keys whose heads differ are in the order of those.
func headOf(key string) uint64 {
	if len(key) >= 8 {
		return binary.BigEndian.Uint64([]byte(key[:8]))
	}
	var head [8]byte
	copy(head[:], key)
	return binary.BigEndian.Uint64(head[:])
}

type sortKey struct {
	head uint64 // eight bytes of the key, which decide most comparisons without a cache miss
	id   uint32
}

// sorted returns the ids in (from, to], in the byte order of their keys.
func (d *Memtable) sorted(from, to uint32) []uint32 {
	keys, ids := make([]sortKey, to-from), make([]uint32, to-from)
	for i := range keys {
		keys[i].id = from + uint32(i) + 1
	}
	d.sortFrom(keys, make([]sortKey, len(keys)), 0)
	for i := range keys {
		ids[i] = keys[i].id
	}
	return ids
}

// sortFrom sorts keys that agree on their first depth bytes, eight bytes at a time.
func (d *Memtable) sortFrom(keys, scratch []sortKey, depth int) {
	const few = 8
	longer := false
	for i := range keys {
		key := d.key(keys[i].id)
		keys[i].head, longer = headOf(view(key[min(depth, len(key)):])), longer || len(key) > depth
	}
	if !longer || len(keys) <= few {
		slices.SortFunc(keys, func(a, b sortKey) int { return bytes.Compare(d.key(a.id), d.key(b.id)) })
		return
	}
	sortByHead(keys, scratch)
	for len(keys) > 0 {
		same := 1
		for same < len(keys) && keys[same].head == keys[0].head {
			same++
		}
		if same > 1 {
			d.sortFrom(keys[:same], scratch, depth+8)
		}
		keys = keys[same:]
	}
}

// sortByHead is a radix sort, on the eight highest bits in which the heads differ.
func sortByHead(keys, scratch []sortKey) {
	const few = 24
	if len(keys) <= few {
		for i := 1; i < len(keys); i++ {
			for j := i; j > 0 && keys[j].head < keys[j-1].head; j-- {
				keys[j], keys[j-1] = keys[j-1], keys[j]
			}
		}
		return
	}
	var differing uint64
	for _, k := range keys {
		differing |= k.head ^ keys[0].head
	}
	if differing == 0 {
		return
	}
	shift := max(bits.Len64(differing)-8, 0)
	var next [256]uint32 // each bucket's size, then its start, and in the end its end
	for _, k := range keys {
		next[byte(k.head>>shift)]++
	}
	start := uint32(0)
	for b, size := range next {
		next[b], start = start, start+size
	}
	for _, k := range keys {
		b := byte(k.head >> shift)
		scratch[next[b]] = k
		next[b]++
	}
	copy(keys, scratch)
	start = 0
	for _, end := range next {
		if end-start > 1 {
			sortByHead(keys[start:end], scratch)
		}
		start = end
	}
}
