package fold

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/foldlog/foldlog/store"
)

// errUnusable says that a snapshot cannot be built on.
var errUnusable = errors.New("the snapshot is unusable")

// An origin is what a replay may start from, in place of the beginning of the log.
type origin struct {
	snap      *snapshot // or nil
	bornAfter int64     // the entity has no events that count before this offset
}

// A replay is one entity's state as far as its events have been folded.
type replay[S any] struct {
	key   string
	apply func(state *S, event store.Record) error
	from  origin
	log   extent // taken before the events were read, so that the replay misses none below its end
	slot  slot   // read before log was taken

	state  S
	expect int64     // the offset that Get gives for key
	last   int64     // of the last record that state reflects, trimmed or not, or store.Absent
	base   *snapshot // the latest snapshot known to lead to state, if any
	events int       // folded since the snapshot, delete or beginning that state rests on
	reset  bool      // a delete was among the records
	doomed bool      // the last record has a deadline
}

// end is an offset below which state reflects all of the entity's records.
func (r *replay[S]) end() int64 {
	return max(r.log.end, r.last+1)
}

func (r *replay[S]) add(event store.Record) (err error) {
	r.last, r.doomed = event.Offset, !event.Deleted && !event.Expires.IsZero()
	if event.Deleted {
		var zero S
		r.state, r.expect, r.base, r.events, r.reset = zero, store.Absent, nil, 0, true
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

// readLatest folds all of key's events. It refuses a state that would end with no event to say so, as
// between a deadline and its tombstone.
func (a *Aggregate[S]) readLatest(ctx context.Context, key string) (*replay[S], error) {
	r, err := a.read(ctx, key, math.MaxInt64)
	if err == nil && r.doomed {
		return nil, fmt.Errorf("%w: the event at offset %d expires, which deletes the whole entity; "+
			"append one with no deadline, or delete the key", store.ErrInvalid, r.last)
	}
	return r, err
}

// read folds key's events through offset until, from its stored snapshot where it can.
func (a *Aggregate[S]) read(ctx context.Context, key string, until int64) (*replay[S], error) {
	if a.Snapshots == nil {
		return a.rebuild(ctx, key, origin{}, until)
	}
	for {
		before, err := extentOf(a.Events)
		if err != nil {
			return nil, err
		}
		r, err := a.readOnce(ctx, key, before.start > 0, until)
		if !errors.Is(err, store.ErrGap) {
			return r, err
		}
		// A trim that came during the read has left a newer snapshot.
		if after, afterErr := extentOf(a.Events); afterErr != nil || after.start == before.start {
			return nil, err
		}
	}
}

func (a *Aggregate[S]) readOnce(ctx context.Context, key string, trimmed bool, until int64) (r *replay[S], err error) {
	var mark trimMark
	if trimmed { // The mark is read first, since it is written after the snapshots that it vouches for.
		mark, err = readMark(a.Snapshots)
		if err != nil {
			return nil, err
		}
	}
	stored, err := readSlot(a.Snapshots, key)
	if err != nil {
		return nil, err
	}
	from := origin{snap: stored.snap}
	if trimmed && stored.offset == store.Absent {
		from.bornAfter, err = a.bornAfter(key, mark)
		if err != nil {
			return nil, err
		}
	}
	r, err = a.rebuild(ctx, key, from, until)
	if err != nil {
		return nil, err
	}
	r.slot = stored
	return r, nil
}

// rebuild folds key's events through offset until. It starts at the snapshot if that is usable, but
// prefers the events to a snapshot that was never checked.
func (a *Aggregate[S]) rebuild(ctx context.Context, key string, from origin, until int64) (*replay[S], error) {
	try := func(fold func(context.Context, *replay[S], int64) error) (*replay[S], error) {
		log, err := extentOf(a.Events)
		if err != nil {
			return nil, err
		}
		r := &replay[S]{key: key, apply: a.Apply, from: from, log: log, expect: store.Absent, last: store.Absent}
		return r, fold(ctx, r, until)
	}
	if from.snap != nil && !from.snap.Checked {
		if r, err := try(a.foldAll); !errors.Is(err, store.ErrGap) {
			return r, err
		}
	}
	if from.snap != nil {
		if r, err := try(a.resume); !errors.Is(err, errUnusable) {
			return r, err
		}
	}
	return try(a.foldAll)
}

// foldAll needs the entity's whole life: a log that reaches back to its birth, or a delete to start from.
func (a *Aggregate[S]) foldAll(ctx context.Context, r *replay[S], until int64) error {
	complete := r.log.start <= r.from.bornAfter
	for event, err := range a.Events.History(r.key, 0) {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		if event.Offset > until {
			break
		}
		complete = complete || event.Deleted
		if !complete {
			continue
		}
		if err := r.add(event); err != nil {
			return err
		}
	}
	log, err := extentOf(a.Events) // retention may have run meanwhile
	if err != nil {
		return err
	}
	if log.start > r.from.bornAfter && !r.reset {
		return fmt.Errorf("%w: events before offset %d may have been removed, and no usable snapshot covers them; "+
			"restore a backup, or delete the key to start it afresh", store.ErrGap, log.start)
	}
	return nil
}

// resume reads from the snapshot's own last event on. Finding that event proves that the key has not
// been erased since.
func (a *Aggregate[S]) resume(ctx context.Context, r *replay[S], until int64) error {
	snap := r.from.snap
	if snap.Last > until || !snap.belongsTo(r.log) {
		return errUnusable
	}
	restored := a.restore(snap, &r.state)
	if !restored {
		return errUnusable
	}
	r.base, r.last = snap, snap.Last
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
