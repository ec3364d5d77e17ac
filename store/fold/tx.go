package fold

import (
	"errors"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/store"
)

// These bound what a record takes in a batch beyond its key and value.
const (
	leastRecordOverhead = 7
	recordOverhead      = 24
	eraseOverhead       = 16 // An erasure's header takes so many more.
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

	scans scans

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
	erased  bool // An erasure is staged: as this write, or ahead of the value.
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

// Erase is Delete that also takes the key's past in Target with it, as store.Batch.Erase does. Call it
// for an event that is Erased. On a Kafka-backed Target it stops the projection with errors.ErrUnsupported.
func (tx *Tx) Erase(key string) {
	tx.set(key, version{written: true, erased: true})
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
	size := e.records()*int64(len(e.key)+recordOverhead) + int64(len(e.value))
	if e.erased {
		size += eraseOverhead
	}
	return size
}

// records is how many stageAs adds.
func (v version) records() int64 {
	if v.erased && v.exists {
		return 2
	}
	return 1
}

func (tx *Tx) set(key string, after version) {
	e := tx.entry(key)
	after.erased = after.erased || e.erased && !tx.keepsAll // A later write must not take the erasure's place.
	tx.journal = append(tx.journal, write{entry: e, before: e.version, after: after})
	if e.written && !tx.keepsAll {
		tx.writeBytes -= e.size()
		tx.records -= e.records()
	}
	e.version = after
	tx.writeBytes += e.size()
	tx.records += e.records()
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
func (tx *Tx) stage(b *cursor.Write) {
	for i := range tx.scans.spans {
		b.Expect(commit.Expectation{Span: &tx.scans.spans[i]})
	}
	for _, e := range tx.order {
		if e.read {
			b.Expect(commit.Expectation{Key: e.key, Offset: e.offset})
		}
		if e.written && !tx.keepsAll {
			e.stageAs(b, e.key)
		}
	}
	for _, w := range tx.journal {
		w.after.stageAs(b, w.entry.key)
	}
}

func (v version) stageAs(b *cursor.Write, key string) {
	if v.erased {
		b.Erase(key)
	}
	if v.exists || !v.erased {
		b.Set(key, v.value)
	}
}

// reset empties tx for the next commit to target.
func (tx *Tx) reset(target *store.Table, keepsAll bool) {
	clear(tx.entries)
	clear(tx.order)
	*tx = Tx{target: target, keepsAll: keepsAll, entries: tx.entries, order: tx.order[:0]}
}
