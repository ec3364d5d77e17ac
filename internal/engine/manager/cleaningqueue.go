package manager

import (
	"maps"
	"sync"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
)

// cleaningQueue gives each table to one cleaner thread at a time. A table whose last cleaning failed
// or achieved nothing waits for the next check, or it would be tried again without pause.
type cleaningQueue struct {
	mu    sync.Mutex
	taken map[*table.Table]bool // It is true during a cleaning, and false while the table waits for a check.
}

// takeDirtiest returns the table that most needs cleaning, or nil. The caller must give it back.
func (q *cleaningQueue) takeDirtiest(tables []*table.Table) (dirtiest *table.Table) {
	q.mu.Lock()
	defer q.mu.Unlock()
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
		q.taken[dirtiest] = true
	}
	return dirtiest
}

func (q *cleaningQueue) giveBack(t *table.Table, progressed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.taken[t] = false
	if progressed {
		delete(q.taken, t)
	}
}

// retryAll follows a check.
func (q *cleaningQueue) retryAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.taken, func(_ *table.Table, cleaning bool) bool { return !cleaning })
}
