package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Batch is written whole or not at all. The zero value is ready; it is not for concurrent use.
// What is wrong with an argument is reported by Table.Write.
type Batch struct {
	data    []byte // each record's key, value and encoded headers
	records []staged
	expect  []commit.Expectation
	cursors []cursorMove
	expires bool
	err     error
}

type staged struct {
	key, value, headers int // their lengths
	time                int64
	timed, deleted      bool
}

type cursorMove struct {
	name     string
	from, to Position
}

// Put sets a key. A nil value is an empty value, not a delete.
func (b *Batch) Put(key string, value []byte) { b.stage(key, value, nil, staged{}) }

// Delete removes a key. Deleting an absent key is no error.
func (b *Batch) Delete(key string) { b.stage(key, nil, nil, staged{deleted: true}) }

// Erase is a delete that also takes the key's past with it, even where history is kept: from reads
// at once, and from the files by the next Compact or within MaxCompactionLag. Its own tombstone,
// which has the key, goes TombstoneRetention after that. The batch is always synced.
func (b *Batch) Erase(key string) { b.stage(key, nil, batch.EraseHeaders, staged{deleted: true}) }

// Add is Put, or Delete if r.Deleted, with headers, an event time and a deadline. A zero Time is now, and one
// more than an hour ahead is ErrInvalid. Offset is ignored, and so is a delete's Expires.
func (b *Batch) Add(r Record) {
	if r.NoKey {
		b.fail(fmt.Errorf("%w: a record has NoKey, which only Kafka's clients may write; give it a key", ErrInvalid))
	}
	var headers batch.Headers
	for _, h := range r.Headers {
		b.fail(batch.CheckHeaderKey(h.Key))
		headers = headers.Add(h.Key, h.Value)
	}
	s := staged{deleted: r.Deleted, timed: !r.Time.IsZero(), time: batch.Millis(r.Time)}
	if r.Deleted {
		r.Value = nil
	} else if !r.Expires.IsZero() {
		headers, b.expires = headers.WithDeadline(batch.Millis(r.Expires)), true
	}
	b.stage(r.Key, r.Value, headers, s)
}

func (b *Batch) stage(key string, value, headers []byte, s staged) {
	b.fail(batch.CheckKey(key))
	s.key, s.value, s.headers = len(key), len(value), len(headers)
	b.data = append(append(append(b.data, key...), value...), headers...)
	b.records = append(b.records, s)
}

func (b *Batch) fail(err error) {
	if err != nil && b.err == nil {
		b.err = err
	}
}

// Expect makes the write fail with ErrConflict unless Get would give this offset for key, which is
// Absent if the key has no value.
func (b *Batch) Expect(key string, offset int64) {
	b.fail(batch.CheckKey(key))
	b.expect = append(b.expect, commit.Expectation{Key: key, Offset: offset})
}

// MoveCursor stores to under name, atomically with the batch; ErrConflict unless it stands at from.
// Cursors are no keys: reads and subscribers do not see them, and retention does not expire them.
// Each move takes an offset. Moving a cursor to the zero Position removes it.
func (b *Batch) MoveCursor(name string, from, to Position) {
	b.fail(checkCursorName(name))
	switch i := slices.IndexFunc(b.cursors, func(m cursorMove) bool { return m.name == name }); {
	case i < 0:
		b.cursors = append(b.cursors, cursorMove{name, from, to})
	case b.cursors[i].to == from:
		b.cursors[i].to = to
	default:
		b.fail(fmt.Errorf("%w: the batch has moved cursor %.200q to %s, and moves it again from %s; move it once",
			ErrConflict, name, b.cursors[i].to, from))
	}
}

func checkCursorName(name string) error {
	if most := batch.MaxKeyBytes - len(batch.CursorPrefix); name == "" || len(name) > most {
		return fmt.Errorf("%w: a cursor's name has %d bytes; use 1 to %d", ErrInvalid, len(name), most)
	}
	return nil
}

// Len is the number of puts and deletes.
func (b *Batch) Len() int { return len(b.records) }

// Reset empties the batch, and keeps its memory.
func (b *Batch) Reset() {
	*b = Batch{data: b.data[:0], records: b.records[:0], expect: b.expect[:0], cursors: b.cursors[:0]}
}

// encode fills in w. Cursors go first, so that the batch ends with its last record.
func (b *Batch) encode(w *writer, now time.Time) error {
	if b.err != nil {
		return b.err
	}
	w.Expect, w.Expires = append(w.Expect, b.expect...), b.expires
	ms := now.UnixMilli()
	for _, move := range b.cursors {
		key := batch.CursorPrefix + move.name
		from, _ := move.from.engine().Stored()
		to, headers := move.to.engine().Stored()
		w.Expect = append(w.Expect, commit.Expectation{Key: key, ByValue: true, Value: from})
		w.add(&batch.Record{Time: ms, Key: []byte(key), Value: to, Headers: headers})
	}
	data := b.data
	for i := range b.records {
		s := &b.records[i]
		r := batch.Record{Time: ms, Key: data[:s.key], Value: data[s.key:][:s.value], Headers: data[s.key+s.value:][:s.headers]}
		if s.timed {
			if err := batch.CheckTime(s.time, ms); err != nil {
				return fmt.Errorf("key %.200q: %w", r.Key, err)
			}
			r.Time = s.time
		}
		if s.deleted {
			r.Value = nil
		}
		w.add(&r)
		data = data[s.key+s.value+s.headers:]
	}
	return nil
}
