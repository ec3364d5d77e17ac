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
	return t.SubscribeWith(ctx, SubscribeOptions{Prefix: prefix, From: from})
}

// SubscribeOptions say which changes a subscription gives, and how. The zero value is all that the log has.
type SubscribeOptions struct {
	Prefix string
	From   Position
	Borrow bool // Value and Headers last only until the loop's body returns
	// IgnoreRemovedDeletes goes on where the log has expired a tombstone that the reader has yet to see, in place
	// of ErrGap. That suits an outbox or an audit, and would leave a mirror with a deleted key. Retention that has
	// passed the reader is still ErrGap.
	IgnoreRemovedDeletes bool
}

// SubscribeWith is Subscribe with options. A Key is always the caller's to keep.
func (t *Table) SubscribeWith(ctx context.Context, opts SubscribeOptions) iter.Seq2[Event, error] {
	engine := t.engine()
	start, early := changes.Fix(engine.States(), opts.From.engine())
	wanted := changes.Options{Prefix: opts.Prefix, From: start, IgnoreRemovedDeletes: opts.IgnoreRemovedDeletes}
	return func(yield func(Event, error) bool) {
		at, err := start, early
		if err == nil {
			err = engine.Reach(ctx, start)
		}
		if err == nil {
			var e Event
			var slab []byte
			at, err = engine.Subscribers().Subscribe(ctx, engine.States(), wanted, func(raw *changes.Event) bool {
				e.Kind, e.More, e.Expired, e.Erased = Kind(raw.Kind), raw.More, raw.Record.Expires(), raw.Record.Erases()
				switch {
				case e.Kind != KindPut && e.Kind != KindDelete:
					e.Record = Record{Offset: raw.Record.Offset}
				case opts.Borrow:
					e.borrow(&raw.Record, raw.Record.Value, &slab) // The subscription has copied its batch.
				default:
					e.load(&raw.Record, nil) // It gets no slab, because a mirror keeps a few of many records for long.
				}
				e.Next = Position(*raw.Next)
				return yield(e, nil)
			})
		}
		if !errors.Is(err, changes.ErrStopped) {
			yield(Event{Record: Record{Offset: Absent}, Next: Position(at)}, err)
		}
	}
}
