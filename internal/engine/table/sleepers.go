package table

import (
	"context"
	"slices"
	"time"
)

// sleepers are subscribers that wait for a key under their prefix. The writer looks each new key up
// once, which spares all of them waking for every write and reading it. stateMu guards them.
type sleepers struct {
	byPrefix map[string][]*sleeper
	lengths  []int      // of the prefixes, rising; one may outlast its last prefix
	due      []*sleeper // to wake when the draft is published
}

type sleeper struct {
	woken chan struct{}
	quiet int64 // no key below this offset was for it; -1 while it sleeps
}

// WaitFor is Wait for a reader of the keys under prefix that has reached seen's end. It returns the
// offset from which to read on, before which no record is under prefix, in a log with seen's segments.
func (t *Table) WaitFor(ctx context.Context, seen *State, prefix string, timeout <-chan time.Time) (int64, error) {
	if prefix == "" || timeout == nil || t.log == nil {
		// With no timer it must learn of any write. A follower's writes come in bulk, by polling.
		return seen.End, t.Wait(ctx, seen, timeout)
	}
	s := &sleeper{woken: make(chan struct{}), quiet: -1}
	if !t.lull(seen, prefix, s) {
		return seen.End, nil
	}
	select {
	case <-s.woken:
		return s.quiet, nil
	case <-timeout:
	case <-ctx.Done():
	case <-t.life.Done():
	}
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if s.quiet >= 0 {
		return s.quiet, nil
	}
	t.sleepers.remove(prefix, s)
	return t.state.Load().End, nil
}

// lull adds a sleeper, unless the state has moved on.
func (t *Table) lull(seen *State, prefix string, s *sleeper) bool {
	t.stateMu.Lock()
	defer t.stateMu.Unlock()
	if t.state.Load() != seen {
		return false
	}
	all := &t.sleepers
	if len(all.byPrefix) == 0 {
		all.byPrefix, all.lengths = map[string][]*sleeper{}, nil
	}
	all.byPrefix[prefix] = append(all.byPrefix[prefix], s)
	if i, known := slices.BinarySearch(all.lengths, len(prefix)); !known {
		all.lengths = slices.Insert(all.lengths, i, len(prefix))
	}
	return true
}

func (all *sleepers) remove(prefix string, s *sleeper) {
	rest := slices.DeleteFunc(all.byPrefix[prefix], func(other *sleeper) bool { return other == s })
	all.byPrefix[prefix] = rest
	if len(rest) == 0 {
		delete(all.byPrefix, prefix)
	}
}

// noteKey rouses those who wait for a key that is being applied.
func (t *Table) noteKey(key []byte) {
	all := &t.sleepers
	for _, n := range all.lengths {
		if n > len(key) {
			break
		}
		if _, ok := all.byPrefix[string(key[:n])]; ok {
			all.rouse(string(key[:n]), t.state.Load().End)
		}
	}
}

func (all *sleepers) rouse(prefix string, quiet int64) {
	for _, s := range all.byPrefix[prefix] {
		s.quiet = quiet
	}
	all.due = append(all.due, all.byPrefix[prefix]...)
	delete(all.byPrefix, prefix)
}

// wake follows the publishing of next in place of old. New files may mean a trim, another lineage
// or a rebuilt state, which concern every sleeper.
func (all *sleepers) wake(old, next *State) {
	if len(all.byPrefix) > 0 && old.holdings != next.holdings {
		for prefix := range all.byPrefix {
			all.rouse(prefix, old.End)
		}
	}
	for _, s := range all.due {
		close(s.woken)
	}
	all.due = nil
}
