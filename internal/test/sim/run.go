package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// patience is the real time after which a call that blocks is taken to be stuck.
const patience = 5 * time.Minute

// A step is something that an application or the store's scheduler does. It returns a violation,
// or the store's error, which the run then judges.
type step func(*run) error

// A tableStep is a step on an open table.
type tableStep func(r *run, table *store.Table, t *tableModel) error

// A plan says what a run does and what goes wrong in it.
type plan struct {
	seed                uint64
	windows             bool
	extraDirs           []string
	cleanerMemory       int64
	indexMemory         int64
	openFiles, mappings int

	// sabotage, if set, stands between the store and its files, to plant a bug.
	sabotage func(vfs.FS) vfs.FS

	setup  []step // performed first, with no hazards
	script []step
	hazards
}

// An outcome is what a run did.
type outcome struct {
	calls   int // file operations that hazards could strike
	crashes int // that were recovered from and checked
	faults  int
	trace   []string // steps and file operations, but not those of forks
}

// A run is one timeline of one machine.
type run struct {
	ctx     context.Context
	plan    *plan
	hazards hazards
	outcome *outcome
	rng     *rand.Rand
	trace   []string
	model   *model

	disk        *simfs.Disk
	full        bool
	powerFails  bool // the machine goes down with the process that has just died
	lastTime    time.Time
	staleCaches map[string][]byte // by cacheKind, and runs also by name
	follower    *follower
	image       *image // the last copy or backup

	// These end with the writer's process.
	process       *simfs.Process
	store         *store.Store
	tables        map[string]*store.Table
	subscriptions map[*mirror]*subscription
	views         []heldView
	lapsed        map[int64]bool // the offsets of the leases that a read has hidden
	troubled      bool           // a call on the store's own files failed, so it may refuse to create and drop
	openedHurt    bool           // a table with no tableModel met a failure while the store opened, so it may be read-only

	attempt attempt
	broken  error // a violation found in the middle of a call
}

// An attempt is what is known about the step under way.
type attempt struct {
	armed       bool        // hazards strike
	subject     *tableModel // nil for a step on the whole store
	needsRoom   bool        // a full disk is a reason to fail
	faulted     bool
	besideModel bool // a call failed on the files of a table that has no tableModel, such as the leases
	short       bool // descriptors are
	writing     bool // it has drafted a batch for the log's present end, so no other change may come first
	lacking     bool // it has been denied a descriptor
	// meddler, if set, is all that happens beside its background work, and often.
	meddler tableStep
}

// simulate performs a plan, and returns the first broken promise or unprovoked error.
func simulate(p plan) (outcome, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	r := &run{
		ctx: ctx, plan: &p, outcome: &outcome{}, rng: rand.New(rand.NewPCG(p.seed, 1)),
		disk: simfs.New(p.seed), model: newModel(),
	}
	if p.windows {
		r.disk.ActLikeWindows()
	}
	err := r.live(func() error {
		if err := r.perform(p.setup...); err != nil {
			return err
		}
		r.hazards, r.outcome.calls = p.hazards, 0
		if err := r.perform(p.script...); err != nil {
			return err
		}
		r.hazards = hazards{}
		return r.perform(makeRoom, cutPower, closeStore)
	})
	r.outcome.trace = r.trace
	return *r.outcome, err
}

// live runs a timeline to its end, and adds its last events to an error.
func (r *run) live(timeline func() error) (err error) {
	r.lastTime = r.disk.Clock().Now()
	r.startProcess()
	defer func() {
		if p := recover(); p != nil {
			err = violation("panic: %v\n%s", p, debug.Stack())
		} else {
			r.abandon()
		}
		if err != nil && !errors.Is(err, ErrViolation) {
			err = violation("a check cannot read: %v", err)
		}
		if err != nil {
			err = fmt.Errorf("%s\n%w", strings.Join(r.trace[max(len(r.trace)-traceShown, 0):], "\n"), err)
		}
	}()
	return timeline()
}

const traceShown = 300

func (r *run) note(format string, args ...any) {
	r.trace = append(r.trace, fmt.Sprintf(format, args...))
}

func (r *run) oneIn(n int) bool         { return r.rng.IntN(n) == 0 }
func (r *run) chance(odds float64) bool { return odds > 0 && r.rng.Float64() < odds }

// perform takes steps, opening the store whenever it is not open, and checks what each leaves.
func (r *run) perform(steps ...step) error {
	for _, s := range steps {
		if err := r.ensureOpen(); err != nil {
			return err
		}
		if err := r.try(s); err != nil {
			return err
		}
		if t := r.attempt.subject; t != nil && r.tables[t.name] != nil {
			if err := r.settle(t); err != nil {
				return err
			}
		}
	}
	return nil
}

// try takes one step among the hazards, and returns its error unless there was cause for that.
func (r *run) try(s step) error {
	r.readClock()
	r.attempt = attempt{armed: true, short: r.chance(r.hazards.lackOdds)}
	err := s(r)
	r.attempt.armed = false
	if err != nil {
		r.note("error: %v", err)
	}
	switch {
	case r.broken != nil:
		return r.broken
	case errors.Is(err, ErrViolation):
		return err
	case r.process.Dead():
		return r.afterDeath()
	case err != nil && !r.excuses(err):
		return violation("an error without cause: %v", err)
	}
	return nil
}

func (r *run) readClock() {
	now := r.disk.Clock().Now()
	r.model.elapsed += max(now.Sub(r.lastTime), 0)
	r.lastTime = now
	if now.After(r.model.latest) {
		r.model.latest = now
	}
}

func (r *run) excuses(err error) bool {
	a := r.attempt
	switch {
	case errors.Is(err, store.ErrCorrupt): // Nothing here damages synced data.
		return false
	case a.faulted, a.subject != nil && a.subject.troubled, r.troubled && r.store != nil:
		return true
	case r.openedHurt && r.store != nil && a.subject == nil && (errors.Is(err, store.ErrReadOnly) || errors.Is(err, store.ErrOutcomeUnknown)):
		return true
	}
	return r.full && (a.needsRoom || r.model.noReserve) && errors.Is(err, store.ErrNoSpace) && !errors.Is(err, store.ErrOutcomeUnknown)
}

// settle checks an open table, and holds the model to what it shows.
func (r *run) settle(t *tableModel) error {
	seen, err := r.inspect(r.tables[t.name], t)
	if err != nil {
		return err
	}
	if seen.writes > t.acked && t.syncsEveryWrite() {
		return violation("%s shows a write that it did not acknowledge", t.name)
	}
	t.acked, t.start = seen.writes, seen.start
	r.noteExtent(t)
	if !t.troubled {
		t.startLimit, t.ackedStart = t.start, t.start
	}
	return nil
}

// on makes a step of a tableStep, which is skipped if the table does not exist.
func on(name string, s tableStep) step {
	return func(r *run) error {
		table := r.tables[name]
		if table == nil {
			return nil
		}
		r.attempt.subject = r.model.table(name)
		return s(r, table, r.attempt.subject)
	}
}
