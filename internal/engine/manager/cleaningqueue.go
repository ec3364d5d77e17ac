package manager

import (
	"maps"
	"sync"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
)

// cleaningQueue gives each table to one cleaner thread at a time. A table whose last cleaning failed
// or achieved nothing is parked until retry, or it would be tried again without pause.
type cleaningQueue struct {
	mu    sync.Mutex
	taken map[*table.Table]cleaningState
}

type cleaningState int

const (
	cleaning cleaningState = iota
	retrying               // It is being cleaned, and retry has come since that began.
	parked
)

// takeDirtiest returns the table that most needs cleaning, or nil. The caller must give it back.
func (q *cleaningQueue) takeDirtiest(tables []*table.Table) (dirtiest *table.Table) {
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.taken, func(t *table.Table, state cleaningState) bool { return state == parked && t.Closed() != nil })
	var worst cleaner.Assessment
	for _, t := range tables {
		if _, taken := q.taken[t]; taken {
			continue
		}
		if a, due := t.Assess(); due && (dirtiest == nil || a.MoreUrgent(worst)) {
			dirtiest, worst = t, a
		}
	}
	if dirtiest != nil {
		q.taken[dirtiest] = cleaning
	}
	return dirtiest
}

func (q *cleaningQueue) giveBack(t *table.Table, progressed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if progressed || q.taken[t] == retrying || t.Closed() != nil {
		delete(q.taken, t)
	} else {
		q.taken[t] = parked
	}
}

// retry says that a cleaning of t may now get further.
func (q *cleaningQueue) retry(t *table.Table) {
	q.mu.Lock()
	defer q.mu.Unlock()
	state, taken := q.taken[t]
	if state == parked {
		delete(q.taken, t)
	} else if taken {
		q.taken[t] = retrying
	}
}
