package fold

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/foldlog/foldlog/store"
)

const defaultEvery = 100

// Aggregate rebuilds one entity from the events under its key, starting at a msgpack snapshot where
// there is one that belongs to this history. A delete resets it to the zero state.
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
		return failed[S](key, fmt.Errorf("%w: decide is nil; pass a function", store.ErrInvalid))
	}
	for {
		r, err := a.load(ctx, key)
		if err != nil {
			return failed[S](key, err)
		}
		events, err := decide(r.state)
		if err != nil {
			var zero S
			return zero, store.Absent, err
		}
		if len(events) == 0 {
			return r.state, r.expect, nil
		}
		batch, err := a.rehearse(*r, events)
		if err != nil {
			return failed[S](key, err)
		}
		last, err := a.Events.Write(ctx, batch)
		if errors.Is(err, store.ErrConflict) {
			continue
		}
		if err != nil {
			return failed[S](key, err)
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
	r, err := a.read(ctx, key, math.MaxInt64)
	if err == nil && a.Snapshots != nil {
		a.tendSnapshot(ctx, r)
	}
	return r, err
}

// rehearse applies events to the state in r, which that spoils, and returns the batch that appends them.
func (a *Aggregate[S]) rehearse(r replay[S], events []store.Record) (*store.Batch, error) {
	log, err := extentOf(a.Events)
	if err != nil {
		return nil, err
	}
	batch := new(store.Batch)
	if r.expect == store.Absent {
		// The key would also be absent after a rival's events and a delete or a trim.
		expectUnwritten(batch, r.key, r.end())
	} else {
		batch.Expect(r.key, r.expect)
	}
	for i, event := range events {
		if event.Key != "" && event.Key != r.key {
			return nil, fmt.Errorf("%w: decide returned an event for key %q; to change several entities, "+
				"Load each and write one Batch", store.ErrInvalid, event.Key)
		}
		event.Key = r.key
		batch.Add(event)

		event.Offset, event.Value = log.end+int64(i), slices.Clone(event.Value)
		if event.Time.IsZero() {
			event.Time = now(a.Events)
		}
		if err := r.add(event); err != nil {
			return nil, fmt.Errorf("nothing was written, since Apply refuses a new event: %w", err)
		}
	}
	return batch, nil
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
