package state

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// An opening replays this much in a few milliseconds, so closing saves no less.
const (
	closingRecords  = 8 << 10
	closingLogBytes = 4 << 20
	// closingMerge is the most entries that closing merges.
	closingMerge = 128 << 10
)

// IndexerOptions are what an Indexer needs from its table.
type IndexerOptions struct {
	// MakeDurable syncs all that has been applied, and saves whatever an Observer has derived from it, since an
	// opening will no longer replay those records.
	MakeDurable func() error
	// RoomIsShort says that the disk is full, and that its last room is for the changes that free some.
	RoomIsShort func() bool
	// OnSaved follows each run, and OnMergeDue says that Merge has work. They must not block.
	OnSaved, OnMergeDue func()
	// NeverWait is for a caller that runs the steps itself, and may write from within one.
	NeverWait bool
}

// Indexer saves a machine's key index, so that memory stays bounded and an opening replays little.
//
// A save writes each frozen memtable as a run, with the locators of its records, and publishes a state that
// has the run in its place. The log is synced first, so a saved run never covers a record that a power cut
// could take. The save then makes the small merges that are due. A large one runs beside the saves, and claims
// its inputs from them. Nothing lists the runs: an opening works out from their headers which belong together.
type Indexer struct {
	IndexerOptions
	machine *Machine

	// Each of these holds a token while that work runs, and merging is taken first. They are channels so that
	// waiting can be given up.
	merging, saving chan struct{}
	claim           atomic.Pointer[claim]
	cleaning        atomic.Bool

	// These belong to whoever is saving.
	pruned *keyindex.Index // The directory had nothing unused as of this index,
	listed *logmeta.Meta   // and this metadata.
	closed bool
}

// A claim is the large merge that is under way.
type claim struct {
	end    int64  // Its inputs lie below this offset.
	output uint64 // This is the id of the run that it writes.
}

// NewIndexer returns the indexer of m.
func NewIndexer(m *Machine, opts IndexerOptions) *Indexer {
	x := &Indexer{IndexerOptions: opts, machine: m, merging: make(chan struct{}, 1), saving: make(chan struct{}, 1)}
	m.indexer.Store(x)
	return x
}

var errBusy = errors.New("the indexer is busy")

