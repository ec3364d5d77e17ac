package store

import (
	"context"
	"errors"
	"iter"

	"github.com/foldlog/foldlog/internal/engine/changes"
)

// Subscribe gives the changes to keys under prefix in offset order, none twice, until ctx ends (its
// error is yielded). Unless the table keeps history, a value already overwritten may be skipped, so
// give messages keys of their own. A subscriber is a cursor on the log: however slow, it holds no
// queue and no file, and delays no writer. Where a mirror built from its events could go wrong, it
// gets ErrGap: when retention has passed it, or a tombstone that it needed has expired.
func (t *Table) Subscribe(ctx context.Context, prefix string, from Position) iter.Seq2[Event, error] {
	engine := t.engine()
	start, early := changes.Fix(engine.States(), from.engine())
	return func(yield func(Event, error) bool) {
		at, err := start, early
		if err == nil {
			err = engine.Reach(ctx, start)
		}
		if err == nil {
			var e Event
			at, err = engine.Subscribers().Subscribe(ctx, engine.States(), prefix, start, func(raw *changes.Event) bool {
				e.Kind, e.Next, e.More = Kind(raw.Kind), Position(raw.Next), raw.More
				if e.Kind == KindPut || e.Kind == KindDelete {
					e.load(&raw.Record, nil) // It gets no slab, because a mirror keeps a few of many records for long.
				} else {
					e.Record = Record{Offset: raw.Record.Offset}
				}
				return yield(e, nil)
			})
		}
		if !errors.Is(err, changes.ErrStopped) {
			yield(Event{Record: Record{Offset: Absent}, Next: Position(at)}, err)
		}
	}
}
