package sim

import (
	"bytes"
	"context"
	"errors"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// The consumer reads the projection's source, and keeps its cursor in the projection's target.
const consumerName = "outbox"

// consumed is what the world outside the machine has seen of the consumer. No crash takes it back.
type consumed struct {
	handled int64 // Handle has succeeded for every event below this offset.
	handed  int64 // Handle has been given events up to this offset, so the source must keep them.
	saved   int64 // An orderly stop has acknowledged the cursor at this offset.
}

// consume hands over the events that are new, and lets some attempts fail.
func consume(r *run, source *store.Table, t *tableModel) error {
	return consumeFailing(pick(r.rng, 0, 0, 1, 3))(r, source, t)
}

// consumeFailing runs the consumer up to the last event. So many calls of Handle fail first.
func consumeFailing(failures int) tableStep {
	return func(r *run, source *store.Table, t *tableModel) error {
		r.note("consume, with %d failures", failures)
		r.attempt.needsRoom = true
		cursors, err := r.store.Table(targetTable, &store.Config{SegmentBytes: 1 << 10})
		if err != nil {
			return err
		}
		r.tables[targetTable] = cursors
		cursor, err := cursors.Cursor(consumerName)
		if err != nil {
			return err
		}
		var due []store.Record
		for _, rec := range t.log(t.acked, 0).records {
			if rec.Offset >= cursor.Offset() {
				due = append(due, rec.Record)
			}
		}
		if len(due) == 0 {
			return nil // Run would wait.
		}
		ctx, stop := context.WithCancel(r.ctx)
		defer stop()
		h := &handler{run: r, due: due, failures: failures, stop: stop}
		err = (&fold.Consumer{Name: consumerName, Source: source, Cursors: cursors, Handle: h.handle}).Run(ctx)
		if h.broken != nil {
			return h.broken
		}
		if err != context.Canceled { //nolint:errorlint // An orderly stop returns the bare error.
			return err
		}
		r.model.consumed.saved = due[len(due)-1].Offset + 1
		return r.checkConsumer()
	}
}

// A handler checks that one Run gives it each event from the cursor on, in order, and stops the Run at the last.
type handler struct {
	run      *run
	due      []store.Record
	failures int
	stop     func()
	broken   error
}

func (h *handler) handle(_ context.Context, events []store.Event) error {
	for i, ev := range events {
		if i >= len(h.due) || ev.Offset != h.due[i].Offset || ev.Key != h.due[i].Key || !bytes.Equal(ev.Value, h.due[i].Value) {
			h.broken = violation("the consumer got key %q at offset %d out of turn", ev.Key, ev.Offset)
			h.stop()
			return h.broken
		}
	}
	seen, end := &h.run.model.consumed, events[len(events)-1].Offset+1
	seen.handed = max(seen.handed, end)
	if h.failures > 0 {
		h.failures--
		return errors.New("the other side is down")
	}
	seen.handled, h.due = max(seen.handled, end), h.due[len(events):]
	if len(h.due) == 0 {
		h.stop()
	}
	return nil
}

// checkConsumer holds after any crash: the cursor has passed no event that was not handled, and no event
// that was handed over is lost.
func (r *run) checkConsumer() error {
	seen := r.model.consumed
	if source := r.tables[sourceTable]; source != nil && source.Stats().EndOffset < seen.handed {
		return violation("the consumer was handed events up to %d, and its source ends at %d", seen.handed, source.Stats().EndOffset)
	}
	var at int64
	if cursors := r.tables[targetTable]; cursors != nil {
		cursor, err := cursors.Cursor(consumerName)
		if err != nil {
			return err
		}
		at = cursor.Offset()
	}
	if at < seen.saved || at > seen.handled {
		return violation("the consumer is at %d, having acknowledged %d and handled %d", at, seen.saved, seen.handled)
	}
	return nil
}
