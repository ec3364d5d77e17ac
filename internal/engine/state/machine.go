package state

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/notify"
	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Options are what a Machine needs from its table.
type Options struct {
	Name   string // It includes the partition, as messages do.
	Env    vfs.Env
	Logger hclog.Logger
	Cache  *partition.Cache
	// Memory is the store's. If it is nil, the machine has the default to itself.
	Memory *Memory

	// Observer, if set, sees every batch that is applied.
	Observer Observer
	// Poll is set where another process writes the log. It runs before each read and while readers
	// wait, and must bring the machine up to date by CatchUp.
	Poll func() error
	// OnIndexDue says that an Indexer has work. It must not block.
	OnIndexDue func()
	// OnDeadline, if set, says that a value expires before the time given to AwaitDeadline. It must not block.
	OnDeadline func()

	deadlines *deadlineClock
}

// Observer derives something from a log's batches, beside the state.
type Observer interface {
	// Restore starts over from what the metadata has saved.
	Restore(*logmeta.Meta)
	// Observe is given each batch in order. After Restore, the first few may be ones that it has counted.
	Observe(batch.Batch)
}

// Machine publishes a table's states, one after another.
//
// Every change has the same three steps under one lock: copy the current state as a draft, add
// records or swap files in the draft, and store it with one atomic write. Waiters are woken only
// after that, so no event comes before the Get that would show it. Readers take no lock, and the lock
// is never held across a sync.
//
// Records arrive in two ways. Apply takes the batches that this process has just appended, without
// reading them back. CatchUp reads whatever the log has beyond the state, and loads the state anew if
// the log no longer continues it.
type Machine struct {
	opts   Options
	source partition.Source

	current  atomic.Pointer[State]
	changed  notify.Signal
	poller   chan struct{} // It holds a token while one waiter polls for all.
	keyCount keyCount
	indexer  atomic.Pointer[Indexer] // It is nil where another process writes the log.

	closing atomic.Bool     // It is set just before life ends, and is cheaper to ask for each record read.
	life    context.Context // It ends when closing begins.
	cancel  context.CancelFunc

	// These change under mu, and are read without it.
	suspended atomic.Bool  // Readers keep the present state, whatever the log gets.
	erasedAt  atomic.Int64 // See ErasedAt.
	charged   atomic.Int64 // This is its share of what Memory counts.

	mu            sync.Mutex
	applier       partition.Reader
	prefixWaiters prefixWaiters
	progress      catchUpProgress
	// newDeadline is the earliest of those applied since the last TakeDeadlines. One before awaited is news.
	newDeadline, awaited int64
}

// Load returns a machine that has the state of source. The caller still has to close source.
func Load(source partition.Source, opts Options) (*Machine, error) {
	m := &Machine{opts: opts, source: source, poller: make(chan struct{}, 1), newDeadline: math.MaxInt64, awaited: math.MaxInt64}
	m.opts.deadlines = &deadlineClock{clock: opts.Env.Clock}
	if opts.Memory == nil {
		m.opts.Memory = NewMemory(DefaultMemory)
	}
	if err := m.loadLocked(); err != nil {
		return nil, err
	}
	m.life, m.cancel = context.WithCancel(context.Background())
	m.opts.Memory.join(m)
	_ = m.MakeRoom(m.life) // That context has not ended.
	return m, nil
}

// Name is the table's name with its partition.
func (m *Machine) Name() string { return m.opts.Name }

// Clock is the clock that the table goes by.
func (m *Machine) Clock() vfs.Clock { return m.opts.Env.Clock }

// Last returns the current state unpinned: its fields may be read, and none of its files.
func (m *Machine) Last() *State { return m.current.Load() }

// Pin returns the current state, for the caller to Release. It has every write that was
// acknowledged before the call, by another process too.
func (m *Machine) Pin() (*State, error) {
	if err := m.Refresh(); err != nil {
		return nil, err
	}
	return m.PinLast()
}

// Refresh looks for what another process has written, if one writes the log.
func (m *Machine) Refresh() error {
	if m.opts.Poll == nil {
		return nil
	}
	return m.opts.Poll()
}

// PinLast is Pin without Refresh.
func (m *Machine) PinLast() (*State, error) {
	for {
		s := m.current.Load()
		if s.closed {
			return nil, m.Closed()
		}
		if s.refs.TryAcquire() {
			return s, nil
		}
	}
}

// Get is Pin, State.Get of the present, and Release, without a count that concurrent readers all write.
func (m *Machine) Get(key string, use RecordFunc) (found bool, err error) {
	if err := m.Refresh(); err != nil {
		return false, err
	}
	for held := false; !held; {
		s := m.current.Load()
		if s.closed {
			return false, m.Closed()
		}
		var stripe *refs.Stripe
		stripe, held = s.lookups.Enter()
		if held {
			found, err = s.Get(key, s.Now(), use)
		}
		last := s.lookups.Leave(stripe)
		if last {
			s.free()
		}
	}
	return found, err
}

// Apply publishes batches that were just appended, in a log that now ends at end. It does nothing
// while publishing is suspended.
func (m *Machine) Apply(entries []partition.Entry, end int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	draft, err := m.draftLocked()
	if err != nil || m.suspended.Load() {
		return err
	}
	for _, e := range entries {
		m.applier.Load(draft.Set, e.Batch, e.Position)
		err = cmp.Or(err, m.applyLocked(draft, &m.applier))
	}
	draft.End = end
	m.publishLocked(draft, false)
	return err
}

