package fold

import (
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/format/strictpack"
	"github.com/foldlog/foldlog/store"
)

// markKey is the one key in Snapshots that is no entity's.
const markKey = "\x00fold/trimmed"

// A trimMark tells a new entity from one whose events have all been trimmed. Aggregate.TrimBefore
// writes it once every entity has a snapshot.
//
// Invariant: an entity with no snapshot owes nothing to the events before End, or has a delete that
// the log still holds. A snapshot is discarded only for such a delete. The mark is void if either
// table has another history since, as after a repair, or if a table has lost what it vouches for.
type trimMark struct {
	End            int64  `msgpack:"events_end"`
	Epoch          uint64 `msgpack:"events_epoch"`
	SnapshotsEnd   int64  `msgpack:"snapshots_end"`
	SnapshotsEpoch uint64 `msgpack:"snapshots_epoch"`

	offset int64 // of its record, or store.Absent
}

// readMark returns a mark that vouches for nothing if there is none.
func readMark(snapshots *store.Table) (trimMark, error) {
	stored, err := snapshots.Get(markKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return trimMark{}, fmt.Errorf("reading how far the events were trimmed: %w", err)
	}
	mark := trimMark{offset: stored.Offset}
	if err == nil {
		err = strictpack.Unmarshal(stored.Value, &mark)
	}
	if err != nil {
		return trimMark{offset: stored.Offset}, nil
	}
	return mark, nil
}

// holds reports whether mark's invariant can be relied on.
func (a *Aggregate[S]) holds(mark trimMark) (bool, error) {
	events, eventsErr := extentOf(a.Events)
	snapshots, snapshotsErr := extentOf(a.Snapshots)
	if err := errors.Join(eventsErr, snapshotsErr); err != nil {
		return false, err
	}
	return mark.End > 0 && events.start <= mark.End && events.lineage.Holds(mark.Epoch, mark.End, events.end) &&
		snapshots.trimmedEnd == 0 && snapshots.lineage.Holds(mark.SnapshotsEpoch, mark.SnapshotsEnd, snapshots.end), nil
}

// bornAfter returns an offset before which key has no events that count, or 0 if none is known. The
// key must have had no snapshot after mark was read.
func (a *Aggregate[S]) bornAfter(key string, mark trimMark) (int64, error) {
	if holds, err := a.holds(mark); !holds {
		return 0, err
	}
	for event, err := range a.Events.History(key, 0) {
		// The events before a delete may be the tail of a longer life. With no delete, an event before
		// the mark means that a snapshot has been lost.
		if err != nil || event.Deleted || event.Offset < mark.End {
			return 0, err
		}
	}
	return mark.End, nil
}

// advanceMark records that every entity found in the two tables has a snapshot that reaches the end of
// log. It records nothing if some other trim may have taken an entity before it had one.
func (a *Aggregate[S]) advanceMark(ctx context.Context, log extent) error {
	for {
		now, err := extentOf(a.Events)
		if err != nil {
			return err
		}
		old, err := readMark(a.Snapshots)
		if err != nil {
			return err
		}
		holds, err := a.holds(old)
		if err != nil || holds && old.End >= log.end {
			return err
		}
		if !holds && now.start > 0 {
			// Another call may have moved the mark and trimmed since old was read.
			if again, err := readMark(a.Snapshots); err != nil || again == old {
				return err
			}
			continue
		}
		err = a.writeMark(ctx, log, old.offset)
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

func (a *Aggregate[S]) writeMark(ctx context.Context, log extent, expect int64) error {
	snapshots, err := extentOf(a.Snapshots)
	if err != nil {
		return err
	}
	data, err := strictpack.Marshal(&trimMark{
		End: log.end, Epoch: log.lineage.At(log.end),
		SnapshotsEnd: snapshots.end, SnapshotsEpoch: snapshots.lineage.At(snapshots.end),
	})
	if err != nil {
		return err
	}
	var batch store.Batch
	batch.Expect(markKey, expect)
	batch.Put(markKey, data)
	_, err = a.Snapshots.Write(ctx, &batch)
	return err
}
