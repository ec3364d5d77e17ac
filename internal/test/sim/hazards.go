package sim

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

// hazards are what happens before file operations. Odds are for each operation.
type hazards struct {
	// The call with this number, counted from 1, suffers this fault.
	call  int
	fault simfs.Fault

	failOdds, deathOdds float64
	failAgainOdds       float64 // once a call of the same step has failed
	lackOdds            float64 // for each step, that descriptors are short, which must leave no table stopped
	peekOdds            float64 // of reading the store, and its follower, in the middle of a change
	meddleOdds          float64 // of changing a table while its cleaned segment or its snapshot is being written

	forkOdds      float64
	everyCrash    bool    // a fork is made for every kind of crash, and not for one
	recoveryForks float64 // the forkOdds of a fork, while it recovers
}

// A crash is a way for the store to stop without warning.
type crash struct {
	name      string
	losesData bool
	leaves    func(d *simfs.Disk, seed uint64) *simfs.Disk
}

var (
	kill      = crash{"kill", false, (*simfs.Disk).Clone}
	powerCut  = crash{"power cut", true, (*simfs.Disk).AfterPowerCut}
	totalLoss = crash{"power cut that keeps nothing unsynced", true, (*simfs.Disk).SyncedOnly}
)

// strike is the hook of the writer's process.
func (r *run) strike(op simfs.Op) simfs.Fault {
	if !r.attempt.armed || r.broken != nil {
		return simfs.Proceed
	}
	r.attempt.armed = false
	defer func() { r.attempt.armed = true }()
	if op.Kind.Mutates() {
		// On a full disk the work may hold the reserve, which a write would wait for.
		if isBackgroundOutput(op) && !r.full && (r.chance(r.hazards.meddleOdds) || r.attempt.meddler != nil && r.oneIn(3)) {
			r.broken = r.meddle()
		}
		if r.broken == nil && r.chance(r.hazards.peekOdds) {
			r.broken = r.peek()
		}
		if r.broken == nil && r.chance(r.hazards.forkOdds) {
			r.broken = r.forkAll()
		}
		r.note("    %v", op)
	}
	fault := r.chooseFault(op)
	if fault == simfs.Lack {
		r.note("    ^ gets no descriptor: %v", op)
		r.lack(op)
	} else if fault != simfs.Proceed {
		r.note("    ^ %s: %v", [...]string{simfs.Fail: "fails", simfs.FailLate: "fails late", simfs.Die: "dies"}[fault], op)
		r.suffer(op)
	}
	return fault
}

func (r *run) chooseFault(op simfs.Op) simfs.Fault {
	if r.hazards.fault == simfs.Lack && !op.Kind.NeedsDescriptor() {
		return simfs.Proceed
	}
	if r.hazards.call > 0 || r.hazards.fault != simfs.Proceed {
		r.outcome.calls++
		if r.outcome.calls == r.hazards.call {
			return r.hazards.fault
		}
	}
	switch {
	case op.Kind.NeedsDescriptor() && (r.attempt.short && r.oneIn(6) || r.attempt.lacking && r.oneIn(2)):
		return simfs.Lack
	case r.chance(r.hazards.failOdds), r.attempt.faulted && !r.attempt.lacking && r.chance(r.hazards.failAgainOdds):
		return pick(r.rng, simfs.Fail, simfs.Fail, simfs.FailLate)
	case r.chance(r.hazards.deathOdds):
		return simfs.Die
	}
	return simfs.Proceed
}

// lack excuses the step that was denied a descriptor, and no later one.
func (r *run) lack(op simfs.Op) {
	r.outcome.faults++
	r.attempt.faulted, r.attempt.lacking = true, true
	r.model.noReserve = r.model.noReserve || filepath.Base(op.Path) == "foldlog.reserve"
}

// suffer tells the model what the store may, and must, refuse after op has failed.
func (r *run) suffer(op simfs.Op) {
	r.outcome.faults++
	r.attempt.faulted = true
	for _, t := range r.model.tables {
		if dir := t.name + "-0"; filepath.Base(op.Path) == dir || filepath.Base(filepath.Dir(op.Path)) == dir {
			t.troubled = true
			logSync := (op.Kind == simfs.OpSync || op.Kind == simfs.OpWriteback) && strings.HasSuffix(op.Path, ".log")
			// A roll may sync its new file while that is still empty, and a failure then loses nothing.
			t.syncFailed = t.syncFailed || logSync && r.tables[t.name] != nil && len(r.disk.Files()[op.Path]) > 0
			return
		}
	}
	r.troubled = true
	r.attempt.besideModel = r.attempt.besideModel || strings.HasSuffix(filepath.Dir(op.Path), "-0")
	r.model.noReserve = r.model.noReserve || filepath.Base(op.Path) == "foldlog.reserve"
}

// isBackgroundOutput reports whether op is made with no lock held that a write would wait for.
func isBackgroundOutput(op simfs.Op) bool {
	name := filepath.Base(op.Path)
	cleaned := strings.Contains(name, ".log.") && strings.HasSuffix(name, ".swap")
	return (cleaned || strings.HasPrefix(name, keyindex.RunPrefix)) &&
		(op.Kind == simfs.OpCreate || op.Kind == simfs.OpWrite || op.Kind == simfs.OpSync)
}

