package sim

import (
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// A follower is a read-only store in another process. It outlives the writer, but not the machine.
type follower struct {
	process *simfs.Process
	store   *store.Store
	between simfs.Hook // if set, runs before each of its calls
}

func (r *run) startFollower() error {
	r.note("start a follower")
	f := &follower{process: r.disk.Start()}
	f.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() && r.broken == nil {
			r.broken = violation("a read-only store calls %v", op)
		}
		if f.between != nil {
			return f.between(op)
		}
		return simfs.Proceed
	})
	s, err := openOn(f.process.Env(), store.Options{ReadOnly: true, ExtraDirs: r.plan.extraDirs, IndexMemory: r.plan.indexMemory, Mappings: r.plan.mappings})
	if err != nil {
		return violation("a read-only store does not open: %v", err)
	}
	f.store, r.follower = s, f
	return nil
}

func (r *run) stopFollower() error {
	f := r.follower
	r.follower = nil
	if f == nil {
		return nil
	}
	return errors.Join(f.store.Close(), checkNothingHeld(f.process), r.broken)
}

// readAsFollower checks every table from another process, which it starts if need be.
func readAsFollower(r *run) error {
	if r.follower == nil {
		if err := r.startFollower(); err != nil {
			return err
		}
	}
	return r.checkFollower()
}

// raceFollower has the follower take a view while the writer works between its calls, some of
// which fail. Sometimes the follower is new, and has to open the table meanwhile.
func raceFollower(name string) step {
	return func(r *run) error {
		t := r.model.table(name)
		if t.presence != present || t.troubled {
			return nil
		}
		if r.follower == nil || r.oneIn(3) {
			if err := errors.Join(r.stopFollower(), r.startFollower()); err != nil {
				return err
			}
		}
		r.attempt.armed = false
		before := sighting{t.acked, t.start}
		view, failed, err := r.viewAmidWork(t)
		switch {
		case err == nil:
			err = errors.Join(checkRacedView(view, t, before), view.Close())
		case failed && errors.Is(err, simfs.ErrInjected) && !errors.Is(err, store.ErrCorrupt):
			err = nil
		}
		if err != nil {
			return violation("the follower, beside a busy writer: %v", err)
		}
		return r.checkFollower()
	}
}

func (r *run) viewAmidWork(t *tableModel) (view *store.View, failed bool, err error) {
	f, hazardsBefore, stepsLeft := r.follower, r.hazards, 1+r.rng.IntN(8)
	r.hazards = hazards{}
	defer func() { f.between, r.hazards = nil, hazardsBefore }()
	f.between = func(op simfs.Op) simfs.Fault {
		r.note("    follower: %v", op)
		for ; stepsLeft > 0 && r.broken == nil && r.oneIn(6); stepsLeft-- {
			work := pick(r.rng, writeBatch, writeBatch, putLarge, roll, clean, compact, compact, snapshot, index, merge, retain)
			if !isFolded(t.name) && r.oneIn(8) {
				work = trimSomewhere
			}
			r.broken = r.perform(pick(r.rng, on(t.name, work), on(t.name, work), on(t.name, work), passTime(time.Second), closeStore))
			r.attempt.armed = false
		}
		if r.oneIn(100) {
			r.note("    ^ fails")
			failed = true
			return simfs.Fail
		}
		return simfs.Proceed
	}
	table, err := f.store.Table(t.name, nil)
	if err == nil {
		view, err = table.View(store.Newest())
	}
	return view, failed, err
}

// checkRacedView checks that a view has a state that the table had between before and now.
func checkRacedView(view *store.View, t *tableModel, before sighting) error {
	seen, err := locate(store.Stats{StartOffset: before.start, EndOffset: view.Position().Offset()},
		&tableModel{writes: t.writes, acked: before.writes, startLimit: before.start})
	if err != nil {
		return err
	}
	for start := before.start; start <= t.start; start++ {
		if err = checkState(view, t.log(seen.writes, start).state(), ""); err == nil {
			break
		}
	}
	return err
}

// readWithoutWriter checks what a read-only store makes of files that no writer has recovered.
func (r *run) readWithoutWriter() error {
	if !r.model.created {
		return nil
	}
	if err := readAsFollower(r); err != nil {
		return err
	}
	return r.stopFollower()
}

func (r *run) checkFollower() error {
	r.note("read as a follower")
	for _, t := range r.model.tables {
		switch t.presence {
		case present:
			if _, err := r.inspectFollower(t); err != nil {
				return err
			}
		case absent:
			if _, err := r.follower.store.Table(t.name, nil); !errors.Is(err, store.ErrNotFound) {
				return violation("the follower gives %v for %s, which does not exist", err, t.name)
			}
		case inDoubt:
		}
	}
	return nil
}

func (r *run) inspectFollower(t *tableModel) (seen sighting, err error) {
	table, err := r.follower.store.Table(t.name, nil)
	if err == nil {
		lagging := *t
		lagging.start = t.ackedStart
		seen, err = r.inspect(table, &lagging)
	}
	if err != nil && !errors.Is(err, ErrViolation) {
		err = violation("%v", err) // Its own calls never fail, so it has no excuse.
	}
	if err != nil {
		return seen, fmt.Errorf("in the follower: %w", err)
	}
	return seen, nil
}
