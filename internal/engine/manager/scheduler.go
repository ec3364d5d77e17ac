package manager

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
)

// scheduler has a goroutine for each kind of job, so that a slow one holds up no other kind. A
// table keeps and logs the outcome of its steps, which is why their errors are dropped here.
type scheduler struct {
	signals map[table.Job]chan struct{}
	done    chan struct{}
	running sync.WaitGroup

	mu sync.Mutex
	// taken are the tables that a cleaner has, and those that wait for the next check because
	// their last cleaning failed or achieved nothing.
	taken map[*table.Table]bool // true while it is being cleaned
}

func newScheduler() *scheduler {
	s := &scheduler{signals: map[table.Job]chan struct{}{}, done: make(chan struct{}), taken: map[*table.Table]bool{}}
	for _, job := range []table.Job{table.JobFlush, table.JobTidy, table.JobSnapshot, table.JobClean, table.JobRetain} {
		s.signals[job] = make(chan struct{}, 1)
	}
	return s
}

func (s *scheduler) wake(job table.Job) {
	select {
	case s.signals[job] <- struct{}{}:
	default:
	}
}

func (s *scheduler) stop() { close(s.done) }
func (s *scheduler) wait() { s.running.Wait() }

// serve runs work whenever the job is woken, and after the time that work returns, if not zero.
func (s *scheduler) serve(job table.Job, work func() time.Duration) {
	s.running.Go(func() {
		var due <-chan time.Time
		for {
			select {
			case <-s.done:
				return
			case <-s.signals[job]:
			case <-due:
			}
			due = nil
			if !s.stopping() {
				if wait := work(); wait > 0 {
					due = time.After(wait)
				}
			}
		}
	})
}

func (s *scheduler) stopping() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (m *Manager) startJobs() {
	s := m.jobs
	s.running.Go(func() {
		ticker := time.NewTicker(m.opts.CheckInterval)
		defer ticker.Stop()
		for {
			select {
			case <-s.done:
				return
			case <-ticker.C:
				m.Check()
			}
		}
	})
	if m.opts.ReadOnly {
		return
	}
	each := func(step func(*table.Table) error) func() time.Duration {
		return func() time.Duration {
			for _, t := range m.Opened() {
				_ = step(t)
			}
			return 0
		}
	}
	s.serve(table.JobFlush, m.flush)
	s.serve(table.JobTidy, each((*table.Table).Tidy))
	s.serve(table.JobSnapshot, each(func(t *table.Table) error { return t.Snapshot(false) }))
	s.serve(table.JobRetain, each(func(t *table.Table) error {
		defer s.wake(table.JobClean)
		return t.Retain()
	}))
	for range m.opts.CleanerThreads {
		s.serve(table.JobClean, m.cleanAll)
	}
}

// Check is the store's own step, run every CheckInterval. It opens the tables that no one has, as
// their deadlines hold all the same, and wakes every job. A read-only store catches up instead,
// which lets go of the files that the writer has deleted.
func (m *Manager) Check() {
	for _, t := range m.Opened() {
		t.Recheck()
	}
	if m.opts.ReadOnly {
		for _, t := range m.Opened() {
			_ = t.Refresh()
		}
		return
	}
	m.openDormant()
	m.keepReserves()
	m.jobs.mu.Lock()
	maps.DeleteFunc(m.jobs.taken, func(_ *table.Table, cleaning bool) bool { return !cleaning })
	m.jobs.mu.Unlock()
	for job := range m.jobs.signals {
		m.jobs.wake(job)
	}
}

func (m *Manager) openDormant() {
	m.mu.Lock()
	if !m.closed {
		m.report(m.finishDrops())
	}
	dormant := slices.DeleteFunc(slices.Clone(m.manifest.Tables), func(e manifest.Entry) bool {
		// A replica has no deadline of its own, and opening one would fetch a topic that no one reads.
		return m.tables[e.Key] != nil || m.unopenable[e] || m.opts.Cluster != nil
	})
	m.mu.Unlock()
	for _, entry := range dormant {
		_, err := m.Existing(entry.Key)
		if err == nil || errors.Is(err, errs.ErrClosed) || errors.Is(err, errs.ErrNotFound) {
			continue
		}
		m.opts.Logger.Error("a table cannot be opened, so it is neither retained nor cleaned", "table", entry.String(), "error", err)
		m.mu.Lock()
		m.unopenable[entry] = errors.Is(err, errs.ErrCorrupt) // Finding damage again can cost a whole replay.
		m.mu.Unlock()
	}
}

// keepReserves makes each disk's reserve hold two copies of the largest metadata on it.
func (m *Manager) keepReserves() {
	const bytesPerSegment, bytesPerEpoch, bytesPerProducer = 96, 32, 256
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, entry := range m.manifest.Tables {
		if t := m.tables[entry.Key]; t != nil {
			meta := t.Last().Set.Meta
			m.reserveOn(entry.Disk).need(2 * int64(len(meta.Closed)*bytesPerSegment+
				len(meta.Lineage)*bytesPerEpoch+len(meta.Producers)*bytesPerProducer))
		}
	}
	for _, disk := range slices.Sorted(maps.Keys(m.reserves)) {
		m.report(m.reserves[disk].refill())
	}
}

func (m *Manager) flush() (soonest time.Duration) {
	for _, t := range m.Opened() {
		if wait, _ := t.Flush(); wait > 0 && (soonest == 0 || wait < soonest) {
			soonest = wait
		}
	}
	return soonest
}

// cleanAll cleans the dirtiest table, then the next, until none is due.
func (m *Manager) cleanAll() time.Duration {
	s := m.jobs
	for t := m.takeDirtiest(); t != nil && !s.stopping(); t = m.takeDirtiest() {
		s.wake(table.JobClean) // Another thread may take the next.
		before := t.Last().Set.Meta.Cleaning
		err := t.Clean()
		after := t.Last().Set.Meta.Cleaning
		s.mu.Lock()
		s.taken[t] = false
		if err == nil && after != before {
			delete(s.taken, t)
		}
		s.mu.Unlock()
	}
	return 0
}

func (m *Manager) takeDirtiest() (dirtiest *table.Table) {
	tables := m.Opened()
	m.jobs.mu.Lock()
	defer m.jobs.mu.Unlock()
	var worst cleaner.Assessment
	for _, t := range tables {
		if _, taken := m.jobs.taken[t]; !taken {
			if a, due := t.Assess(); due && (dirtiest == nil || a.MoreUrgent(worst)) {
				dirtiest, worst = t, a
			}
		}
	}
	if dirtiest != nil {
		m.jobs.taken[dirtiest] = true
	}
	return dirtiest
}
