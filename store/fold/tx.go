package fold

import (
	"errors"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/store"
)

// These bound what a record takes in a batch beyond its key and value.
const (
	leastRecordOverhead = 7
	recordOverhead      = 24
)

// Tx is a projection's Target as its Apply sees it: it shows its own writes, and those of earlier
// events. It is valid only during that call, and is not for concurrent use.
//
// The zero Tx is an empty table in memory, for unit tests of Apply.
type Tx struct {
	target   *store.Table // nil in the zero Tx
	keepsAll bool         // Target keeps history, so it gets every write and not only a key's last

	entries map[string]*entry
	order   []*entry // by first use, so that the same events always give the same batch
	recent  *entry   // spares the second lookup of a Get and Put of one key

	// journal holds the writes of the current event, from index settled on, so that they can be
	// undone. Earlier ones remain only if keepsAll.
	journal []write
	settled int

	readErr    error // a failed read fails the event, even if Apply ignores it
	readBytes  int64
	writeBytes int64 // no less than the records will take, uncompressed
	records    int64 // that stage will add
}

// An entry is what a Tx knows about one key.
type entry struct {
	key string
	version
	read   bool  // it was read from Target, so the commit must expect offset
	offset int64 // of the record that was read, or store.Absent
}

type version struct {
	value   []byte
	exists  bool
	written bool
}

type write struct {
	entry         *entry
	before, after version
}

// Get returns a copy of key's value, or store.ErrNotFound.
func (tx *Tx) Get(key string) ([]byte, error) {
	e := tx.entry(key)
	if !e.read && !e.written && tx.target != nil {
		if err := tx.load(e); err != nil {
			return nil, err
		}
	}
	if !e.exists {
		return nil, fmt.Errorf("%w: key %q", store.ErrNotFound, key)
	}
	return clone(e.value), nil
}

// Put stores a copy of value under key. A key or value that Target refuses stops the projection
// before this event.
func (tx *Tx) Put(key string, value []byte) {
	tx.set(key, version{value: clone(value), exists: true, written: true})
}

// Delete removes key. Deleting an absent key is no error.
func (tx *Tx) Delete(key string) {
	tx.set(key, version{written: true})
}

func clone(value []byte) []byte {
	copied := make([]byte, len(value))
	copy(copied, value)
	return copied
}

func (tx *Tx) entry(key string) *entry {
	if tx.recent != nil && tx.recent.key == key {
		return tx.recent
	}
	e := tx.entries[key]
	if e == nil {
		if tx.entries == nil {
			tx.entries = make(map[string]*entry)
		}
		e = &entry{key: key}
		tx.entries[key] = e
		tx.order = append(tx.order, e)
	}
	tx.recent = e
	return e
}

func (tx *Tx) load(e *entry) error {
	r, err := tx.target.Get(e.key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		tx.readErr = err
		return err
	}
	e.read, e.offset = true, r.Offset
	e.version = version{value: r.Value, exists: err == nil}
	tx.readBytes += e.size()
	return nil
}

func (e *entry) size() int64 {
	return int64(len(e.key) + len(e.value) + recordOverhead)
}

func (tx *Tx) set(key string, after version) {
	e := tx.entry(key)
	tx.journal = append(tx.journal, write{entry: e, before: e.version, after: after})
	if e.written && !tx.keepsAll {
		tx.writeBytes -= e.size()
		tx.records--
	}
	e.version = after
	tx.writeBytes += e.size()
	tx.records++
}

// leastWriteBytes is no more than the records will take, uncompressed.
func (tx *Tx) leastWriteBytes() int64 {
	return tx.writeBytes - tx.records*(recordOverhead-leastRecordOverhead)
}

// unsettled returns the writes of the current event.
func (tx *Tx) unsettled() []write {
	return tx.journal[tx.settled:]
}

// settle accepts the current event.
func (tx *Tx) settle() {
	if !tx.keepsAll {
		tx.journal = tx.journal[:0]
	}
	tx.settled = len(tx.journal)
}

// undo takes back the current event's writes. After it, tx is good only for stage and reset.
func (tx *Tx) undo() {
	for _, w := range slices.Backward(tx.unsettled()) {
		w.entry.version = w.before
	}
	tx.journal = tx.journal[:tx.settled]
}

// stage adds the settled writes to b, on condition that nothing they were computed from has changed.
func (tx *Tx) stage(b *store.Batch) {
	for _, e := range tx.order {
		if e.read {
			b.Expect(e.key, e.offset)
		}
		if e.written && !tx.keepsAll {
			e.stageAs(b, e.key)
		}
	}
	for _, w := range tx.journal {
		w.after.stageAs(b, w.entry.key)
	}
}

func (v version) stageAs(b *store.Batch, key string) {
	if v.exists {
		b.Put(key, v.value)
	} else {
		b.Delete(key)
	}
}

// reset empties tx for the next commit to target.
func (tx *Tx) reset(target *store.Table, keepsAll bool) {
	clear(tx.entries)
	clear(tx.order)
	*tx = Tx{target: target, keepsAll: keepsAll, entries: tx.entries, order: tx.order[:0]}
}
