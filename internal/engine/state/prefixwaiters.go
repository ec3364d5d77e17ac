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
	woken    chan struct{}
	resumeAt int64 // No key below this offset was under its prefix. It is -1 while the waiter sleeps.
}

func (p *prefixWaiters) empty() bool { return len(p.byPrefix) == 0 }

func (p *prefixWaiters) add(prefix string) *prefixWaiter {
	if p.empty() {
		p.byPrefix, p.lengths = map[string][]*prefixWaiter{}, nil
	}
	w := &prefixWaiter{woken: make(chan struct{}), resumeAt: -1}
	p.byPrefix[prefix] = append(p.byPrefix[prefix], w)
	if i, known := slices.BinarySearch(p.lengths, len(prefix)); !known {
		p.lengths = slices.Insert(p.lengths, i, len(prefix))
	}
	return w
}

func (p *prefixWaiters) remove(prefix string, w *prefixWaiter) {
	rest := slices.DeleteFunc(p.byPrefix[prefix], func(other *prefixWaiter) bool { return other == w })
	p.byPrefix[prefix] = rest
	if len(rest) == 0 {
		delete(p.byPrefix, prefix)
	}
}

// noteKey makes those due who wait for a key that is being applied, at an offset from resumeAt on.
func (p *prefixWaiters) noteKey(key []byte, resumeAt int64) {
	for _, n := range p.lengths {
		if n > len(key) {
			break
		}
		if _, ok := p.byPrefix[string(key[:n])]; ok {
			p.makeDue(string(key[:n]), resumeAt)
		}
	}
}

// noteAll makes every waiter due.
func (p *prefixWaiters) noteAll(resumeAt int64) {
	for prefix := range p.byPrefix {
		p.makeDue(prefix, resumeAt)
	}
}

func (p *prefixWaiters) makeDue(prefix string, resumeAt int64) {
	for _, w := range p.byPrefix[prefix] {
		w.resumeAt = resumeAt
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
