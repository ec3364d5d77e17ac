package fold

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"runtime"
	"sync"
	"weak"

	"github.com/foldlog/foldlog/store"
)

// Once events are trimmed, a snapshot is their only trace. So every write to a slot expects what its
// writer read there, and a slow Load can neither replace nor erase a newer snapshot than it has seen.

// errSlotChanged is the conflict of such a write. Apply may return store.ErrConflict for its own reasons.
var errSlotChanged = errors.New("the snapshot has changed meanwhile")

func (a *Aggregate[S]) writeSlots(ctx context.Context, batch *store.Batch) (int64, error) {
	if err := a.syncIfTrimmed(); err != nil {
		return store.Absent, err
	}
	last, err := a.Snapshots.Write(ctx, batch)
	if errors.Is(err, store.ErrConflict) {
		return store.Absent, errSlotChanged
	}
	return last, err
}

// tendSnapshot erases a stored snapshot that must not be used again, and saves r if that is due. It
// reports no error, since Load has its answer and the next one tries again.
func (a *Aggregate[S]) tendSnapshot(ctx context.Context, r *replay[S]) {
	if !mayWrite(a.Snapshots) {
		return
	}
	unchecked := r.slot.snap != nil && !r.slot.snap.Checked && r.base == nil
	if err := a.discardOutlived(ctx, r); err != nil {
		return // Saving over it would hide that it still has to be erased.
	}
	due := r.events >= cmp.Or(a.Every, defaultEvery) || unchecked && r.events > 0
	// An event at or after log.end came during the replay, and log does not vouch for its history.
	if !due || r.last >= r.log.end {
		return
	}
	snap, data, err := a.encode(r, r.log)
	if err != nil {
		a.warnOnce(err)
		if unchecked { // It would be used, and probably be wrong, as soon as the events were trimmed.
			_ = a.discard(ctx, r)
		}
		return
	}
	r.base = snap
	_ = a.save(ctx, []pendingSnapshot{{key: r.key, expect: r.slot.offset, snap: snap, data: data}})
}

// A pendingSnapshot is ready to be stored under key, in place of the record at offset expect.
type pendingSnapshot struct {
	key    string
	expect int64
	snap   *snapshot
	data   []byte
}

// save stores snapshots in one batch, which must not be empty.
func (a *Aggregate[S]) save(ctx context.Context, pending []pendingSnapshot) error {
	var batch store.Batch
	for _, p := range pending {
		batch.Expect(p.key, p.expect)
		batch.Put(p.key, p.data)
	}
	last, err := a.writeSlots(ctx, &batch)
	if err != nil {
		return err
	}
	// An Erase during the replay, and the Load or trim meant to clean up after it, may all be over by now.
	log, err := extentOf(a.Events)
	if err != nil {
		return err
	}
	for i, p := range pending {
		overtaken := p.expect == store.Absent && p.snap.End < log.start
		if overtaken || a.outlived(p.key, p.snap) {
			// After a failure the next Load of the key finds the delete, and tries again.
			_ = a.erase(context.WithoutCancel(ctx), p.key, last-int64(len(pending)-1-i), false)
		}
	}
	return nil
}

// syncIfTrimmed comes before a change to a slot. The change rests on the latest events, and if a power
// cut took those from a trimmed log, there would be nothing left to rebuild the entity from.
func (a *Aggregate[S]) syncIfTrimmed() error {
	log, err := extentOf(a.Events)
	if err != nil || log.start == 0 {
		return err
	}
	return a.Events.Sync()
}

// discardOutlived discards the stored snapshot if r did without it and its events are no longer the entity's.
func (a *Aggregate[S]) discardOutlived(ctx context.Context, r *replay[S]) error {
	if r.slot.snap == nil || r.base != nil || !a.outlived(r.key, r.slot.snap) {
		return nil
	}
	return a.discard(ctx, r)
}

// outlived reports whether snap, of whatever version, holds an entity that has since been deleted or
// erased, or that belongs to another history. In doubt it says no.
func (a *Aggregate[S]) outlived(key string, snap *snapshot) bool {
	anchored := false
	for event, err := range a.Events.History(key, snap.Last) {
		if err != nil || event.Deleted {
			return err == nil
		}
		anchored = anchored || event.Offset == snap.Last
	}
	log, err := extentOf(a.Events)
	return err == nil && (!snap.belongsTo(log) || !anchored && snap.Last >= log.start)
}

// discard empties the slot of r, which was folded without it.
func (a *Aggregate[S]) discard(ctx context.Context, r *replay[S]) error {
	// An entity that has old events and no snapshot would make a trim mark untrue. That can only be
	// where the trim never came, since r found its whole life in the log without starting at a delete.
	mark, err := readMark(a.Snapshots)
	if err != nil {
		return err
	}
	if err := a.erase(ctx, r.key, r.slot.offset, mark.offset != store.Absent && !r.reset); err != nil {
		return err
	}
	r.slot = slot{offset: store.Absent}
	return nil
}

// erase erases key's snapshots, or deletes them where the table cannot erase.
func (a *Aggregate[S]) erase(ctx context.Context, key string, expect int64, withMark bool) error {
	write := func(remove func(*store.Batch, string)) error {
		var batch store.Batch
		batch.Expect(key, expect)
		remove(&batch, key)
		if withMark {
			batch.Delete(markKey)
		}
		_, err := a.writeSlots(ctx, &batch)
		return err
	}
	err := write((*store.Batch).Erase)
	if errors.Is(err, errors.ErrUnsupported) {
		err = write((*store.Batch).Delete)
	}
	return err
}

// warned holds a warning for each one that has been logged. It is not a field of Aggregate, because
// programs copy those, and make one for each request.
var warned sync.Map

type warning struct {
	snapshots weak.Pointer[store.Table]
	state     reflect.Type
}

func (a *Aggregate[S]) warnOnce(cause error) {
	w := warning{weak.Make(a.Snapshots), reflect.TypeFor[S]()}
	_, again := warned.LoadOrStore(w, true)
	if again {
		return
	}
	runtime.AddCleanup(a.Snapshots, func(w warning) { warned.Delete(w) }, w)
	logger(a.Snapshots).Warn("a snapshot would not give the same state back, so none is saved and Load folds the events; "+
		"change the state's type or Apply", "type", w.state.String(), "cause", cause)
}
