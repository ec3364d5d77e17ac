package changes

import (
	"sync"
)

// Subscribers are the subscriptions to one table that are running. The zero value is ready.
type Subscribers struct {
	mu      sync.Mutex
	running map[*Subscription]struct{}
}

func (all *Subscribers) add(s *Subscription) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.running == nil {
		all.running = map[*Subscription]struct{}{}
	}
	all.running[s] = struct{}{}
}

func (all *Subscribers) remove(s *Subscription) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.running, s)
}

// Count returns their number, and how many offsets the slowest is behind end.
func (all *Subscribers) Count(end int64) (n int, lag int64) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for s := range all.running {
		lag = max(lag, end-s.reached.Load())
	}
	return len(all.running), lag
}
