// Package cursor has what projections and consumers need of cursors beyond the API of store: a note
// that is stored with the position, writes that are guarded by more than single keys, and the status
// of consumers as any process can read it.
package cursor

import (
	"fmt"
	"strings"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/strictpack"
)

// noteHeader holds a Note in a cursor's record, as msgpack.
const noteHeader = batch.ReservedPrefix + "note"

// A Note is what a cursor's owner stores beside its position. A move without one removes it.
type Note struct {
	// Source is the table that a consumer reads, with its partition. No other cursor has one.
	Source string `msgpack:"source,omitempty"`
	// Lag is the consumer's when the note was written. It stands in where Source is in another store.
	Lag int64 `msgpack:"lag,omitempty"`
	// Error is why the consumer's last attempt failed, if it did.
	Error string `msgpack:"error,omitempty"`

	// Clearing is the prefix that a projection's unfinished reset is deleting.
	Clearing []byte `msgpack:"clearing,omitempty"`
}

// A Cursor is a named position with its note.
type Cursor struct {
	Name string
	At   changes.Position
	Note Note
}

// Read returns the cursor of that name. One that t does not have is at the zero position.
func Read(t *table.Table, name string) (Cursor, error) {
	var raw stored
	found, err := t.States().Get(batch.CursorPrefix+name, func(r batch.Record) { raw = copyOf(&r) })
	if !found {
		return Cursor{Name: name}, err
	}
	return raw.parse()
}

// stored is a cursor's record, copied out of the log.
type stored struct{ key, position, note string }

func copyOf(r *batch.Record) stored {
	s := stored{key: string(r.Key), position: changes.CursorText(r)}
	for key, value := range r.Headers.All() {
		if string(key) == noteHeader {
			s.note = string(value)
		}
	}
	return s
}

func (s stored) parse() (Cursor, error) {
	c := Cursor{Name: strings.TrimPrefix(s.key, batch.CursorPrefix)}
	err := c.At.UnmarshalText([]byte(s.position))
	if err == nil && s.note != "" {
		err = strictpack.Unmarshal([]byte(s.note), &c.Note)
	}
	if err != nil {
		return c, fmt.Errorf("reading cursor %.200q: %w", c.Name, err)
	}
	return c, nil
}
