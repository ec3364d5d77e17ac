package sim

import (
	"errors"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// The aggregate's events are trimmed only through it. Its snapshots have no tableModel: they are right
// when each entity loads as the fold of all its events since its last delete, the trimmed ones too.
const (
	entityTable   = "entities"
	snapshotTable = "snapshots"
)

type entity struct{ Digest string }

func applyToEntity(e *entity, event store.Record) error {
	e.Digest = string(digest([]byte(e.Digest), event))
	return nil
}

func (t *tableModel) entity(key string) (e entity) {
	for _, rec := range t.log(t.acked, 0).records {
		if rec.Key == key && rec.Deleted {
			e = entity{}
		} else if rec.Key == key {
			e.Digest = string(digest([]byte(e.Digest), rec.Record))
		}
	}
	return e
}

func (r *run) aggregate() *fold.Aggregate[entity] {
	return &fold.Aggregate[entity]{Events: r.tables[entityTable], Snapshots: r.tables[snapshotTable], Every: 2, Apply: applyToEntity}
}

// withSnapshots makes a step that first creates the table of snapshots, if need be.
func withSnapshots(s tableStep) tableStep {
	return func(r *run, table *store.Table, t *tableModel) error {
		r.attempt.needsRoom = true
		if r.tables[snapshotTable] == nil {
			snapshots, err := r.store.Table(snapshotTable, &store.Config{SegmentBytes: 4 << 10, FlushRecords: pick[int64](r.rng, 0, 100)})
			if err != nil {
				return err
			}
			r.tables[snapshotTable] = snapshots
		}
		return s(r, table, t)
	}
}

// loadEntities checks a few entities, which saves and erases snapshots as well.
func loadEntities(r *run, _ *store.Table, t *tableModel) error {
	for range 4 {
		key := r.anyKey()
		r.note("load %q", key)
		got, _, err := r.aggregate().Load(r.ctx, key)
		if err != nil {
			return neverAGap(err)
		}
		if want := t.entity(key); got != want {
			return violation("entity %q loads as %q, want %q", key, got, want)
		}
	}
	return nil
}

func neverAGap(err error) error {
	if errors.Is(err, store.ErrGap) {
		return violation("only the aggregate has trimmed its events, and yet: %v", err)
	}
	return err
}

func (r *run) checkAggregate() error {
	if r.tables[entityTable] == nil {
		return nil
	}
	return loadEntities(r, r.tables[entityTable], r.model.table(entityTable))
}

func trimEntities(r *run, table *store.Table, t *tableModel) error {
	end := table.Stats().EndOffset
	return r.trimEntitiesBefore(t, pick(r.rng, end, r.rng.Int64N(end+1)))
}

func trimAllEntities(r *run, table *store.Table, t *tableModel) error {
	return r.trimEntitiesBefore(t, table.Stats().EndOffset)
}

func (r *run) trimEntitiesBefore(t *tableModel, offset int64) error {
	r.note("trim the aggregate before %d", offset)
	t.startLimit = max(t.startLimit, offset)
	err := r.aggregate().TrimBefore(r.ctx, offset)
	if err == nil && offset > t.start {
		t.start, t.ackedStart = offset, offset
	}
	return neverAGap(err)
}

// execute runs a command, which a rival may overtake while it decides. Its event must follow the very
// state on which it was decided.
func execute(r *run, table *store.Table, t *tableModel) error {
	if t.troubled {
		return nil
	}
	key, rivals := r.anyKey(), r.rng.IntN(4)
	r.note("execute %q", key)
	var d *draft
	var decidedOn, current entity
	withdraw := func() {
		if d != nil {
			t.writes, d = t.writes[:len(t.writes)-1], nil
		}
	}
	got, _, err := r.aggregate().Execute(r.ctx, key, func(e entity) ([]store.Record, error) {
		withdraw()
		for ; rivals > 0; rivals-- {
			rival := pick(r.rng, put(key, 10), remove(key, false), remove(key, true), trimAllEntities)
			if err := rival(r, table, t); err != nil || r.process.Dead() {
				return nil, errors.Join(err, errRivalFailed)
			}
		}
		decidedOn, current, d = e, t.entity(key), new(draft)
		r.addPut(d, t, key, 10)
		d.place(table.Stats().EndOffset)
		t.writes = append(t.writes, d.write)
		return []store.Record{d.records[0].Record}, nil
	})
	switch {
	case r.process.Dead():
		return err
	case errors.Is(err, store.ErrOutcomeUnknown):
		if d != nil && table.Stats().EndOffset == d.end {
			t.acknowledge() // Only reading it back has failed.
		}
		return err
	case err != nil:
		withdraw()
		return neverAGap(err)
	}
	t.acknowledge()
	if decidedOn != current {
		return violation("a command on %q was decided on %q, and written after %q", key, decidedOn, current)
	}
	if want := t.entity(key); got != want {
		return violation("a command leaves %q as %q, want %q", key, got, want)
	}
	return nil
}

var errRivalFailed = errors.New("the rival has failed")
