package fold

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/foldlog/foldlog/store"
)

const defaultEvery = 100

// Aggregate rebuilds one entity from the events under its key, starting at a msgpack snapshot where
// there is one that belongs to this history. A delete resets it to the zero state. Events must not
// expire: Execute refuses such an event, and Load an entity whose last event is one, with store.ErrInvalid.
//
// A snapshot is saved only if it decodes to the state that it was made of. If it does not, as when a
// field shadows an embedded one or two pointers share a value, Load folds the events instead, and the
// store's Logger hears of it once. Fields tagged `msgpack:"-"` come back zero, and a type with
// marshalling methods is trusted to write all that matters. With Snapshots set, an S with an unexported
// field, interface, channel or function anywhere else is store.ErrInvalid.
type Aggregate[S any] struct {
	// Events must keep history.
	Events *store.Table

	// Snapshots is optional, and should serve this Aggregate alone. An entity's snapshot is stored
	// under the entity's key. Once an entity is deleted or erased its snapshot is never used, and the
	// next Load of that key erases it. The key "\x00fold/trimmed" is no entity's: TrimBefore uses it.
	Snapshots *store.Table

	// Every is the number of events between snapshots; 0 means 100.
	Every int

	// Version must be raised when Apply or S changes: other versions' snapshots are ignored.
	Version int

	// Apply folds one event into state. It never gets a delete. A panic becomes an error.
	Apply func(state *S, event store.Record) error
}

// Load returns key's state and the offset to pass to Batch.Expect; for an unknown key, the zero state
// and store.Absent. To change several entities at once, Load each and write one Batch.
//
// It saves a snapshot when one is due and this process may write to Snapshots. Failing to write it, as
// on a full disk, does not fail Load.
//
// It is store.ErrGap if retention or a trim may have taken events that it needs. [Aggregate.TrimBefore]
// trims without that risk. After any other trim, a key needs a snapshot saved when the log already
// reached its new start, or a delete that the log still has.
//
// The offset is store.Absent too for an entity whose events are all trimmed. Batch.Expect cannot tell
// that from an entity that has been deleted since, so change such an entity with Execute.
func (a *Aggregate[S]) Load(ctx context.Context, key string) (S, int64, error) {
	r, err := a.load(ctx, key)
	if err != nil {
		return failed[S](key, err)
	}
	return r.state, r.expect, nil
}

// Execute appends under key the events that decide returns, provided that none came in between; if one
// did, it loads and decides again. It returns the state just after those events, and the offset to
// Expect. If decide returns no events nothing is written, and if it returns an error so does Execute.
//
// decide must not change what state points to. An event's Key may be left empty. Before they are
// written the events are tried on Apply, with provisional offsets, so that an event which Apply refuses
// is never stored. An error means that nothing was written, unless it is store.ErrOutcomeUnknown.
func (a *Aggregate[S]) Execute(ctx context.Context, key string, decide func(state S) ([]store.Record, error)) (S, int64, error) {
	if decide == nil {
		return a.execute(ctx, key, nil, false)
	}
	return a.execute(ctx, key, func(state S, _ *store.Batch) ([]store.Record, error) { return decide(state) }, false)
}

// ExecuteWith is Execute for a command that also touches other keys of Events, such as one that keeps an
// email address unique. decide gets a new batch at each call, and what it adds is written atomically with
// the events, or alone if there are none. It must return the entity's own events, and not add them.
//
// Only a change to the entity makes it decide again. Another expectation that fails is returned as a
// *store.ConflictError, which names the key. TrimBefore would take the other keys, so do not use the two together.
func (a *Aggregate[S]) ExecuteWith(ctx context.Context, key string,
	decide func(state S, b *store.Batch) ([]store.Record, error),
) (S, int64, error) {
	return a.execute(ctx, key, decide, true)
}

