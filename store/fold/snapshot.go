package fold

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/foldlog/foldlog/internal/format/strictpack"
	"github.com/foldlog/foldlog/store"
)

// A snapshot is the value stored under an entity's key in Aggregate.Snapshots.
//
// Invariant: State is the fold of all the entity's events before End, the last of them at Last. Epoch
// names their history: if a power cut takes those events, the snapshot belongs to a history that is gone.
type snapshot struct {
	Version int    `msgpack:"version"`
	Shape   shape  `msgpack:"shape"`
	Last    int64  `msgpack:"last"`
	End     int64  `msgpack:"end"`
	Epoch   uint64 `msgpack:"epoch"`
	State   []byte `msgpack:"state"`

	// Checked says that State was seen to decode to the state that was saved. Older builds saved
	// snapshots without looking, and those are used only where their events are gone.
	Checked bool      `msgpack:"checked,omitempty"`
	Zones   []zoneRun `msgpack:"zones,omitempty"`
}

func (s *snapshot) belongsTo(log extent) bool {
	return log.lineage.Holds(s.Epoch, s.End, log.end)
}

// A slot is what Snapshots holds under an entity's key.
type slot struct {
	snap   *snapshot // nil if it holds nothing, or something that is no snapshot
	offset int64     // which a write to the slot expects; store.Absent if it holds nothing
}

func readSlot(snapshots *store.Table, key string) (slot, error) {
	stored, err := snapshots.Get(key)
	if errors.Is(err, store.ErrNotFound) {
		return slot{offset: store.Absent}, nil
	}
	if err != nil {
		return slot{}, fmt.Errorf("reading its snapshot: %w", err)
	}
	snap := new(snapshot)
	err = strictpack.Unmarshal(stored.Value, snap)
	if err != nil || snap.Last < 0 || snap.End <= snap.Last {
		snap = nil
	}
	return slot{snap: snap, offset: stored.Offset}, nil
}

// restore decodes snap into state, if this version of the aggregate saved it.
func (a *Aggregate[S]) restore(snap *snapshot, state *S) bool {
	current, err := shapeOf(reflect.TypeFor[S]())
	return err == nil && snap.Shape == current && snap.Version == a.Version &&
		strictpack.Unmarshal(snap.State, state) == nil && restoreZones(state, snap.Zones) == nil
}

// encode returns a snapshot of r as of the end of log, and its stored form. An error says why the
// state would not come back from one as it is.
func (a *Aggregate[S]) encode(r *replay[S], log extent) (snap *snapshot, data []byte, err error) {
	defer panicAsError(&err)
	snap = &snapshot{Version: a.Version, Last: r.last, End: log.end, Epoch: log.lineage.At(log.end), Checked: true}
	snap.Shape, err = shapeOf(reflect.TypeFor[S]())
	if err != nil {
		return nil, nil, err
	}
	snap.State, err = strictpack.Marshal(&r.state)
	if err != nil {
		return nil, nil, err
	}
	decoded := new(S)
	if err := strictpack.Unmarshal(snap.State, decoded); err != nil {
		return nil, nil, err
	}
	if err := checkSame(&r.state, decoded); err != nil {
		return nil, nil, err
	}
	snap.Zones, err = zonesOf(&r.state)
	if err != nil {
		return nil, nil, err
	}
	data, err = strictpack.Marshal(snap)
	return snap, data, err
}