// meddle does what another goroutine might while the cleaner or a snapshot is at work.
func (r *run) meddle() error {
	outer := r.attempt
	t := outer.subject
	if t == nil || outer.writing || isFolded(t.name) || r.tables[t.name] == nil {
		return nil
	}
	r.note("meanwhile:")
	r.attempt = attempt{subject: t, faulted: outer.faulted}
	defer func() { r.attempt = outer }()
	change := pick(r.rng, writeBatch, writeBatch, writeBatch, roll, retain, trimSomewhere, tidy, follow,
		configure(randomConfig(r.rng, t.name)))
	if outer.meddler != nil {
		change = outer.meddler
	}
	err := r.settle(t)
	if err == nil {
		err = change(r, r.tables[t.name], t)
	}
	t.permitRetention(r.disk.Clock().Now()) // Compact may be about to apply it.
	if errors.Is(err, ErrViolation) || err != nil && !r.excuses(err) {
		return violation("in the middle of background work: %v", err)
	}
	return nil
}

// peek reads as another goroutine and another process might while a change is under way.
func (r *run) peek() error {
	t := r.attempt.subject
	if t == nil || t.presence != present || r.tables[t.name] == nil {
		return nil
	}
	r.note("peek")
	seen, err := r.inspect(r.tables[t.name], t)
	if err != nil {
		return fmt.Errorf("in the middle of a change: %w", err)
	}
	t.expose(seen)
	if r.follower == nil {
		return nil
	}
	seen, err = r.inspectFollower(t)
	if err != nil {
		return fmt.Errorf("in the middle of a change: %w", err)
	}
	if t.syncsEveryWrite() && seen.writes > t.acked {
		t.synced = seen.writes
	}
	return nil
}

// expose records that a reader has seen a state, which by default makes it one that must last.
func (t *tableModel) expose(seen sighting) {
	if seen.writes > t.acked && t.syncsEveryWrite() {
		t.acked, t.synced = seen.writes, seen.writes
	}
}

func (r *run) forkAll() error {
	if !r.hazards.everyCrash {
		return r.fork(pick(r.rng, kill, powerCut, powerCut, totalLoss))
	}
	for _, c := range []crash{kill, powerCut, totalLoss} {
		if err := r.fork(c); err != nil {
			return err
		}
	}
	return nil
}

// fork plays out, on a copy of the machine, what follows from a crash at this instant. The copy
// must recover, and also be fit for more work and another power cut, which finds out a recovery
// that trusts what was only in the page cache.
func (r *run) fork(c crash) error {
	seed := r.rng.Uint64()
	child := &run{
		ctx: r.ctx, plan: r.plan, outcome: r.outcome, rng: rand.New(rand.NewPCG(seed, 2)),
		disk: c.leaves(r.disk, seed), full: r.full, model: r.model.clone(),
		hazards: hazards{forkOdds: r.hazards.recoveryForks},
	}
	child.crashed(c)
	return child.live(func() error {
		if child.oneIn(4) {
			if err := child.readWithoutWriter(); err != nil {
				return err
			}
		}
		if err := child.ensureOpen(); err != nil || child.oneIn(2) {
			return err
		}
		child.hazards = hazards{}
		for range 1 + child.rng.IntN(3) {
			if err := child.perform(child.stepAfterCrash(r.attempt.subject)); err != nil {
				return err
			}
		}
		if err := child.perform(cutPower); err != nil {
			return err
		}
		return child.ensureOpen()
	})
}

// crashed tells the model what a crash may have taken.
func (r *run) crashed(c crash) {
	r.note("*** %s", c.name)
	r.outcome.crashes++
	for _, t := range r.model.tables {
		if t.synced > t.acked {
			t.acked = t.synced
		}
		if c.losesData && t.synced < t.acked {
			t.acked = t.synced
			t.rewinds++
		}
	}
}

// afterDeath goes on from the death of the writer's process, which the machine may share.
func (r *run) afterDeath() error {
	r.abandon()
	c := kill
	if r.powerFails || r.oneIn(3) {
		c = pick(r.rng, powerCut, powerCut, totalLoss)
		r.disk, r.follower, r.powerFails = c.leaves(r.disk, r.rng.Uint64()), nil, false
	}
	r.crashed(c)
	r.startProcess()
	if r.follower == nil {
		return nil
	}
	return r.checkFollower()
}

func killProcess(r *run) error {
	r.process.Kill()
	return nil
}

func cutPower(r *run) error {
	r.powerFails = true
	return killProcess(r)
}

// fillDisk leaves room for so many bytes.
func fillDisk(room int64) step {
	return func(r *run) error {
		r.note("the disk has room for %d bytes", room)
		r.disk.LimitFree(room)
		r.full = true
		return nil
	}
}

func makeRoom(r *run) error {
	r.note("the disk has room")
	r.disk.Unlimit()
	r.full = false
	return nil
}
