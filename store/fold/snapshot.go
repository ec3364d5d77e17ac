package fold

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// A snapshot is the value stored under an entity's key in Aggregate.Snapshots.
//
// Invariant: State is the fold of all the entity's events before End, the last of them at Last. Epoch
// names their history, so Events need not be synced first: if a power cut takes those events, the
// snapshot belongs to a history that is gone.
type snapshot struct {
	Version int    `msgpack:"version"`
	Shape   shape  `msgpack:"shape"`
	Last    int64  `msgpack:"last"`
	End     int64  `msgpack:"end"`
	Epoch   uint64 `msgpack:"epoch"`
	State   []byte `msgpack:"state"`
}

func (s *snapshot) belongsTo(log extent) bool {
	return log.lineage.Holds(s.Epoch, s.End, log.end)
}

// readSnapshot returns nil if key holds nothing, or something that is no snapshot.
func readSnapshot(snapshots *store.Table, key string) (*snapshot, error) {
	stored, err := snapshots.Get(key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading its snapshot: %w", err)
	}
	snap := new(snapshot)
	if typed.MsgPack.Unmarshal(stored.Value, snap) != nil || snap.Last < 0 || snap.End <= snap.Last {
		return nil, nil
	}
	return snap, nil
}

// restore decodes snap into state, if this version of the aggregate saved it.
func (a *Aggregate[S]) restore(snap *snapshot, state *S) bool {
	current, err := shapeOf(reflect.TypeFor[S]())
	return err == nil && snap.Shape == current && snap.Version == a.Version &&
		typed.MsgPack.Unmarshal(snap.State, state) == nil
}

// tendSnapshot erases a stored snapshot whose events are gone, and saves r if that is due. The next
// Load tries again after a failed write, so the only error is a state that cannot be encoded.
func (a *Aggregate[S]) tendSnapshot(ctx context.Context, r *replay[S], stored *snapshot, log extent) error {
	if !mayWrite(a.Snapshots) {
		return nil
	}
	if stored != nil && r.base == nil && a.outlived(r.key, stored) {
		if a.discard(ctx, r.key) != nil {
			return nil // saving over it would hide that it still has to be erased
		}
	}
	every := a.Every
	if every == 0 {
		every = defaultEvery
	}
	// An event at or after log.end came during the replay, and log does not vouch for its history.
	if r.events < every || r.expect >= log.end {
		return nil
	}
	snap, data, err := a.encode(r, log)
	if err != nil {
		return fmt.Errorf("%w: a snapshot cannot hold the state: %w; change its type, or leave Snapshots nil",
			store.ErrInvalid, err)
	}
	r.base = snap
	// An Erase during the replay, and the Load meant to clean up after it, may both be over by now.
	if _, err := a.Snapshots.Put(ctx, r.key, data); err == nil && a.outlived(r.key, snap) {
		_ = a.discard(context.WithoutCancel(ctx), r.key)
	}
	return nil
}

func (a *Aggregate[S]) encode(r *replay[S], log extent) (snap *snapshot, data []byte, err error) {
	snap = &snapshot{Version: a.Version, Last: r.expect, End: log.end, Epoch: log.lineage.At(log.end)}
	if snap.Shape, err = shapeOf(reflect.TypeFor[S]()); err != nil {
		return nil, nil, err
	}
	if snap.State, err = typed.MsgPack.Marshal(&r.state); err != nil {
		return nil, nil, err
	}
	data, err = typed.MsgPack.Marshal(snap)
	return snap, data, err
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

// discard erases key's snapshots, or deletes them where the table cannot erase.
func (a *Aggregate[S]) discard(ctx context.Context, key string) error {
	var batch store.Batch
	batch.Erase(key)
	_, err := a.Snapshots.Write(ctx, &batch)
	if errors.Is(err, errors.ErrUnsupported) {
		_, err = a.Snapshots.Delete(ctx, key)
	}
	return err
}