// holding runs work with a token. Unless it is to wait for that, it may be errBusy.
func (x *Indexer) holding(ctx context.Context, token chan struct{}, wait bool, work func() error) error {
	select {
	case token <- struct{}{}:
	default:
		if !wait {
			return errBusy
		}
		select {
		case token <- struct{}{}:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	defer func() { <-token }()
	if x.closed {
		return x.machine.errClosed()
	}
	return work()
}

// SaveIfDue saves the frozen memtables, and whatever else cannot wait.
func (x *Indexer) SaveIfDue(ctx context.Context) error {
	return x.holding(ctx, x.saving, true, func() error { return x.step(ctx, false) })
}

// Save saves the index as of now.
func (x *Indexer) Save(ctx context.Context) error {
	return x.holding(ctx, x.saving, true, func() error { return x.step(ctx, true) })
}

// SaveForClose saves if the next opening would otherwise replay much. It costs what was written, and leaves the
// rest of the upkeep to a process that stays.
func (x *Indexer) SaveForClose() error {
	ctx := context.Background()
	return x.holding(ctx, x.saving, true, func() error {
		s := x.machine.Last()
		tail := s.index.Load().Tail()
		if tail.Records < closingRecords && tail.LogBytes < closingLogBytes && !s.lagsCleaner() && !s.hasScratchRuns() {
			return nil
		}
		if err := x.saveMemtables(ctx, true); err != nil {
			return err
		}
		if s.hasScratchRuns() { // Or the next opening would rebuild them.
			return x.mergeSmall(ctx, math.MaxInt64)
		}
		return x.mergeSmall(ctx, closingMerge)
	})
}

func (s *State) hasScratchRuns() bool {
	return slices.ContainsFunc(s.index.Load().Runs, func(r *keyindex.Run) bool { return r.Name == "" })
}

// lagsCleaner reports whether the cleaner has removed a tombstone that no run has. The next opening could then use
// none of them.
func (s *State) lagsCleaner() bool {
	ix := s.index.Load()
	return s.Set.Meta.Cleaning.MayMissDelete(ix.RunsEnd()) && s.End > ix.RunsEnd()
}

// WouldLagCleaner reports whether a cleaning at a time in milliseconds may bring that about.
func (s *State) WouldLagCleaner(now int64) bool {
	ix := s.index.Load()
	return len(ix.Runs) > 0 && slices.ContainsFunc(s.Set.Meta.Closed, func(seg segment.Summary) bool {
		return seg.End > ix.RunsEnd() && seg.Horizon != 0 && seg.Horizon <= now
	})
}

// step is SaveIfDue, or with all is Save. The caller has the saving token.
func (x *Indexer) step(ctx context.Context, all bool) error {
	defer x.prune()
	if x.machine.Suspended() {
		return nil
	}
	if err := x.machine.heal(); err != nil {
		return err
	}
	if err := x.saveMemtables(ctx, all || x.machine.Last().lagsCleaner()); err != nil {
		return err
	}
	if err := x.saveLocators(ctx); err != nil {
		return err
	}
	return x.mergeSmall(ctx, x.machine.opts.Memory.smallMerge())
}

func (x *Indexer) saveMemtables(ctx context.Context, activeToo bool) error {
	m := x.machine
	if activeToo {
		// Memtables that a failure has left frozen go first, so that they cannot pile up.
		if err := x.saveMemtables(ctx, false); err != nil {
			return err
		}
		err := m.editIndex(func(s *State, ix *keyindex.Index) *keyindex.Index {
			if s.End <= ix.Active().Start || m.suspended.Load() {
				return ix
			}
			return ix.Freeze(s.End, s.Set.Meta.Generation)
		})
		if err != nil {
			return err
		}
	}
	for frozen := len(m.Last().index.Load().Memtables) - 1; frozen > 0 && !m.Suspended(); frozen-- {
		if err := x.saveFirstMemtable(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (x *Indexer) saveFirstMemtable(ctx context.Context) error {
	s, err := x.machine.PinLast()
	if err != nil {
		return err
	}
	defer s.Release()
	source, env := s.index.Load(), s.opts.Env
	if len(source.Memtables) == 1 {
		return nil // It has been spilled.
	}
	if err := x.MakeDurable(); err != nil {
		return err
	}
	if err := s.Log().SaveLocators(ctx, env, source.RunsEnd(), source.Memtables[1].Start, false); err != nil {
		return err
	}
	x.pruned = nil
	out := keyindex.Output{Env: env, Dir: s.Set.Dir, ID: env.NewID(), RecountUpTo: x.machine.recountUpTo()}
	run, err := source.WriteRun(ctx, out, s.Set.Meta, s.ErasureEnd)
	if err != nil {
		return err
	}
	defer run.Release()
	x.OnSaved()
	s.vacancies.catchUp(s)
	return x.machine.editIndex(func(_ *State, ix *keyindex.Index) *keyindex.Index { return ix.Extend(source, run) })
}

// saveLocators writes those that the cleaner, a rebuild or damage has left missing.
func (x *Indexer) saveLocators(ctx context.Context) error {
	s, err := x.machine.PinLast()
	if err != nil {
		return err
	}
	defer s.Release()
	return s.Log().SaveLocators(ctx, s.opts.Env, s.Start(), s.index.Load().RunsEnd(), false)
}

// editIndex publishes a state with the index that edit returns, unless that is nil.
func (m *Machine) editIndex(edit func(*State, *keyindex.Index) *keyindex.Index) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	draft, err := m.draftLocked()
	if err != nil {
		return err
	}
	old := draft.index.Load()
	if ix := edit(draft, old); ix != nil && ix != old {
		m.setIndexLocked(draft, ix)
	}
	m.publishLocked(draft, false)
	return nil
}

// catchUp is for a writer that finds too many layers. A failure is left for the background to meet and report.
func (x *Indexer) catchUp(ctx context.Context) {
	if x.RoomIsShort() {
		return
	}
	ctx, cancel := x.machine.whileOpen(ctx)
	defer cancel()
	layers := func() *keyindex.Index { return x.machine.Last().index.Load() }
	_ = x.holding(ctx, x.saving, !x.NeverWait, func() error {
		if len(layers().Memtables) <= maxMemtables {
			return nil
		}
		return x.step(ctx, false)
	})
	if len(layers().Runs) > maxRuns {
		_ = x.holding(ctx, x.merging, !x.NeverWait, func() error {
			if len(layers().Runs) <= maxRuns {
				return nil
			}
			_, err := x.mergeLarge(ctx, false)
			return err
		})
	}
}

// shed is for a writer, of any table, that finds the store's memory used up. It reports whether a spill is needless.
func (x *Indexer) shed(ctx context.Context) bool {
	if x.RoomIsShort() || x.machine.Suspended() {
		return false
	}
	ctx, cancel := x.machine.whileOpen(ctx)
	defer cancel()
	err := x.holding(ctx, x.saving, !x.NeverWait, func() error {
		if !x.machine.opts.Memory.exceeded() {
			return nil
		}
		x.machine.opts.OnIndexDue() // It merges.
		return x.saveMemtables(ctx, len(x.machine.Last().index.Load().Memtables) == 1)
	})
	return err == nil || ctx.Err() != nil || errors.Is(err, errBusy)
}

// whileOpen returns a context that also ends when closing begins.
func (m *Machine) whileOpen(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(m.life, cancel)
	return ctx, func() { stop(); cancel() }
}

// Exclude runs work while no save or merge does.
func (x *Indexer) Exclude(work func() error) error {
	ctx := context.Background()
	return x.holding(ctx, x.merging, true, func() error { return x.holding(ctx, x.saving, true, work) })
}

// Close waits for the work that another table's writer may be doing here, and refuses more.
func (x *Indexer) Close() {
	_ = x.Exclude(func() error { x.closed = true; return nil }) // It fails only if it is closed.
}

// Prune removes the index files that the state does not use, unless a save is under way and about to.
func (x *Indexer) Prune() {
	_ = x.holding(context.Background(), x.saving, false, func() error { x.prune(); return nil })
}

// Windows refuses while a reader has a file mapped, so a failure is only tried again.
func (x *Indexer) prune() {
	merge := x.claim.Load() // This comes first, since a merge publishes its output before it ends its claim.
	s := x.machine.Last()
	ix, meta := s.index.Load(), s.Set.Meta
	if x.pruned != nil && slices.Equal(x.pruned.Runs, ix.Runs) && x.listed.Start == meta.Start && x.listed.Generation == meta.Generation {
		return
	}
	err := keyindex.Prune(s.opts.Env.FS, s.Set.Dir, func(name string) bool {
		return slices.ContainsFunc(ix.Runs, func(r *keyindex.Run) bool { return r.Name == name }) || s.Set.UsesLocator(name) ||
			merge != nil && strings.HasPrefix(name, keyindex.RunName(merge.output))
	})
	x.pruned, x.listed = &keyindex.Index{Runs: ix.Runs}, meta
	if err != nil {
		x.pruned = nil
		s.opts.Logger.Debug("an unused file of the key index stays for now", "error", err)
	}
}
