package table

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// State is the table as of one offset: segments, snapshot and deltas, none of which changes for
// whoever has pinned it.
type State struct {
	*holdings
	End int64
	// ErasureEnd is one above the last erasure.
	ErasureEnd int64
	closed     bool
}

// holdings are the files behind a run of states. They change far less often than End does, so a
// write publishes without touching a reference count.
type holdings struct {
	Set *partition.Set

	table    *Table
	snapshot *keyindex.Snapshot // held; index has it too, until heal replaces it
	index    atomic.Pointer[keyindex.Index]
	healMu   sync.Mutex

	lookups refs.Brief // its owner is refs, while that has a holder
	refs    refs.Count
}

// hold takes over the caller's hold on set, and takes one of its own on the snapshot.
func (t *Table) hold(set *partition.Set, ix *keyindex.Index) *holdings {
	h := &holdings{Set: set, table: t, snapshot: ix.Snapshot}
	h.snapshot.Acquire()
	h.index.Store(ix)
	return h
}

// Acquire adds a pin. The caller must have one already.
func (h *holdings) Acquire() { h.refs.Acquire() }

// Release ends a pin.
func (h *holdings) Release() {
	if h.refs.Release() && h.lookups.Retire() {
		h.free()
	}
}

func (h *holdings) free() {
	h.snapshot.Release()
	h.Set.Release()
}

// Lookup is Pin, Get of the present, and Release, without a count that concurrent readers all write.
func (t *Table) Lookup(key string, use Copier) (found bool, err error) {
	if err := t.Refresh(); err != nil {
		return false, err
	}
	for held := false; !held; {
		s := t.state.Load()
		if s.closed {
			return false, t.Closed()
		}
		s.snapshot.Prefetch(key)
		var stripe *refs.Stripe
		stripe, held = s.lookups.Enter()
		if held {
			found, err = s.getNow(key, use)
		}
		if s.lookups.Leave(stripe) {
			s.free()
		}
	}
	return found, err
}

// Log returns the state's records.
func (s *State) Log() partition.View { return partition.View{Set: s.Set, End: s.End} }

// Start is the first offset that the log still has.
func (s *State) Start() int64 { return s.Set.Meta.Start }

// Pin returns the current state, for the caller to Release. It has every write that was
// acknowledged before the call, by another process too.
func (t *Table) Pin() (*State, error) {
	if err := t.Refresh(); err != nil {
		return nil, err
	}
	return t.PinLast()
}

// PinLast is Pin without a look for what another process has written.
func (t *Table) PinLast() (*State, error) {
	for {
		s := t.state.Load()
		if s.closed {
			return nil, t.Closed()
		}
		if s.refs.TryAcquire() {
			return s, nil
		}
	}
}

// Last returns the current state unpinned: its fields may be read, and none of its files.
func (t *Table) Last() *State { return t.state.Load() }

// publish needs stateMu. It makes next the state, and only then wakes subscribers, so that no
// event comes before the Get that would show it.
func (t *Table) publish(next *State) {
	old := t.state.Swap(next)
	if old != nil && old.holdings != next.holdings {
		old.Release()
	}
	t.waiters.wake()
	t.sleepers.wake(old, next)
}

// draft needs stateMu. It returns a copy of the state with the log's latest segments, for the
// caller to extend and publish.
func (t *Table) draft() (*State, error) {
	next := *t.state.Load()
	if next.closed {
		return nil, t.Closed()
	}
	if t.log.Current(next.Set) || t.withheld.Load() {
		return &next, nil
	}
	v, err := t.log.Pin()
	if err != nil {
		return nil, err
	}
	next.holdings = t.hold(v.Set, next.index.Load())
	return &next, nil
}

// reindex needs stateMu. It gives a draft another index.
func (t *Table) reindex(draft *State, ix *keyindex.Index) {
	old := draft.holdings
	old.Set.Acquire()
	draft.holdings = t.hold(old.Set, ix)
	if current := t.state.Load(); current == nil || old != current.holdings {
		old.Release()
	}
}

// Republish shows readers what a commit to the log has changed.
func (t *Table) Republish() {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if next, err := t.draft(); err == nil {
		t.publish(next)
	}
}

// Pause keeps the table's state from changing until resume is called, so that several tables can
// be pinned at one instant.
func (t *Table) Pause() (resume func()) {
	t.stateMu.Lock()
	return t.stateMu.Unlock
}

// withIndex runs read, and runs it again on a rebuilt index if the snapshot proves to be damaged.
func (s *State) withIndex(read func(*keyindex.Index) error) error {
	ix := s.index.Load()
	err := keyindex.Guard(func() error { return read(ix) })
	if err == nil || !errors.Is(err, keyindex.ErrDamaged) {
		return err
	}
	ix, err = s.heal()
	if err != nil {
		return err
	}
	return read(ix)
}

// heal replaces the snapshot by a delta with the same records, replayed from these very segments.
func (h *holdings) heal() (*keyindex.Index, error) {
	h.healMu.Lock()
	defer h.healMu.Unlock()
	ix := h.index.Load()
	if ix.Snapshot == nil {
		return ix, nil
	}
	t, log := h.table, partition.View{Set: h.Set, End: ix.Snapshot.End}
	t.opts.Logger.Warn("the key snapshot is damaged; rebuilding it from the log")
	delta := keyindex.NewDelta(log.Start(), h.Set.Meta.Generation)
	err := log.EachBatch(log.Start(), func(r *partition.Reader) bool { delta.Add(r, nil); return true })
	if err != nil {
		return nil, err
	}
	ix = &keyindex.Index{Deltas: append([]*keyindex.Delta{delta}, ix.Deltas...)}
	h.index.Store(ix)
	if t.log != nil {
		t.opts.Wake(JobSnapshot)
	}
	return ix, nil
}
