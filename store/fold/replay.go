package fold

import (
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/store"
)

// errUnusable says that a snapshot cannot be built on.
var errUnusable = errors.New("the snapshot is unusable")

// A replay is one entity's state as far as its events have been folded.
type replay[S any] struct {
	key   string
	apply func(state *S, event store.Record) error

	state  S
	expect int64     // the offset that Get gives for key
	base   *snapshot // the latest snapshot known to lead to state, if any
	events int       // folded since the snapshot, delete or beginning that state rests on
	reset  bool      // a delete was among the records
}

func (r *replay[S]) add(event store.Record) (err error) {
	if event.Deleted {
		*r = replay[S]{key: r.key, apply: r.apply, expect: store.Absent, reset: true}
		return nil
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("applying the event at offset %d: %w", event.Offset, err)
		}
	}()
	defer panicAsError(&err)
	r.expect = event.Offset
	r.events++
	return r.apply(&r.state, event)
}

// rebuild folds key's events through offset until, from snap if that is usable.
func (a *Aggregate[S]) rebuild(ctx context.Context, key string, snap *snapshot, until int64) (*replay[S], error) {
	r := &replay[S]{key: key, apply: a.Apply, expect: store.Absent}
	if snap != nil {
		if err := a.resume(ctx, r, snap, until); !errors.Is(err, errUnusable) {
			return r, err
		}
		r = &replay[S]{key: key, apply: a.Apply, expect: store.Absent}
	}
	return r, a.foldAll(ctx, r, until)
}

// foldAll needs the entity's whole life: an untrimmed log, or a delete to start from.
func (a *Aggregate[S]) foldAll(ctx context.Context, r *replay[S], until int64) error {
	log, err := extentOf(a.Events)
	if err != nil {
		return err
	}
	complete := log.start == 0
	for event, err := range a.Events.History(r.key, 0) {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if event.Offset > until {
			break
		}
		if complete = complete || event.Deleted; !complete {
			continue
		}
		if err := r.add(event); err != nil {
			return err
		}
	}
	if log, err = extentOf(a.Events); err != nil { // retention may have run meanwhile
		return err
	}
	if log.start > 0 && !r.reset {
		return fmt.Errorf("%w: events before offset %d may have been removed, and no usable snapshot covers them; "+
			"restore a backup, or delete the key to start it afresh", store.ErrGap, log.start)
	}
	return nil
}

// resume reads from the snapshot's own last event on. Finding that event proves that the key has not
// been erased since.
func (a *Aggregate[S]) resume(ctx context.Context, r *replay[S], snap *snapshot, until int64) error {
	log, err := extentOf(a.Events)
	if err != nil {
		return err
	}
	if !snap.belongsTo(log) || !a.restore(snap, &r.state) {
		return errUnusable
	}
	r.base = snap
	anchored := false
	for event, err := range a.Events.History(r.key, snap.Last) {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if event.Offset == snap.Last {
			anchored, r.expect = true, event.Offset
			continue
		}
		if !anchored {
			if err := checkExpired(a.Events, snap); err != nil {
				return err
			}
			anchored = true
		}
		if event.Offset > until {
			break
		}
		if err := r.add(event); err != nil {
			return err
		}
	}
	if !anchored {
		return checkExpired(a.Events, snap)
	}
	return nil
}

// checkExpired returns nil if the snapshot's last event is missing only because it has expired, and
// nothing that came after the snapshot is missing: no event, and no tombstone of an erasure.
func checkExpired(events *store.Table, snap *snapshot) error {
	log, err := extentOf(events)
	if err == nil && (snap.Last >= log.start || snap.End < max(log.start, log.removedEnd)) {
		return errUnusable
	}
	return err
}
