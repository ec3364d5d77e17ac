package state

import (
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// keyCount remembers the last count of live keys, so that the next only has to read what is new.
type keyCount struct {
	mu      sync.Mutex
	counter keyindex.Counter
	wanted  atomic.Bool // A user has asked, and so will again.
}

// CountKeys returns the number of keys that have a value in s, which must be a pinned state of m.
func (m *Machine) CountKeys(s *State) (int64, error) {
	m.keyCount.wanted.Store(true)
	return m.keyCount.count(s)
}

// recountUpTo is that of keyindex.Output. By default an index that large is counted in about a second.
func (m *Machine) recountUpTo() int64 {
	if m.keyCount.wanted.Load() {
		return 0
	}
	return min(m.opts.Memory.limit, DefaultMemory) / 4
}

// AllLive reports whether each offset so far is known to be a key's value in s, which must be a pinned state of m.
func (m *Machine) AllLive(s *State) bool {
	if s.Start() > 0 || s.index.Load().HasDeadRecords() {
		return false
	}
	keys, err := m.keyCount.count(s)
	return err == nil && keys == s.End
}

func (c *keyCount) count(s *State) (n int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		n, err = c.counter.Count(ix, s.Start(), s.End)
		return err
	})
	return n, err
}

// LiveBySegment returns how many of each segment's records are their key's value. It reads the whole index.
func (s *State) LiveBySegment() (live []int64, err error) {
	err = s.withIndex(func(ix *keyindex.Index) error {
		live = make([]int64, len(s.Set.Segments))
		return ix.EachLive(s.Start(), s.End, func(v keyindex.Version) { live[s.Set.Find(v.Offset)]++ })
	})
	return live, err
}
