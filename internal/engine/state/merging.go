package state

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// mergeSmall makes the merges that have at most limit entries. The caller has the saving token.
func (x *Indexer) mergeSmall(ctx context.Context, limit int64) error {
	for {
		s, inputs, err := x.plan(limit, false)
		if len(inputs) == 0 {
			return err
		}
		x.pruned = nil
		err = x.merge(ctx, s, inputs, s.opts.Env.NewID())
		s.Release()
		if err != nil {
			return err
		}
	}
}

// Merge makes the merges that are due, of any size. With thorough it leaves one run, of only what the log has.
func (x *Indexer) Merge(ctx context.Context, thorough bool) error {
	return x.holding(ctx, x.merging, true, func() (err error) {
		for more := true; more && err == nil; thorough = false { // Writes could otherwise keep it going for ever.
			more, err = x.mergeLarge(ctx, thorough)
		}
		return err
	})
}

// mergeLarge makes one merge beside the saves, and reports whether any was due. The caller has the merging token.
func (x *Indexer) mergeLarge(ctx context.Context, thorough bool) (bool, error) {
	var s *State
	var inputs []*keyindex.Run
	err := x.holding(ctx, x.saving, true, func() (err error) {
		if x.machine.Suspended() {
			return nil
		}
		if err := x.machine.heal(); err != nil {
			return err
		}
		s, inputs, err = x.plan(math.MaxInt64, thorough)
		if len(inputs) > 0 {
			x.claim.Store(&claim{inputs[len(inputs)-1].End, s.opts.Env.NewID()})
		}
		return err
	})
	if len(inputs) == 0 {
		return false, err
	}
	err = x.merge(ctx, s, inputs, x.claim.Load().output)
	s.Release()
	x.claim.Store(nil)
	return true, cmp.Or(err, x.holding(ctx, x.saving, true, func() error { x.pruned = nil; x.prune(); return nil }))
}

// plan returns the runs to merge next, if any, and a pinned state that has them. The caller has the saving token.
func (x *Indexer) plan(limit int64, thorough bool) (*State, []*keyindex.Run, error) {
	m, merge := x.machine, x.claim.Load()
	if last := m.Last(); merge == nil && last.index.Load().WithoutExpired(last.Start()) != last.index.Load() {
		if err := m.editIndex(func(s *State, ix *keyindex.Index) *keyindex.Index { return ix.WithoutExpired(s.Start()) }); err != nil {
			return nil, nil, err
		}
	}
	s, err := m.PinLast()
	if err != nil {
		return nil, nil, err
	}
	runs := s.index.Load().Runs
	var inputs []*keyindex.Run
	if merge == nil && !x.cleaning.Load() {
		inputs = keyindex.NextPurge(runs, s.Log(), thorough)
	}
	for merge != nil && len(runs) > 0 && runs[0].From < merge.end {
		runs = runs[1:]
	}
	if len(inputs) == 0 {
		inputs = keyindex.NextMerge(runs, math.MaxInt64, true)
	}
	if keyindex.Entries(inputs) > limit {
		x.OnMergeDue()
		inputs = keyindex.NextMerge(runs, limit, false)
	}
	if len(inputs) == 0 || m.Suspended() {
		s.Release()
		return nil, nil, nil
	}
	return s, inputs, nil
}

// merge publishes a state in which one run stands for inputs, which are runs of s. If they are damaged, it
// leaves scratch runs for the next merge.
func (x *Indexer) merge(ctx context.Context, s *State, inputs []*keyindex.Run, id uint64) error {
	if slices.ContainsFunc(inputs, func(r *keyindex.Run) bool { return r.Name == "" }) {
		if err := x.MakeDurable(); err != nil {
			return err
		}
	}
	// A swap since the last save would leave the merge unable to tell what is gone.
	if err := s.Log().SaveLocators(ctx, s.opts.Env, inputs[0].From, inputs[len(inputs)-1].End, false); err != nil {
		return err
	}
	var merged *keyindex.Run
	err := s.withIndex(func(ix *keyindex.Index) (err error) {
		if slices.Contains(ix.Runs, inputs[0]) {
			merged, err = keyindex.Merge(ctx, keyindex.Output{Env: s.opts.Env, Dir: s.Set.Dir, ID: id}, s.Log(), inputs, ix.Runs[0] == inputs[0])
		}
		return err
	})
	if merged == nil {
		return cmp.Or(err, x.machine.heal())
	}
	defer merged.Release()
	x.OnSaved()
	return x.machine.editIndex(func(_ *State, ix *keyindex.Index) *keyindex.Index { return ix.Replace(inputs, merged) })
}

// WhileCleaning runs a pass of the cleaner, and puts purges off until the next step after it. Each of its swaps could
// otherwise have the whole index rewritten.
func (x *Indexer) WhileCleaning(pass func()) {
	x.cleaning.Store(true)
	defer x.cleaning.Store(false)
	pass()
}

// AtRest reports whether no merge is under way, or too large for a step and due.
func (x *Indexer) AtRest() bool {
	s := x.machine.Last()
	runs := s.index.Load().Runs
	due := max(keyindex.Entries(keyindex.NextPurge(runs, s.Log(), false)), keyindex.Entries(keyindex.NextMerge(runs, math.MaxInt64, true)))
	return len(x.merging) == 0 && due <= s.opts.Memory.smallMerge()
}
