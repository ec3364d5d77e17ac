package fold

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/engine/changes"
	"github.com/foldlog/foldlog/internal/engine/cursor"
	"github.com/foldlog/foldlog/store"
)

const (
	// One call of Handle gets at most so many events, and no more once they have so many bytes.
	maxHandled      = 1024
	maxHandledBytes = 1 << 20

	// The pause after a failure doubles from the first to the last.
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 30 * time.Second

	// lastSaveLimit is how long a Run whose context has ended tries to save what it has handled.
	lastSaveLimit = 5 * time.Second

	// maxErrorBytes is how much of an error is stored with the cursor.
	maxErrorBytes = 400
)

// Consumer hands each put and delete of Source to a function that has side effects, in order and at
// least once. It is the reading half of an outbox.
//
// A compacted Source skips the values that were overwritten before the consumer came to them. To get
// every message, give each a key of its own, or have Source keep history.
//
// A new consumer starts with the oldest record that Source still has. `foldlog stat` and package metrics
// show its lag and its last error, which it stores with its cursor. It writes nothing while Source is idle,
// unless retention passes the cursor's own record.
type Consumer struct {
	// Name names the cursor in Cursors. Two consumers of one name share it, and may each get an event.
	Name string

	// Source and Cursors may be the same table, or in different stores. Cursors must be writable.
	Source, Cursors *store.Table

	// Prefix selects the keys of Source that Handle gets.
	Prefix string

	// Handle gets one or more events, which are its to keep, once Source has synced them. A read-only
	// store cannot sync, so there that is up to the writer's flush settings.
	//
	// After an error or a panic it is called again from the same event on, with half as many, after a pause
	// that doubles from 100 ms to 30 s. No event is ever skipped. A crash can repeat the last call too.
	Handle func(ctx context.Context, events []store.Event) error

	// IgnoreRemovedDeletes goes on, in place of store.ErrGap, where Source has expired a tombstone that
	// Handle has yet to get. See store.SubscribeOptions.
	IgnoreRemovedDeletes bool
}

// Run handles events as they arrive, and saves the cursor after each call that succeeds. It returns ctx's
// error when that ends, or an error of either table, such as store.ErrGap. Calling it again resumes from
// the cursor.
func (c *Consumer) Run(ctx context.Context) error {
	err := c.run(ctx)
	if ended(ctx, err) {
		return ctx.Err()
	}
	return fmt.Errorf("consumer %q: %w", c.Name, err)
}

func (c *Consumer) run(ctx context.Context) error {
	if c.Name == "" || c.Source == nil || c.Cursors == nil || c.Handle == nil {
		return fmt.Errorf("%w: Name, Source, Cursors or Handle is missing; set all four", store.ErrInvalid)
	}
	// A consumer that cannot save would repeat its side effects at every start.
	if err := engineOf(c.Cursors).Writable(); err != nil {
		return err
	}
	if err := engineOf(c.Cursors).CatchUp(ctx); err != nil {
		return err
	}
	if _, err := c.Cursors.Cursor(c.Name); err != nil { // This also judges the name.
		return err
	}
	d := &delivery{Consumer: c, limit: maxHandled, backoff: firstBackoff}
	err := d.rewind()
	for err == nil {
		err = d.step(ctx)
		if errors.Is(err, store.ErrConflict) { // Another consumer of this name has moved the cursor.
			err = d.rewind()
		}
	}
	if errors.Is(err, store.ErrGap) {
		err = fmt.Errorf("cannot continue from its cursor (%w); to go on without what is lost, remove the cursor "+
			"with Batch.MoveCursor", err)
		_ = d.save(ctx, d.next, err) // This is for the operator. The caller hears of the gap either way.
	}
	return err
}

// A delivery is one call of Consumer.Run. It starts no goroutine.
//
// Invariant: Handle has succeeded for every event before next, and the stored cursor is never beyond next.
type delivery struct {
	*Consumer
	saved, next store.Position
	note        cursor.Note // as it was last saved
	savedAt     time.Time

	limit   int // the most events for the next call
	backoff time.Duration
}

// rewind goes to the stored cursor, or with none, to the start of Source.
func (d *delivery) rewind() error {
	stored, err := cursor.Read(engineOf(d.Cursors), d.Name)
	d.saved, d.next, d.note = store.Position(stored.At), store.Position(stored.At), stored.Note
	if err == nil && d.saved == store.Oldest() {
		d.next, err = startOf(d.Source)
	}
	return err
}

// step makes one call of Handle, or waits. Each attempt reads its events anew, so none gets an erased value.
func (d *delivery) step(ctx context.Context) error {
	events, end, err := d.read(ctx)
	if err != nil {
		return err
	}
	if len(events) == 0 {
		d.next = end
		return d.idle(ctx)
	}
	if err := d.Source.Sync(); err != nil {
		return err
	}
	if d.saved == store.Oldest() { // From now on the consumer shows in stat, and retention cannot pass it unnoticed.
		if err := d.save(ctx, d.next, nil); err != nil {
			return err
		}
	}
	if err := d.handle(ctx, events); err != nil {
		d.limit = max(len(events)/2, 1) // This closes in on an event that always fails.
		return d.backOff(ctx, err)
	}
	d.next, d.limit, d.backoff = end, min(2*d.limit, maxHandled), firstBackoff
	err = d.save(ctx, end, nil)
	if ended(ctx, err) { // An orderly stop should repeat nothing.
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveLimit)
		defer cancel()
		return cmp.Or(d.save(last, end, nil), err)
	}
	return err
}

