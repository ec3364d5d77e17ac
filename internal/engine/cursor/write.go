package cursor

import (
	"cmp"
	"context"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/strictpack"
)

// A Write is an atomic change that happens only while a cursor stands where its owner last saw it. As
// with a store.Batch, what is wrong with an argument is reported at the end, by Commit.
type Write struct {
	table   *table.Table
	key     string
	now     int64
	builder batch.Builder
	write   commit.Write
	err     error
}

// Begin empties w for a change to t, on condition that the named cursor is at a position.
func (w *Write) Begin(t *table.Table, name string, at changes.Position) {
	_, settings := t.Settings()
	w.table, w.key, w.now, w.err = t, batch.CursorPrefix+name, t.Env().Clock.Now().UnixMilli(), nil
	w.builder.Reset(0, settings.Codec())
	value, _ := at.Stored()
	w.write = commit.Write{Expect: append(w.write.Expect[:0], commit.Expectation{Key: w.key, ByValue: true, Value: value})}
}

// Move stores the cursor's new position, with a note unless that is nil. The zero position removes the cursor.
func (w *Write) Move(to changes.Position, note *Note) {
	value, headers := to.Stored()
	if note != nil {
		data, err := strictpack.Marshal(note)
		w.err, headers = cmp.Or(w.err, err), headers.Add(noteHeader, data)
	}
	w.add(w.key, value, headers)
}

// Expect adds a condition.
func (w *Write) Expect(e commit.Expectation) { w.write.Expect = append(w.write.Expect, e) }

// Set gives a user's key a value, or deletes it if value is nil.
func (w *Write) Set(key string, value []byte) {
	w.err = cmp.Or(w.err, batch.CheckKey(key))
	w.add(key, value, nil)
}

// Erase is store.Batch.Erase.
func (w *Write) Erase(key string) {
	w.err, w.write.Sync = cmp.Or(w.err, batch.CheckKey(key)), true
	w.add(key, nil, batch.EraseHeaders)
}

func (w *Write) add(key string, value []byte, headers batch.Headers) {
	w.builder.Add(&batch.Record{Offset: int64(w.builder.Len()), Time: w.now, Key: []byte(key), Value: value, Headers: headers})
}

// Commit writes the change. It is ErrConflict if the cursor has moved, or another condition fails.
func (w *Write) Commit(ctx context.Context) error {
	if w.err == nil && w.builder.Len() > 0 {
		w.write.Batch, w.err = w.builder.Finish()
	}
	if w.err != nil {
		return w.err
	}
	return w.table.Write(ctx, &w.write)
}
