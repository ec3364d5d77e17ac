package manager

import (
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/engine/table"
)

// scheduler has a goroutine for each kind of job, so that a slow one holds up no other kind. A
// table keeps and logs the outcome of its steps, which is why their errors are dropped here.
type scheduler struct {
	tables   *openTables
	cleaning cleaningQueue
	signals  [table.JobCount]chan struct{}
	done     chan struct{}
	running  sync.WaitGroup
}

func newScheduler(tables *openTables) *scheduler {
	s := &scheduler{tables: tables, done: make(chan struct{})}
	s.cleaning.taken = map[*table.Table]cleaningState{}
	for job := range s.signals {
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

func (s *scheduler) wakeAll() {
	for job := range table.JobCount {
		s.wake(job)
	}
}

func (s *scheduler) stop() { close(s.done) }
func (s *scheduler) wait() { s.running.Wait() }

func (s *scheduler) stopping() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

// every runs work at an interval.
func (s *scheduler) every(interval time.Duration, work func()) {
	s.running.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-s.done:
				return
			case <-ticker.C:
				work()
			}
		}
	})
}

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

func (s *scheduler) startWorkers(cleaners int) {
	for _, job := range []table.Job{table.JobFlush, table.JobSweep, table.JobIndex, table.JobRetain} {
		s.serve(job, func() time.Duration { return s.stepAll(job) })
	}
	for range cleaners {
		s.serve(table.JobClean, s.cleanAll)
	}
}

// stepAll returns how long until the first table has more of the job to do, or zero.
func (s *scheduler) stepAll(job table.Job) (soonest time.Duration) {
	for _, t := range s.tables.all() {
		again, _ := t.TimedStep(job)
		if again > 0 && (soonest == 0 || again < soonest) {
			soonest = again
		}
		if job == table.JobRetain {
			s.cleaning.retry(t) // The step may have rolled, for a deadline that the cleaner could not meet before.
			s.wake(table.JobClean)
		}
	}
	return soonest
}

// cleanAll cleans the dirtiest table, then the next, until none is due.
func (s *scheduler) cleanAll() time.Duration {
	for !s.stopping() {
		t := s.cleaning.takeDirtiest(s.tables.all())
		if t == nil {
			break
		}
		s.wake(table.JobClean) // Another thread may take the next.
		before := t.States().Last().Set.Meta.Cleaning
		err := t.Step(table.JobClean)
		s.cleaning.giveBack(t, err == nil && t.States().Last().Set.Meta.Cleaning != before)
	}
	return 0
}
