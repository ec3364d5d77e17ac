package store

import (
	"fmt"
	"iter"
	"math"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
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

// AppendValue appends the key's value to dst. A miss is ErrNotFound. With any error it returns dst as it was.
//
// It allocates nothing if dst has room and the record's segment is mapped. The newest segment is not in a
// read-only store, nor on Windows.
func (t *Table) AppendValue(dst []byte, key string) ([]byte, error) {
	longer := dst
	found, err := t.states().Get(key, func(raw batch.Record) { longer = append(dst, raw.Value...) })
	if found && !batch.Reserved(key) {
		return longer, nil
	}
	_, err = t.miss(key, err)
	return dst, err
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

// History gives the key's records that the log still has, from offset from on, oldest first and
// deletes included. It costs the records that are taken, and not the size of the log.
func (t *Table) History(key string, from int64) iter.Seq2[Record, error] {
	return t.history(key, from, math.MaxInt64, false)
}

// HistoryBefore is History newest first, of the records below offset before. Give math.MaxInt64 for all.
func (t *Table) HistoryBefore(key string, before int64) iter.Seq2[Record, error] {
	return t.history(key, 0, before, true)
}

func (t *Table) history(key string, from, end int64, reverse bool) iter.Seq2[Record, error] {
	return t.pinned(func(s *state.State, yield func(Record, error) bool) error {
		if batch.Reserved(key) {
			return batch.CheckKey(key)
		}
		known := false
		for v, err := range s.Versions(key, from, end, reverse) {
			if err == nil {
				err = t.states().Closed()
			}
			if err != nil {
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
