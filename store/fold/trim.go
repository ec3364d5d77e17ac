package fold

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/store"
)

const (
	// lastingRetention is the least TombstoneRetention that counts as for ever.
	lastingRetention = 100 * 365 * 24 * time.Hour

	// TrimBefore saves the snapshots of up to this many entities in one write.
	renewalGroup = 128
)

// TrimBefore trims Events as store.Table.TrimBefore does, and keeps every entity loadable: those that
// are idle, those that are erased before or after, and keys that are new. It first saves a snapshot of
// each entity, so it costs their number. Other calls may run beside it, and after an error or a crash
// it can be called again.
//
// Events must serve this Aggregate alone, and have a TombstoneRetention of math.MaxInt64. An erasure's
// tombstone then stays until a trim has erased the entity's snapshot. Snapshots must have no retention.
// A state that a snapshot cannot hold is store.ErrInvalid, and nothing is trimmed. Kafka-backed tables
// are errors.ErrUnsupported.
//
// Afterwards Snapshots is the only copy of what was trimmed. Write nothing to it yourself, and do not
// change Version or the fields of S: there are no events to rebuild from.
func (a *Aggregate[S]) TrimBefore(ctx context.Context, offset int64) error {
	if err := a.trimBefore(ctx, offset); err != nil {
		return fmt.Errorf("trimming an aggregate's events before offset %d: %w", offset, err)
	}
	return nil
}

func (a *Aggregate[S]) trimBefore(ctx context.Context, offset int64) error {
	if err := a.checkTrimmable(); err != nil {
		return err
	}
	log, err := extentOf(a.Events)
	if err != nil {
		return err
	}
	if offset < 0 || offset > log.end {
		return fmt.Errorf("%w: give an offset from 0 to the end of Events, which is %d", store.ErrInvalid, log.end)
	}
	// Events comes first. An entity that another trim has taken out of it is in Snapshots by then.
	for _, table := range []*store.Table{a.Events, a.Snapshots} {
		if err := a.renewKeysOf(ctx, table, log.end); err != nil {
			return err
		}
	}
	if err := a.Events.Sync(); err != nil {
		return err
	}
	if err := a.advanceMark(ctx, log); err != nil {
		return err
	}
	if err := a.Snapshots.Sync(); err != nil {
		return err
	}
	return a.Events.TrimBefore(ctx, offset)
}

func (a *Aggregate[S]) checkTrimmable() error {
	if err := a.check(); err != nil {
		return err
	}
	if a.Snapshots == nil {
		return fmt.Errorf("%w: Snapshots is nil, so the entities would be lost; give it a table", store.ErrInvalid)
	}
	switch kept := a.Snapshots.Config(); {
	case isRemote(a.Events) || isRemote(a.Snapshots):
		return fmt.Errorf("%w: a replica of a Kafka topic may lag, and cannot vouch for every entity; keep the events",
			errors.ErrUnsupported)
	case !mayWrite(a.Events) || !mayWrite(a.Snapshots):
		return fmt.Errorf("%w: Events or Snapshots is in a store opened with ReadOnly; trim in the process that writes", store.ErrReadOnly)
	case kept.RetentionTime > 0 || kept.RetentionBytes > 0:
		return fmt.Errorf("%w: Snapshots has a retention, which would take idle entities; turn it off", store.ErrInvalid)
	case a.Events.Config().TombstoneRetention < lastingRetention:
		return fmt.Errorf("%w: an erasure's tombstone can expire from Events, and every trimmed entity would then be in doubt; "+
			"set its Config.TombstoneRetention to math.MaxInt64", store.ErrInvalid)
	}
	return nil
}

// renewKeysOf renews the snapshots of the entities that have a key in table.
func (a *Aggregate[S]) renewKeysOf(ctx context.Context, table *store.Table, end int64) error {
	keys := make([]string, 0, renewalGroup)
	for record, err := range table.ScanWith(store.ScanOptions{KeysOnly: true}) {
		if err != nil {
			return err
		}
		if record.Key != markKey {
			keys = append(keys, record.Key)
		}
		if len(keys) == renewalGroup {
			if err := a.renew(ctx, keys, end); err != nil {
				return err
			}
			keys = keys[:0]
		}
	}
	return a.renew(ctx, keys, end)
}

// renew leaves each key with a snapshot that reaches offset end, or with none if it has no state.
func (a *Aggregate[S]) renew(ctx context.Context, keys []string, end int64) error {
	for {
		err := a.renewTogether(ctx, keys, end)
		conflict := errors.Is(err, errSlotChanged)
		if len(keys) > 1 && (conflict || errors.Is(err, store.ErrTooLarge)) {
			half := len(keys) / 2
			if err := a.renew(ctx, keys[:half], end); err != nil {
				return err
			}
			keys = keys[half:]
		} else if !conflict {
			return err
		}
	}
}

func (a *Aggregate[S]) renewTogether(ctx context.Context, keys []string, end int64) error {
	var pending []pendingSnapshot
	size := 0
	for i, key := range keys {
		p, err := a.renewal(ctx, key, end)
		if err != nil {
			return fmt.Errorf("key %q: %w", key, err)
		}
		if p.snap != nil {
			pending = append(pending, p)
			size += len(p.data)
		}
		if size >= commitBytes || size > 0 && i == len(keys)-1 {
			if err := a.save(ctx, pending); err != nil {
				return fmt.Errorf("saving the snapshot of key %q: %w", pending[0].key, err)
			}
			pending, size = nil, 0
		}
	}
	return nil
}

// renewal returns the snapshot that key needs, if any, having discarded one that it has outlived.
func (a *Aggregate[S]) renewal(ctx context.Context, key string, end int64) (pendingSnapshot, error) {
	r, err := a.readLatest(ctx, key)
	if err != nil {
		return pendingSnapshot{}, err
	}
	if r.base == nil && r.events == 0 {
		if r.slot.offset != store.Absent {
			err = a.discard(ctx, r)
		}
		return pendingSnapshot{}, err
	}
	if r.base != nil && r.base.End >= end {
		return pendingSnapshot{}, nil
	}
	if err := a.discardOutlived(ctx, r); err != nil {
		return pendingSnapshot{}, err
	}
	// This process writes the log, so its history has only grown since the replay, and vouches for all of that.
	log, err := extentOf(a.Events)
	if err != nil {
		return pendingSnapshot{}, err
	}
	log.end = r.end()
	snap, data, err := a.encode(r, log)
	if err != nil {
		return pendingSnapshot{}, fmt.Errorf("%w: a snapshot cannot hold the state: %w; change its type or Apply, or keep the events",
			store.ErrInvalid, err)
	}
	return pendingSnapshot{key: key, expect: r.slot.offset, snap: snap, data: data}, nil
}
