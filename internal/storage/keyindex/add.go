package keyindex

import (
	"hash/maphash"
	"math"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// An addition is a record on its way into a memtable. They go in groups, whose cache misses overlap.
type addition struct {
	bytes []byte
	tag   uint64
	memtableEntry
}

// Added is what else a batch has brought.
type Added struct {
	ErasureEnd int64 // It is one above the last erasure, or 0.
	Deadline   int64 // It is the earliest, or math.MaxInt64.
	Unusual    bool  // A record may have a reserved key, or headers.
}

// Add notes the records of the batch that r has moved to, whose offsets are above all before them.
// It shows each key to seeKey, unless that is nil.
func (d *Memtable) Add(r *partition.Reader, seeKey func([]byte)) Added {
	added := Added{Deadline: math.MaxInt64}
	d.logBytes.Add(max(r.Batch.Size(), int64(r.PayloadSize())))
	if len(d.predecoded) > 0 && &d.predecoded[0] == &r.Batch[0] && d.group[0].offset == r.Batch.BaseOffset() {
		d.addGroup(seeKey, &added)
		return added
	}
	d.forget()
	alone := r.NextAlone()
	if alone { // It has no others to overlap with.
		d.add(r.Key, maphash.Bytes(d.seed, r.Key)>>32, memtableEntry{offset: r.Offset, hint: r.Hint(), kind: Value})
		if seeKey != nil {
			seeKey(r.Key)
		}
		return added
	}
	for more := true; more; {
		more = d.gather(r)
		d.addGroup(seeKey, &added)
	}
	return added
}

// addGroup is Add for the records in the group, which it empties.
func (d *Memtable) addGroup(seeKey func([]byte), added *Added) {
	added.Unusual = added.Unusual || d.unusual
	for i := range d.group {
		a := &d.group[i]
		d.add(a.bytes, a.tag, a.memtableEntry)
		switch {
		case a.kind == Value || !isDerived(a.bytes):
			if seeKey != nil {
				seeKey(a.bytes)
			}
		case a.kind == Erasure:
			added.ErasureEnd = a.offset + 1
		default:
			added.Deadline = min(added.Deadline, deadlineOf(a.bytes))
			d.hasDeadlines.Store(true)
		}
	}
	d.forget()
}

// forget empties the group, which points into a batch.
func (d *Memtable) forget() {
	clear(d.group)
	d.group, d.predecoded, d.unusual = d.group[:0], nil, false
}

// WorthPredecoding reports whether b is for Predecode. Fewer records would not repay starting the disk
// early, and more would take much memory, at 64 bytes each. Add would decompress a batch again.
func WorthPredecoding(b batch.Batch) bool {
	return b.Count() >= 128 && b.Count() <= 4096 && b.Codec() == batch.None
}

// Predecode does the part of the next Add that changes nothing, for a caller who is waiting for the
// disk. It must not run beside Add, and the batch must stay as it is until then.
func (d *Memtable) Predecode(r *partition.Reader) {
	d.forget()
	for more := true; more; {
		more = d.gather(r)
	}
	if r.Err() == nil && len(d.group) > 0 { // Else Add meets the same error, and reports it.
		d.predecoded = r.Batch
	}
}

// gather appends the batch's next few records to the group, and reports whether more may follow. It
// gives most of those whose keys the memtable has their ids, in stages whose cache misses overlap.
func (d *Memtable) gather(r *partition.Reader) bool {
	slots, first := *d.slots.Load(), len(d.group)
	for len(d.group) < first+lookahead && r.NextInBatch() {
		d.unusual = d.unusual || len(r.Headers) > 0 || batch.Reserved(r.Key)
		if r.Key == nil || isDerived(r.Key) { // Only a broker's other clients could write such a key.
			continue
		}
		entry := memtableEntry{offset: r.Offset, hint: r.Hint(), kind: KindOf(&r.Record)}
		for key := r.Key; key != nil; {
			tag := maphash.Bytes(d.seed, key) >> 32
			prefetch.Value(&slots[home(tag, len(slots))])
			d.group = append(d.group, addition{key, tag, entry})
			if entry.kind == Value || isDerived(key) {
				break
			}
			key = derivedKey(&r.Record, entry.kind)
		}
	}
	group := d.group[first:]
	if len(group) < 2 {
		return false
	}
	for i := range group {
		group[i].key = firstTagged(slots, group[i].tag)
		if group[i].key != 0 {
			prefetch.Value(d.keys.at(group[i].key))
		}
	}
	for i := range group {
		if group[i].key != 0 {
			prefetch.Bytes(d.key(group[i].key), 0)
		}
	}
	for i := range group {
		if group[i].key != 0 && string(d.key(group[i].key)) != string(group[i].bytes) {
			group[i].key = 0
		}
	}
	return len(group) >= lookahead
}

// firstTagged returns the id of the first key that has a tag, or 0.
func firstTagged(slots []atomic.Uint64, tag uint64) uint32 {
	for i := home(tag, len(slots)); ; i = (i + 1) & (len(slots) - 1) {
		if slot := slots[i].Load(); slot == 0 || slot>>32 == tag {
			return uint32(slot)
		}
	}
}

// Prefetch starts loading the slot of a key that will soon be added.
func (d *Memtable) Prefetch(key string) {
	slots := *d.slots.Load()
	prefetch.Value(&slots[home(maphash.String(d.seed, key)>>32, len(slots))])
}

// add links an entry to its key, of which the entry may have the id already.
func (d *Memtable) add(key []byte, tag uint64, entry memtableEntry) {
	keyID := entry.key
	if keyID == 0 {
		keyID = d.intern(key, tag)
	}
	k := d.keys.at(keyID)
	id, e := d.entries.next()
	entry.previous, entry.key = k.latest.Load(), keyID
	*e = entry
	d.entries.len.Store(id)
	k.latest.Store(id)
}

// intern returns the id of a key, which may be new.
func (d *Memtable) intern(key []byte, tag uint64) uint32 {
	id, slot := d.probe(tag, AsString(key))
	if id != 0 {
		return id
	}
	id, k := d.keys.next()
	k.bytes = d.arena.add(key)
	d.keyBytes.Add(int64(len(key)))
	d.keys.len.Store(id)
	slot.Store(tag<<32 | uint64(id))
	if slots := *d.slots.Load(); int(id) > len(slots)/2 {
		d.grow(slots)
	}
	return id
}
