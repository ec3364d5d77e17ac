package state

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

const (
	// DefaultMemory bounds a store's memtables unless the user does.
	DefaultMemory = 48 << 20

	// These keep an opening's replay short, and a memtable's ids within 32 bits.
	maxMemtableLogBytes  = 64 << 20
	maxMemtableHeapBytes = 256 << 20

	// Every read asks each layer, so writers wait while a table has more than these.
	maxMemtables = 3
	maxRuns      = 32
)

// Memory bounds the memtables of all of a store's tables together.
//
// A memtable is full at a third of the bound, and is then saved in the background. If the total reaches the
// bound all the same, because saving lags or because many tables are written, whoever would add to it first
// empties the largest. That is how writers wait.
type Memory struct {
	limit int64
	used  atomic.Int64

	mu       sync.Mutex
	machines map[*Machine]struct{}
}

// NewMemory returns a bound of so many bytes.
func NewMemory(limit int64) *Memory { return &Memory{limit: limit, machines: map[*Machine]struct{}{}} }

func (m *Memory) full(size keyindex.Size) bool {
	return size.Records > 0 && (size.HeapBytes >= min(m.limit/3, maxMemtableHeapBytes) || size.LogBytes >= maxMemtableLogBytes)
}

// overflows reports whether an index cannot wait for its memtables to be saved, as in a long replay.
func (m *Memory) overflows(ix *keyindex.Index) bool {
	return len(ix.Memtables) > maxMemtables+2 || ix.Tail().HeapBytes >= m.limit+m.limit/3
}

// smallMerge is the most entries of a merge that may hold up the next save.
func (m *Memory) smallMerge() int64 { return m.limit / 32 }

// charge follows a change to a machine's index. Most are too small to be worth a write to the shared count.
func (m *Memory) charge(machine *Machine, bytes int64) {
	if change := bytes - machine.charged.Load(); change < 0 || change > m.limit>>14 {
		machine.charged.Store(bytes)
		m.used.Add(change)
	}
}

func (m *Memory) join(machine *Machine) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machines[machine] = struct{}{}
}

func (m *Memory) leave(machine *Machine) {
	m.charge(machine, 0)
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.machines, machine)
}

func (m *Memory) exceeded() bool { return m.used.Load() >= m.limit }

func (m *Memory) largest() (largest *Machine) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for machine := range m.machines {
		if largest == nil || cmp.Or(cmp.Compare(machine.charged.Load(), largest.charged.Load()), cmp.Compare(largest.Name(), machine.Name())) > 0 {
			largest = machine
		}
	}
	return largest
}

// MakeRoom comes before a write, or after a follower has caught up. It waits while the store's memtables are
// too large, or this table's layers too many, and fails only if ctx ends. The caller must hold no lock.
func (m *Machine) MakeRoom(ctx context.Context) error {
	if x, ix := m.indexer.Load(), m.Last().index.Load(); x != nil && (len(ix.Memtables) > maxMemtables || len(ix.Runs) > maxRuns) {
		x.catchUp(ctx)
	}
	if m.opts.Memory.exceeded() {
		m.opts.Memory.largest().shed(ctx)
	}
	return ctx.Err()
}

// shed empties the memtables of m, which may be nil: into saved runs if it can, and otherwise into scratch runs.
func (m *Machine) shed(ctx context.Context) {
	if m == nil {
		return
	}
	if x := m.indexer.Load(); x != nil && x.shed(ctx) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if draft, err := m.draftLocked(); err == nil {
		if ix := draft.index.Load(); ix.Active().Size().Records > 0 {
			m.setIndexLocked(draft, ix.Freeze(draft.End, draft.Set.Meta.Generation))
		}
		m.spillLocked(draft)
		m.publishLocked(draft, false)
	}
}
