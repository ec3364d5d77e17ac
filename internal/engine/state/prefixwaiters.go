package state

import (
	"slices"
)

// prefixWaiters are subscribers that wait for a key under their prefix. The writer looks each new key
// up once, which spares all of them waking for every write and reading it. The machine's lock guards
// them, so that a waiter is added either before a write or after it has been published.
type prefixWaiters struct {
	byPrefix map[string][]*prefixWaiter
	lengths  []int           // These are the prefixes' lengths, rising. One may outlast its last prefix.
	due      []*prefixWaiter // These are woken once the draft is published.
}

type prefixWaiter struct {
	woken  chan struct{}
	passed *State // No key up to the end of this state was under its prefix. It is nil while the waiter sleeps.
	index  int    // This is its place among those of its prefix.
}

func (p *prefixWaiters) empty() bool { return len(p.byPrefix) == 0 }

func (p *prefixWaiters) add(prefix string) *prefixWaiter {
	if p.empty() {
		p.byPrefix, p.lengths = map[string][]*prefixWaiter{}, nil
	}
	w := &prefixWaiter{woken: make(chan struct{}), index: len(p.byPrefix[prefix])}
	p.byPrefix[prefix] = append(p.byPrefix[prefix], w)
	if i, known := slices.BinarySearch(p.lengths, len(prefix)); !known {
		p.lengths = slices.Insert(p.lengths, i, len(prefix))
	}
	return w
}

func (p *prefixWaiters) remove(prefix string, w *prefixWaiter) {
	all := p.byPrefix[prefix]
	rest, last := all[:len(all)-1], all[len(all)-1]
	all[w.index], last.index = last, w.index
	all[len(rest)], p.byPrefix[prefix] = nil, rest
	if len(rest) == 0 {
		delete(p.byPrefix, prefix)
	}
}

// noteKey makes those due who wait for a key that is being applied, after the end of passed.
func (p *prefixWaiters) noteKey(key []byte, passed *State) {
	for _, n := range p.lengths {
		if n > len(key) {
			break
		}
		if _, ok := p.byPrefix[string(key[:n])]; ok {
			p.makeDue(string(key[:n]), passed)
		}
	}
}

// noteAll makes every waiter due.
func (p *prefixWaiters) noteAll(passed *State) {
	for prefix := range p.byPrefix {
		p.makeDue(prefix, passed)
	}
}

func (p *prefixWaiters) makeDue(prefix string, passed *State) {
	for _, w := range p.byPrefix[prefix] {
		w.passed = passed
	}
	p.due = append(p.due, p.byPrefix[prefix]...)
	delete(p.byPrefix, prefix)
}

func (p *prefixWaiters) wake() {
	for _, w := range p.due {
		close(w.woken)
	}
	p.due = nil
}