func (d *delivery) options() store.SubscribeOptions {
	return store.SubscribeOptions{Prefix: d.Prefix, From: d.next, IgnoreRemovedDeletes: d.IgnoreRemovedDeletes}
}

// read returns the events for one call without waiting for any, and the position after them.
func (d *delivery) read(ctx context.Context) (events []store.Event, end store.Position, _ error) {
	size := 0
	for ev, err := range d.Source.SubscribeWith(ctx, d.options()) {
		if err != nil {
			return nil, end, err
		}
		end = ev.Next
		if isChange(&ev) {
			events, size = append(events, ev), size+len(ev.Key)+len(ev.Value)
			for _, h := range ev.Headers {
				size += len(h.Key) + len(h.Value)
			}
		}
		if ev.Kind == store.KindCaughtUp || len(events) >= d.limit || size >= maxHandledBytes {
			break
		}
	}
	return events, end, nil
}

func (d *delivery) handle(ctx context.Context, events []store.Event) (err error) {
	what := fmt.Sprintf("key %.100q at offset %d", events[0].Key, events[0].Offset)
	if len(events) > 1 {
		what = fmt.Sprintf("%d events from %s", len(events), what)
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("handling %s: %w", what, err)
		}
	}()
	defer panicAsError(&err)
	return d.Handle(ctx, events)
}

// backOff reports a failure of Handle, and waits.
func (d *delivery) backOff(ctx context.Context, failure error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	pause := d.backoff
	d.backoff = min(2*pause, lastBackoff)
	logger(d.Source).Warn("a consumer failed, and will try again", "consumer", d.Name, "error", failure, "pause", pause)
	if err := d.save(ctx, d.next, failure); err != nil {
		return err
	}
	return sleep(ctx, d.Source, pause)
}

// save stores the cursor with the failure of the last attempt, which may be nil, unless that changes nothing.
func (d *delivery) save(ctx context.Context, to store.Position, failure error) error {
	note := cursor.Note{Source: engineOf(d.Source).Name()}
	if failure != nil {
		line, _, _ := strings.Cut(failure.Error(), "\n")
		note.Error = strings.ToValidUTF8(line[:min(len(line), maxErrorBytes)], "?")
	}
	if d.Source != d.Cursors { // Otherwise each save would change the lag, and readers measure it anyway.
		first, end, err := cursor.Unread(engineOf(d.Source), changes.Position(to))
		if err != nil {
			return err
		}
		note.Lag = end - first
	}
	if to == d.saved && note.Source == d.note.Source && note.Error == d.note.Error && note.Lag == d.note.Lag {
		return nil
	}
	var w cursor.Write
	w.Begin(engineOf(d.Cursors), d.Name, changes.Position(d.saved))
	w.Move(changes.Position(to), &note)
	if err := w.Commit(ctx); err != nil {
		return fmt.Errorf("saving its cursor at offset %d: %w", to.Offset(), err)
	}
	d.saved, d.note, d.savedAt = to, note, now(d.Cursors)
	return nil
}

// idle returns when Source has an event, or once it has moved the cursor past other keys' records.
func (d *delivery) idle(ctx context.Context) error {
	unsaved, err := d.unsaved()
	if err != nil {
		return err
	}
	wait := ctx
	if unsaved {
		age := now(d.Cursors).Sub(d.savedAt)
		if age >= skipDelay || age < 0 {
			if err := d.Source.Sync(); err != nil {
				return err
			}
			return d.save(ctx, d.next, nil)
		}
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, skipDelay-age)
		defer cancel()
	}
	for ev, err := range d.Source.SubscribeWith(wait, d.options()) {
		if err != nil && wait.Err() == nil {
			return err
		}
		overtaken := ev.Kind == store.KindTrim && d.saved != store.Oldest() && ev.Offset > d.saved.Offset()
		if isChange(&ev) || !unsaved && (overtaken || ev.Next.Offset() > d.next.Offset()) {
			break
		}
	}
	return ctx.Err()
}

// unsaved reports whether an idle consumer should save its cursor: to clear an error, or because retention
// could otherwise pass it. It does not move past nothing but cursors, since each move writes one.
func (d *delivery) unsaved() (bool, error) {
	log, err := extentOf(d.Source)
	if err != nil {
		return false, err
	}
	first, end, err := cursor.Unread(engineOf(d.Source), changes.Position(d.saved))
	overtaken := d.saved != store.Oldest() && d.saved.Offset() < log.trimmedEnd
	return d.note.Error != "" || overtaken || first < min(end, d.next.Offset()), err
}
