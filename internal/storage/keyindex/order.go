package keyindex

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"

	"github.com/tidwall/btree"
)

// order is a memtable's keys, sorted. Scans bring it up to date, so writers never pay for it.
type order struct {
	mu     sync.Mutex
	tree   *btree.BTreeG[orderedKey]
	frozen *btree.BTreeG[orderedKey] // a copy of tree that iterators share
}

type orderedKey struct {
	key string // in the arena, which never changes
	id  uint32
}

// ordered returns a tree that has at least the keys added before the call, and never changes.
func (d *Memtable) ordered() *btree.BTreeG[orderedKey] {
	o := &d.order
	o.mu.Lock()
	defer o.mu.Unlock()
	n := d.keys.len.Load()
	switch {
	case o.tree == nil || int(n) > 2*o.tree.Len():
		o.tree = btree.NewBTreeGOptions(func(a, b orderedKey) bool { return a.key < b.key }, btree.Options{NoLocks: true})
		for _, k := range d.sorted(n) {
			o.tree.Load(orderedKey{view(d.key(k.id)), k.id})
		}
	case int(n) == o.tree.Len():
		return o.frozen
	default:
		for id := uint32(o.tree.Len()) + 1; id <= n; id++ {
			o.tree.Set(orderedKey{view(d.key(id)), id})
		}
	}
	o.frozen = o.tree.Copy()
	return o.frozen
}

type sortKey struct {
	head uint64 // eight bytes of the key, which decide most comparisons without a cache miss
	id   uint32
}

// sorted returns the first n keys in byte order.
func (d *Memtable) sorted(n uint32) []sortKey {
	keys := make([]sortKey, n)
	for i := range keys {
		keys[i].id = uint32(i) + 1
	}
	d.sortFrom(keys, make([]sortKey, n), 0)
	return keys
}

// sortFrom sorts keys that agree on their first depth bytes, eight bytes at a time.
func (d *Memtable) sortFrom(keys, scratch []sortKey, depth int) {
	const few = 8
	longer := false
	for i := range keys {
		var head [8]byte
		if key := d.key(keys[i].id); len(key) > depth {
			copy(head[:], key[depth:])
			longer = true
		}
		keys[i].head = binary.BigEndian.Uint64(head[:])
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
