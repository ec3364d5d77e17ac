package store

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// Get returns the key's record. A miss is ErrNotFound with a Record whose Offset is Absent, ready
// for Batch.Expect.
func (t *Table) Get(key string) (r Record, err error) {
	found, err := t.states().Get(key, func(raw batch.Record) { r.loadKeyed(&raw, key, clone(raw.Value)) })
	if found && !batch.Reserved(key) {
		return r, nil
	}
	return t.miss(key, err)
}

// miss is the answer of a Get that has no record, because of err or else because there is none.
func (t *Table) miss(key string, err error) (Record, error) {
	// The key is judged last, because Kafka's clients can write one that Put would refuse.
	if err == nil {
		err = batch.CheckKey(key)
	}
	if err == nil {
		err = &missingKey{t.engine().Name(), key}
	}
	return Record{Offset: Absent}, err
}

// missingKey is ErrNotFound that makes its message only when asked, since a miss is no rarity.
type missingKey struct{ table, key string }

func (e *missingKey) Error() string {
	return fmt.Sprintf("%v: table %s has no key %.200q", ErrNotFound, e.table, e.key)
}

func (e *missingKey) Unwrap() error { return ErrNotFound }

// Scan gives the live keys that start with prefix, in byte order, all as of one offset.
func (t *Table) Scan(prefix string) iter.Seq2[Record, error] {
	return t.Range(prefix, state.PrefixEnd(prefix))
}

// Range is Scan over [from, to), where "" leaves a side open.
func (t *Table) Range(from, to string) iter.Seq2[Record, error] {
	return t.pinned(func(s *state.State, yield func(Record, error) bool) error {
		return t.scan(s.Scan(state.Selection{Range: keyindex.Range{From: from, To: to}}, s.Now()), yield)
	})
}

// pinned makes an iterator of a read that holds one state from its start to its end.
func (t *Table) pinned(read func(*state.State, func(Record, error) bool) error) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		s, err := t.states().Pin()
		if err == nil {
			defer s.Release()
			err = read(s, yield)
		}
		if err != nil {
			yield(Record{Offset: Absent}, err)
		}
	}
}

func (t *Table) scan(scanner *state.Scanner, yield func(Record, error) bool) error {
	var page []Record
	var slab []byte
	add := func(raw batch.Record) {
		page = slices.Grow(page, 1)[:len(page)+1]
		page[len(page)-1].load(&raw, &slab)
	}
	for {
		page = page[:0]
		more, err := scanner.Page(add)
		for i := range page {
			if err := t.states().Closed(); err != nil {
				return err
			}
			if !yield(page[i], nil) {
				return nil
			}
		}
		if !more {
			return err
		}
	}
}

// History gives the key's records that the log still has, from offset from on, oldest first and
// deletes included. It costs the records that are taken, and not the size of the log.
func (t *Table) History(key string, from int64) iter.Seq2[Record, error] {
	return t.history(key, from, math.MaxInt64, false)
}

func (t *Table) history(key string, from, end int64, reverse bool) iter.Seq2[Record, error] {
	return t.pinned(func(s *state.State, yield func(Record, error) bool) error {
		if batch.Reserved(key) {
			return batch.CheckKey(key)
		}
		known := false
		for v, err := range s.Versions(key, from, end, reverse) {
			if err := cmp.Or(err, t.states().Closed()); err != nil {
				return err
			}
			var r Record
			found, err := s.Fetch(v, func(raw batch.Record) { r.loadKeyed(&raw, key, clone(raw.Value)) })
			if err != nil || found && !yield(r, nil) {
				return err
			}
			known = true
		}
		if known {
			return nil
		}
		return batch.CheckKey(key) // It is judged last, as in Get.
	})
}

// Cursor is the position stored under name by Batch.MoveCursor; the zero Position if there is none.
func (t *Table) Cursor(name string) (p Position, err error) {
	if err := checkCursorName(name); err != nil {
		return p, err
	}
	var text string
	found, err := t.states().Get(batch.CursorPrefix+name, func(raw batch.Record) { text = changes.CursorText(&raw) })
	if found {
		err = p.UnmarshalText([]byte(text))
	}
	return p, err
}
