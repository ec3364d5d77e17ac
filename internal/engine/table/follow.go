package table

import (
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// lookStep is how many records a follower applies between looks for a newer snapshot, which lets
// it drop its deltas.
const lookStep = 64 << 10

// followState is guarded by stateMu.
type followState struct {
	behind   bool  // the source has changes that the state lacks
	broken   bool  // a replay failed half way, so the delta cannot be extended
	lookedAt int64 // the tail's length at the last look
	sequence int64 // of the newest snapshot seen
	gone     func() bool
}

// OnFailedRefresh sets how a follower learns that its table was dropped, which closes it.
func (t *Table) OnFailedRefresh(gone func() bool) {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	t.follow.gone = gone
}

// Refresh applies what another process has written. It does nothing to a writable table.
func (t *Table) Refresh() error {
	if t.log != nil {
		return nil
	}
	t.stateMu.Lock()
	err := t.refresh()
	gone := t.follow.gone
	t.stateMu.Unlock()
	// Another reader may have found the table dropped meanwhile, and begun to close it.
	if err != nil && t.Closed() != nil {
		return t.Closed()
	}
	if err != nil && gone != nil && gone() {
		_ = t.Close() // A follower has nothing to lose.
		return t.Closed()
	}
	t.meters.note(JobRetain, err)
	return err
}

func (t *Table) refresh() error {
	if err := t.Closed(); err != nil {
		return err
	}
	f := &t.follow
	changed, err := t.source.Refresh()
	f.behind = f.behind || changed
	if err != nil || !f.behind {
		return err
	}
	log, err := t.source.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	old := t.state.Load()
	if log.Meta.ID != old.Set.Meta.ID {
		return errReplaced(t)
	}
	if log.Meta.Replica.Fill != partition.Whole {
		return nil // The state stays one that the topic really had.
	}
	if f.broken || !old.leadsTo(log) || t.hasNewerSnapshot(old, log) {
		f.lookedAt = 0
		err = t.load()
	} else {
		err = t.extend(*old, log)
	}
	f.behind, f.broken = err != nil, err != nil
	return err
}

func errReplaced(t *Table) error {
	return fmt.Errorf("%w: table %s was dropped and made anew; open it again", errs.ErrClosed, t.opts.Name)
}

// leadsTo reports whether applying the rest of log to s gives log's state.
func (s *State) leadsTo(log partition.View) bool {
	m := s.Set.Meta
	return m.Instance == log.Meta.Instance && log.Holds(m.Lineage.At(s.End), s.End) && log.Meta.Cleaning.RemovedEnd <= s.End
}

func (t *Table) extend(draft State, log partition.View) error {
	current := draft.holdings
	if log.Set != draft.Set {
		log.Acquire()
		draft.holdings = t.hold(log.Set, draft.index.Load())
	}
	err := t.replay(&draft, log.End)
	if err == nil {
		t.publish(&draft)
	} else if draft.holdings != current {
		draft.Release()
	}
	return err
}

func (t *Table) hasNewerSnapshot(s *State, log partition.View) bool {
	f, ix := &t.follow, s.index.Load()
	records, _ := ix.Tail()
	if records-f.lookedAt < lookStep && log.Set == s.Set && !staleHints(ix, log.Meta) {
		return false
	}
	f.lookedAt = records
	if s.snapshot != nil {
		f.sequence = max(f.sequence, s.snapshot.Sequence)
	}
	newest, err := keyindex.Newest(t.opts.Env.FS, log.Dir)
	if err != nil || newest <= f.sequence {
		return false
	}
	f.sequence = newest
	return true
}
