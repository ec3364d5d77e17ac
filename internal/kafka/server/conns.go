package server

import (
	"slices"
	"sync"
	"time"
)

// connections are those that are open. A stranger is one that has yet to get through TLS or SASL.
// Strangers have a limit of their own, so that they cannot crowd out the clients that have.
type connections struct {
	mu        sync.Mutex // never held across I/O
	all       map[*conn]struct{}
	strangers []*conn // The oldest comes first.
	searched  time.Time
}

// add reports whether there is room for c. It may make room by taking out a stranger who has had
// time enough, whose socket the caller must close.
func (cs *connections) add(c *conn, stranger bool, l limits) (added bool, ousted *conn) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if len(cs.all) >= l.connections || len(cs.strangers) >= l.strangers {
		if len(cs.strangers) == 0 || time.Since(cs.strangers[0].opened) < l.loginGrace {
			return false, nil
		}
		ousted = cs.strangers[0]
		cs.removeLocked(ousted)
	}
	cs.all[c] = struct{}{}
	if stranger {
		cs.strangers = append(cs.strangers, c)
	}
	return true, ousted
}

// recognize says that c is a stranger no more.
func (cs *connections) recognize(c *conn) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.recognizeLocked(c)
}

func (cs *connections) recognizeLocked(c *conn) {
	cs.strangers = slices.DeleteFunc(cs.strangers, func(other *conn) bool { return other == c })
}

func (cs *connections) remove(c *conn) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.removeLocked(c)
}

func (cs *connections) removeLocked(c *conn) {
	delete(cs.all, c)
	cs.recognizeLocked(c)
}

// stalled returns the connections that have held memory for longer than limit while they wait. It
// looks only once in memoryPoll, however many ask.
func (cs *connections) stalled(limit time.Duration) (found []*conn) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if time.Since(cs.searched) < memoryPoll {
		return nil
	}
	cs.searched = time.Now()
	for c := range cs.all {
		if since := c.waitingSince.Load(); since != nil && time.Since(*since) > limit {
			found = append(found, c)
		}
	}
	return found
}
