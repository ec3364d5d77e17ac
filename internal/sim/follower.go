package sim

import (
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/sim/simfs"
	"github.com/foldlog/foldlog/store"
)

// A follower is a read-only store in another process. It outlives the writer, but not the machine.
type follower struct {
	process *simfs.Process
	store   *store.Store
}

func (r *run) startFollower() error {
	r.note("start a follower")
	process := r.disk.Start()
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() && r.broken == nil {
			r.broken = violation("a read-only store calls %v", op)
		}
		return simfs.Proceed
	})
	s, err := openOn(process.Env(), store.Options{ReadOnly: true, ExtraDirs: r.plan.extraDirs})
	if err != nil {
		return violation("a read-only store does not open: %v", err)
	}
	r.follower = &follower{process, s}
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
		seen, err = r.inspect(table, t)
	}
	if err != nil && !errors.Is(err, ErrViolation) {
		err = violation("%v", err) // Its own calls never fail, so it has no excuse.
	}
	if err != nil {
		return seen, fmt.Errorf("in the follower: %w", err)
	}
	return seen, nil
}
