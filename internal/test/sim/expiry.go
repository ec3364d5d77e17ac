package sim

import (
	"errors"
	"fmt"
	"time"

	tables "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

// The table of leases has no tableModel, because the engine chooses the order of its tombstones. It keeps all its
// history, and is right when its reads and its tombstones agree with the deadlines in its own log.
const leaseTable = "leases"

func onLeases(work func(*run, *store.Table) error) step {
	return func(r *run) error {
		r.attempt.needsRoom = true
		table, err := r.store.Table(leaseTable, &store.Config{KeepHistory: true, SegmentBytes: 1 << 10})
		if err != nil {
			return err
		}
		r.tables[leaseTable] = table
		if err := work(r, table); err != nil {
			return err
		}
		return r.checkLeases(false)
	}
}

var (
	// lease takes or renews a few leases. Some are for ever, and some have run out already.
	lease = onLeases(func(r *run, table *store.Table) error {
		const s = time.Second
		var b store.Batch
		var last store.Record
		for range 1 + r.rng.IntN(4) {
			r.model.serial++
			now := r.disk.Clock().Now().Truncate(time.Millisecond)
			last = store.Record{Key: r.anyKey(), Value: fmt.Append(nil, r.model.serial), Time: now}
			if !r.oneIn(6) {
				last.Expires = now.Add(pick(r.rng, -20*s, 0, s, 4*s, 10*s, time.Hour))
			}
			r.note("lease %q until %v", last.Key, last.Expires)
			b.Add(last)
		}
		offset, err := table.Write(r.ctx, &b)
		if err == nil {
			last.Offset = offset
			r.model.leased = &last
		}
		return err
	})

	reap = onLeases(func(r *run, table *store.Table) error {
		r.note("reap")
		if err := engine(table).Step(tables.JobExpire); err != nil {
			return err
		}
		return r.checkLeases(true)
	})

	readLeases = onLeases(func(*run, *store.Table) error { return nil })
	saveLeases = onLeases(func(_ *run, table *store.Table) error { return engine(table).SaveIndex() })
)

// checkLeases holds the reads to the log. With reaped, every value that they hide must have its tombstone.
func (r *run) checkLeases(reaped bool) error {
	table := r.tables[leaseTable]
	if table == nil {
		if r.model.leased != nil {
			return violation("table %s is gone", leaseTable)
		}
		return nil
	}
	stored, err := r.foldLeases(table)
	if err != nil {
		return err
	}
	shown, now := state{}, r.disk.Clock().Now()
	for _, rec := range stored.under("") {
		_, err := table.Get(rec.Key)
		hidden := errors.Is(err, store.ErrNotFound)
		switch {
		case err != nil && !hidden:
			return err
		case !hidden && isDue(rec, now):
			return violation("Get gives %s after its deadline", describe(rec))
		case !hidden && r.lapsed[rec.Offset]:
			return violation("%s had expired, and is back", describe(rec))
		case !hidden:
			shown.apply(rec)
		case !isDue(rec, r.model.latest):
			return violation("Get hides %s before its deadline", describe(rec))
		case reaped:
			return violation("%s has expired, and gets no tombstone", describe(rec))
		default:
			r.lapsed[rec.Offset] = true
		}
	}
	return checkState(table, shown, "")
}

func isDue(rec store.Record, now time.Time) bool {
	return !rec.Expires.IsZero() && !rec.Expires.After(now)
}

// foldLeases returns the state that the log gives, and checks that each tombstone ends a value that has expired.
func (r *run) foldLeases(table *store.Table) (state, error) {
	stored, owed := state{}, r.model.leased
	for ev, err := range table.Subscribe(r.ctx, "", store.Oldest()) {
		if err != nil {
			return nil, err
		}
		if ev.Kind == store.KindCaughtUp {
			break
		}
		if ev.Deleted && (!ev.Expired || !isDue(stored[ev.Key], r.model.latest)) {
			return nil, violation("%s ends no value that has expired", describe(ev.Record))
		}
		if owed != nil && sameRecord(ev.Record, *owed) && ev.Expires.Equal(owed.Expires) {
			owed = nil
		}
		stored.apply(ev.Record)
	}
	if owed != nil {
		return nil, violation("the log lacks %s, or its deadline", describe(*owed))
	}
	return stored, nil
}
