package keyindex

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
)

// lookahead is how many keys' cache misses are overlapped.
const lookahead = 32

// Memtable holds the records from one offset on. One goroutine adds to it, and any number read it
// without a lock: it only appends, and links each entry to the key's previous one, so a reader
// steps over whatever lies at or beyond its end.
type Memtable struct {
	Start      int64
	generation int64 // the log's, when the memtable was begun

	// The hash is keyed at random, so no choice of keys can flood the table.
	seed    maphash.Seed
	slots   atomic.Pointer[[]atomic.Uint64] // the hash's top half, then the key's id; at most half full
	keys    chunks[memtableKey]
	entries chunks[memtableEntry]
	arena   arena
	// logBytes counts the batches as they are after decompression, and keyBytes the distinct keys.
	logBytes, keyBytes atomic.Int64
	hasDeadlines       atomic.Bool
	order              order

	// Only the goroutine that adds uses these.
	group      []addition
	predecoded batch.Batch // whose records group holds, if not nil
	unusual    bool        // This is Added.Unusual of the records gathered for the group.
}

type memtableKey struct {
	latest atomic.Uint32 // an entry's id
	bytes  span
}

type memtableEntry struct {
	offset        int64
	hint          locator.Hint
	previous, key uint32
	kind          Kind
}

// NewMemtable returns an empty memtable for the records from start on.
func NewMemtable(start, generation int64) *Memtable {
	d := &Memtable{Start: start, generation: generation, seed: maphash.MakeSeed()}
	slots := make([]atomic.Uint64, 16)
	d.slots.Store(&slots)
	return d
}

// Size is how much some memtables hold, and so what an opening would have to replay.
type Size struct{ Records, LogBytes, HeapBytes int64 }

// Size measures the memtable.
func (d *Memtable) Size() Size {
	const entryBytes, keyBytes = 32, 48 // A key also has its slots, and its place in the order.
	entries := int64(d.entries.len.Load())
	return Size{entries, d.logBytes.Load(), entries*entryBytes + int64(d.keys.len.Load())*keyBytes + d.keyBytes.Load()}
}

// probe returns the key's id, or 0 and the slot that it would take.
func (d *Memtable) probe(tag uint64, key string) (uint32, *atomic.Uint64) {
	slots := *d.slots.Load()
	for i := home(tag, len(slots)); ; i = (i + 1) & (len(slots) - 1) {
		slot := slots[i].Load()
		if slot == 0 || slot>>32 == tag && string(d.key(uint32(slot))) == key {
			return uint32(slot), &slots[i]
		}
	}
}

// home keeps slots in the order of their tags, so that growing reads and writes in sequence.
func home(tag uint64, slots int) int { return int(tag * uint64(slots) >> 32) }

func (d *Memtable) grow(old []atomic.Uint64) {
	plain := make([]uint64, 2*len(old))
	for i := range old {
		if slot := old[i].Load(); slot != 0 {
			j := home(slot>>32, len(plain))
			for plain[j] != 0 {
				j = (j + 1) & (len(plain) - 1)
			}
			plain[j] = slot
		}
	}
	// No one else sees the new table yet, so it was filled without an atomic store for each slot.
	slots := unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&plain[0])), len(plain))
	d.slots.Store(&slots)
}

func (d *Memtable) find(key string) uint32 {
	if d.keys.len.Load() == 0 {
		return 0
	}
	id, _ := d.probe(maphash.String(d.seed, key)>>32, key)
	return id
}

func (d *Memtable) key(id uint32) []byte { return d.arena.at(d.keys.at(id).bytes) }

func (d *Memtable) prefetchKey(id uint32) {
	prefetch.Bytes(d.key(id), 0)
	if e := d.entry(d.keys.at(id).latest.Load()); e != nil {
		prefetch.Value(e)
	}
}

// before returns the key's last entry below end, or nil. Key id 0 has none.
func (d *Memtable) before(keyID uint32, end int64) *memtableEntry {
	if keyID == 0 {
		return nil
	}
	e := d.entry(d.keys.at(keyID).latest.Load())
	for e != nil && e.offset >= end {
		e = d.entry(e.previous)
	}
	return e
}

func (d *Memtable) entry(id uint32) *memtableEntry {
	if id == 0 {
		return nil
	}
	return d.entries.at(id)
}

func (d *Memtable) version(e *memtableEntry) Version {
	if e == nil {
		return Version{}
	}
	return Version{e.offset, e.hint, e.kind, d.generation}
}

func (d *Memtable) latest(keyID uint32, end int64) Version { return d.version(d.before(keyID, end)) }

// appendVersions is Index.Versions. Versions are linked newest first, so the oldest cost a walk over the rest.
func (d *Memtable) appendVersions(page []Version, keyID uint32, from, end int64, reverse bool) []Version {
	newest, first := d.before(keyID, end), len(page)
	if !reverse {
		room := cap(page) - len(page)
		for e := newest; e != nil && e.offset >= from; e, room = d.entry(e.previous), room-1 {
			if room <= 0 {
				newest = d.entry(newest.previous)
			}
		}
	}
	for e := newest; e != nil && e.offset >= from && len(page) < cap(page); e = d.entry(e.previous) {
		page = append(page, d.version(e))
	}
	if !reverse {
		slices.Reverse(page[first:])
	}
	return page
}

// AsString returns bytes as a string, for a use that ends before they change.
func AsString(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }
