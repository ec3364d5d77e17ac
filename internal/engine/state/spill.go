package state

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Memtables that cannot be saved, or cannot wait for it, are spilled into scratch runs. That keeps a rebuild, a
// follower and a broker's directory within the same memory as a writer. A scratch run promises nothing to the
// next opening, so the log need not be synced first. Where the log is ours, a merge later makes it final.

// spillLocked gives a draft scratch runs in place of its frozen memtables.
func (m *Machine) spillLocked(draft *State) {
	ix := spill(&m.opts, draft.index.Load(), draft.Log(), draft.ErasureEnd)
	defer ix.Release()
	m.setIndexLocked(draft, ix)
}

// spill returns ix with scratch runs in place of its frozen memtables, for the caller to release. It cannot fail,
// because a run that no disk takes stays on the heap, where it is a fifth of its memtable's size.
func spill(opts *Options, ix *keyindex.Index, log partition.Extent, erasureEnd int64) *keyindex.Index {
	ctx, out := context.Background(), keyindex.Output{Env: opts.Env, Dir: log.Dir, Scratch: true}
	if opts.Poll != nil {
		out.Dir = ""
		// Without a locator, a read only takes longer.
		_ = log.SaveLocators(ctx, opts.Env, ix.RunsEnd(), ix.Active().Start, true)
	}
	ix.Acquire()
	for len(ix.Memtables) > 1 {
		run, err := ix.WriteRun(ctx, out, log.Meta, erasureEnd)
		switch {
		case err == nil:
			ix = ix.Extend(ix, run)
		case out.InMemory:
			return ix
		default:
			opts.Logger.Warn("part of the key index stays in memory, as no scratch file takes it", "error", err)
			out.InMemory = true
		}
	}
	first := len(ix.Runs)
	for first > 0 && ix.Runs[first-1].Name == "" {
		first--
	}
	if inputs := keyindex.NextMerge(ix.Runs[first:], math.MaxInt64, false); len(inputs) > 0 {
		_ = keyindex.Guard(func() error { // The inputs serve as well.
			merged, err := keyindex.Merge(ctx, out, log, inputs, inputs[0] == ix.Runs[0])
			if err == nil {
				ix = ix.Replace(inputs, merged)
				keyindex.Release(inputs)
			}
			return err
		})
	}
	return ix
}

// withIndex runs read, and runs it again on a rebuilt index if a run proves to be damaged.
func (s *State) withIndex(read func(*keyindex.Index) error) error {
	ix := s.index.Load()
	err := keyindex.Guard(func() error { return read(ix) })
	if err == nil || !errors.Is(err, keyindex.ErrDamaged) {
		return err
	}
	ix, err = s.rebuildIndex(ix)
	if err != nil {
		return err
	}
	err = keyindex.Guard(func() error { return read(ix) })
	if errors.Is(err, keyindex.ErrDamaged) {
		return fmt.Errorf("%w: the key index of table %s is damaged as soon as it is rebuilt; check the disk", errs.ErrCorrupt, s.Name())
	}
	return err
}

// rebuildIndex replaces the runs of damaged by scratch runs of the same records, replayed from these very segments.
func (s *State) rebuildIndex(damaged *keyindex.Index) (*keyindex.Index, error) {
	s.rebuild.Lock()
	defer s.rebuild.Unlock()
	if ix := s.index.Load(); ix != damaged {
		return ix, nil
	}
	s.opts.Logger.Warn("the key index is damaged; rebuilding it from the log")
	for _, r := range damaged.Runs {
		r.MarkDamaged()
	}
	log, generation := partition.Extent{SegmentSet: s.Set, End: damaged.RunsEnd()}, s.Set.Meta.Generation
	ix := new(keyindex.Index).Freeze(min(log.Start(), log.End), generation)
	spillBelow := func(end int64) {
		next := spill(s.opts, ix.Freeze(end, generation), log, s.ErasureEnd)
		ix.Release()
		ix = next
	}
	err := log.EachBatch(log.Start(), func(r *partition.Reader) bool {
		if s.opts.Memory.full(ix.Active().Size()) {
			spillBelow(r.Batch.BaseOffset())
		}
		ix.Active().Add(r, nil)
		return true
	})
	if err != nil {
		ix.Release()
		return nil, err
	}
	spillBelow(log.End)
	ix = &keyindex.Index{Runs: ix.Runs, Memtables: damaged.Memtables}
	s.runs = slices.Concat(s.runs, ix.Runs)
	s.index.Store(ix)
	s.opts.OnIndexDue()
	return ix, nil
}

// heal rebuilds the current state's index if a reader of an earlier state has found its runs damaged. It holds up
// writes, since on a busy table each new state would otherwise begin with the damaged runs again.
func (m *Machine) heal() error {
	if !slices.ContainsFunc(m.Last().index.Load().Runs, (*keyindex.Run).Damaged) {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := m.Last()
	ix := s.index.Load()
	if s.closed || !slices.ContainsFunc(ix.Runs, (*keyindex.Run).Damaged) {
		return nil
	}
	_, err := s.rebuildIndex(ix)
	return err
}