// execute runs a command. With shared, decide may have added to the batch.
func (a *Aggregate[S]) execute(ctx context.Context, key string, decide func(S, *store.Batch) ([]store.Record, error), shared bool) (S, int64, error) {
	if decide == nil {
		return failed[S](key, fmt.Errorf("%w: decide is nil; pass a function", store.ErrInvalid))
	}
	for {
		r, err := a.load(ctx, key)
		if err != nil {
			return failed[S](key, err)
		}
		// The entity's expectation goes first, so that a decision on a stale state is never blamed on another key.
		batch := new(store.Batch)
		r.guard(batch)
		events, err := decide(r.state, batch)
		if err != nil {
			var zero S
			return zero, store.Absent, err
		}
		if len(events) == 0 && !shared {
			return r.state, r.expect, nil
		}
		if shared {
			r.guard(batch) // decide may have reset the batch.
		}
		if err := a.rehearse(*r, events, batch); err != nil {
			return failed[S](key, err)
		}
		last, err := a.Events.Write(ctx, batch)
		conflict, named := errors.AsType[*store.ConflictError](err)
		switch {
		case named && conflict.Key == key && conflict.Want == r.expect, !shared && errors.Is(err, store.ErrConflict):
			continue
		case err != nil:
			return failed[S](key, err)
		case len(events) == 0:
			return r.state, r.expect, nil
		}
		return a.stateAfter(ctx, r, last)
	}
}

func failed[S any](key string, err error) (S, int64, error) {
	var zero S
	return zero, store.Absent, fmt.Errorf("aggregate %q: %w", key, err)
}

func (a *Aggregate[S]) check() error {
	var problem string
	switch {
	case a.Events == nil || a.Apply == nil:
		problem = "Events or Apply is nil; set both"
	case a.Every < 0:
		problem = "Every is negative; use 0 for the default"
	case a.Snapshots == a.Events:
		problem = "Snapshots is the same table as Events; give it a table of its own"
	case !a.Events.Config().KeepHistory:
		problem = "Events is compacted, which drops events; create it with Config.KeepHistory"
	case a.Snapshots != nil:
		_, err := shapeOf(reflect.TypeFor[S]())
		return err
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", store.ErrInvalid, problem)
}

func (a *Aggregate[S]) load(ctx context.Context, key string) (*replay[S], error) {
	if err := errors.Join(a.check(), ctx.Err()); err != nil {
		return nil, err
	}
	if key == markKey {
		return nil, fmt.Errorf("%w: package fold keeps this key for itself; use another", store.ErrInvalid)
	}
	r, err := a.readLatest(ctx, key)
	if err == nil && a.Snapshots != nil {
		a.tendSnapshot(ctx, r)
	}
	return r, err
}

// guard makes batch conflict if the entity has changed since r.
func (r *replay[S]) guard(batch *store.Batch) {
	if r.expect == store.Absent {
		// The key would also be absent after a rival's events and a delete or a trim.
		expectUnwritten(batch, r.key, r.end())
	} else {
		batch.Expect(r.key, r.expect)
	}
}

// rehearse applies events to the state in r, which that spoils, and adds them to batch.
func (a *Aggregate[S]) rehearse(r replay[S], events []store.Record, batch *store.Batch) error {
	log, err := extentOf(a.Events)
	if err != nil {
		return err
	}
	for _, event := range events {
		if event.Key != "" && event.Key != r.key {
			return fmt.Errorf("%w: decide returned an event for key %q; to change several entities, "+
				"Load each and write one Batch", store.ErrInvalid, event.Key)
		}
		if !event.Deleted && !event.Expires.IsZero() {
			return fmt.Errorf("%w: decide returned an event that expires, which would delete the whole entity; "+
				"leave Expires zero", store.ErrInvalid)
		}
		event.Key, event.Offset = r.key, log.end+int64(batch.Len())
		batch.Add(event)

		event.Value = slices.Clone(event.Value)
		if event.Time.IsZero() {
			event.Time = now(a.Events)
		}
		if err := r.add(event); err != nil {
			return fmt.Errorf("nothing was written, since Apply refuses a new event: %w", err)
		}
	}
	return nil
}

// stateAfter folds the events through last as they were stored, so that Execute returns what Load
// would. Only now are their offsets and times known.
func (a *Aggregate[S]) stateAfter(ctx context.Context, before *replay[S], last int64) (S, int64, error) {
	ctx = context.WithoutCancel(ctx)
	r, err := a.rebuild(ctx, before.key, origin{snap: before.base, bornAfter: before.from.bornAfter}, last)
	if errors.Is(err, store.ErrGap) { // A trim has passed the old snapshot, and may have left a new one.
		r, err = a.read(ctx, before.key, last)
	}
	if err == nil && r.last != last {
		err = errors.New("an erasure or a trim has already removed them")
	}
	if err != nil {
		return failed[S](before.key, fmt.Errorf("%w: the events were stored through offset %d but not read back (%w); "+
			"Load the key, and do not repeat the command", store.ErrOutcomeUnknown, last, err))
	}
	return r.state, r.expect, nil
}