// applyLocked adds the batches that r has loaded to a draft. No record reaches a state in any other way.
func (m *Machine) applyLocked(draft *State, r *partition.Reader) error {
	var noteKey func([]byte)
	if !m.prefixWaiters.empty() {
		noteKey = func(key []byte) { m.prefixWaiters.noteKey(key, m.Last()) }
	}
	for r.NextBatch() {
		if ix := draft.index.Load(); m.opts.Memory.full(ix.Active().Size()) {
			ix = ix.Freeze(r.Batch.BaseOffset(), draft.Set.Meta.Generation)
			m.setIndexLocked(draft, ix)
			if m.opts.Memory.overflows(ix) {
				m.spillLocked(draft)
			}
		}
		if m.opts.Observer != nil {
			m.opts.Observer.Observe(r.Batch)
		}
		added := draft.index.Load().Active().Add(r, noteKey)
		m.newDeadline = min(m.newDeadline, added.Deadline)
		if added.Unusual || r.Err() != nil {
			draft.PlainFrom = r.Batch.NextOffset()
		}
		if added.ErasureEnd > 0 {
			m.erasedAt.CompareAndSwap(0, m.Clock().Now().UnixMilli())
			draft.ErasureEnd = max(draft.ErasureEnd, added.ErasureEnd)
		}
	}
	draft.End = r.Reached()
	return r.Err()
}

// Prefetch starts loading what Apply will need for a key, so that this overlaps writing its record.
func (m *Machine) Prefetch(key string) { m.Last().index.Load().Active().Prefetch(key) }

// Predecode returns a function that decodes and hashes a batch's keys while the batch is being
// synced, or nil if that would not pay. It changes nothing that readers see. It must not run beside
// Apply, which uses the same buffer. Synced batches of 1,000 are 6 to 14% faster with it.
func (m *Machine) Predecode(e partition.Entry) func() {
	if !keyindex.WorthPredecoding(e.Batch) {
		return nil
	}
	return func() {
		s, r := m.Last(), new(partition.Reader)
		r.Load(s.Set, e.Batch, e.Position)
		if r.NextBatch() {
			s.index.Load().Active().Predecode(r)
		}
	}
}

// LogChanged publishes the log's latest segments and metadata, with no further records.
func (m *Machine) LogChanged() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if draft, err := m.draftLocked(); err == nil {
		m.publishLocked(draft, false)
	}
}

// draftLocked returns a copy of the state with the log's latest segments, for the caller to extend and publish.
func (m *Machine) draftLocked() (*State, error) {
	draft := *m.Last()
	if draft.closed {
		return nil, m.Closed()
	}
	if m.suspended.Load() || !draft.Set.Superseded() {
		return &draft, nil
	}
	log, err := m.source.Pin()
	if err != nil {
		return nil, err
	}
	draft.pinnedFiles = newPinnedFiles(&m.opts, log.SegmentSet, draft.index.Load())
	return &draft, nil
}

// setIndexLocked gives a draft another index.
func (m *Machine) setIndexLocked(draft *State, ix *keyindex.Index) {
	old := draft.pinnedFiles
	old.Set.Acquire()
	draft.pinnedFiles = newPinnedFiles(&m.opts, old.Set, ix)
	if current := m.Last(); current == nil || old != current.pinnedFiles {
		old.Release()
	}
}

// publishLocked makes next the current state. skipped says that it has records whose keys were not noted.
func (m *Machine) publishLocked(next *State, skipped bool) {
	old, ix := m.current.Swap(next), next.index.Load()
	m.opts.Memory.charge(m, ix.Tail().HeapBytes)
	if old == nil {
		return
	}
	switch {
	case skipped:
		m.prefixWaiters.noteAll(old)
	case old.Set != next.Set: // That may mean a trim or another lineage, which concern every prefix.
		m.prefixWaiters.noteAll(next)
	}
	if old.pinnedFiles != next.pinnedFiles {
		if len(ix.Memtables) > len(old.index.Load().Memtables) || next.Set.Meta.Generation != old.Set.Meta.Generation {
			m.opts.OnIndexDue()
		}
		old.Release()
	}
	m.tellOfDeadlineLocked()
	m.changed.Wake()
	m.prefixWaiters.wake()
}

// PinTogether pins the states of several machines as of one instant. Callers must give machines in
// one agreed order, so that two cannot wait for each other.
func PinTogether(machines []*Machine) ([]*State, error) {
	for _, m := range machines {
		m.mu.Lock()
		defer m.mu.Unlock()
	}
	states := make([]*State, len(machines))
	for i, m := range machines {
		s, err := m.PinLast()
		if err != nil {
			for _, pinned := range states[:i] {
				pinned.Release()
			}
			return nil, err
		}
		states[i] = s
	}
	return states, nil
}

// Life returns a context that ends when closing begins.
func (m *Machine) Life() context.Context { return m.life }

// Closed returns ErrClosed once closing has begun, and nil before.
func (m *Machine) Closed() error {
	if !m.closing.Load() {
		return nil
	}
	return m.errClosed()
}

func (m *Machine) errClosed() error {
	return fmt.Errorf("%w: table %s was dropped or its store was closed", errs.ErrClosed, m.opts.Name)
}

// BeginClose ends every wait, and has readers stop. States can still be pinned and published, for the
// work that closing has to finish.
func (m *Machine) BeginClose() {
	m.closing.Store(true) // This comes first, so that whoever is woken by the end of life finds it.
	m.cancel()
}

// Close lets go of the current state, and follows BeginClose. Readers that have a pin may finish with it.
func (m *Machine) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	last := *m.Last()
	last.closed = true
	m.current.Store(&last)
	last.Release()
	m.opts.Memory.leave(m)
}
