package manager

import (
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// scheduler has a goroutine for each kind of job, so that a slow one holds up no other kind. A
// table keeps and logs the outcome of its steps, which is why their errors are dropped here.
type scheduler struct {
	tables   *openTables
	cleaning cleaningQueue
	signals  [table.JobCount]chan struct{}
	due      [table.JobCount]dueTables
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

// wakeFor has a job look at one table, so that it costs nothing for the others.
func (s *scheduler) wakeFor(job table.Job, key manifest.Key) {
	if job != table.JobClean {
		s.due[job].add(key)
	}
	s.wake(job)
}

func (s *scheduler) wakeAll() {
	for _, key := range s.tables.keys() {
		for job := range table.JobCount {
			s.wakeFor(job, key)
		}
	}
}

// dueTables are those that a job has yet to look at.
type dueTables struct {
	mu   sync.Mutex
	keys map[manifest.Key]struct{}
}

func (d *dueTables) add(key manifest.Key) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keys == nil {
		d.keys = map[manifest.Key]struct{}{}
	}
	d.keys[key] = struct{}{}
}

func (d *dueTables) take() (keys map[manifest.Key]struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys, d.keys = d.keys, nil
	return keys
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
	for _, job := range []table.Job{table.JobFlush, table.JobSweep, table.JobIndex, table.JobMerge, table.JobRetain, table.JobExpire} {
		timers := &timers{at: map[manifest.Key]time.Time{}}
		s.serve(job, func() time.Duration { return s.stepDue(job, timers) })
	}
	for range cleaners {
		s.serve(table.JobClean, s.cleanAll)
	}
}

// stepDue returns how long until the first table has more of the job to do, or zero.
func (s *scheduler) stepDue(job table.Job, later *timers) time.Duration {
	later.fire(s.due[job].add)
	for key := range s.due[job].take() {
		t := s.tables.get(key)
		if t == nil {
			continue
		}
		again, _ := t.TimedStep(job)
		later.set(key, again)
		if job == table.JobRetain {
			s.cleaning.retry(t) // The step may have rolled, for a deadline that the cleaner could not meet before.
			if _, due := t.Assess(); due {
				s.wake(table.JobClean)
			}
		}
	}
	return later.wait()
}

// timers say when tables have more of one job to do. Only that job's goroutine uses them.
type timers struct {
	at    map[manifest.Key]time.Time
	first time.Time // None is earlier. It is zero if there are none.
}

func (t *timers) set(key manifest.Key, after time.Duration) {
	delete(t.at, key)
	if after > 0 {
		t.at[key] = time.Now().Add(after)
		t.lower(t.at[key])
	}
}

func (t *timers) lower(at time.Time) {
	if t.first.IsZero() || at.Before(t.first) {
		t.first = at
	}
}

func (t *timers) fire(due func(manifest.Key)) {
	now := time.Now()
	if t.first.After(now) {
		return
	}
	t.first = time.Time{}
	for key, at := range t.at {
		if at.After(now) {
			t.lower(at)
		} else {
			delete(t.at, key)
			due(key)
		}
	}
}

func (t *timers) wait() time.Duration {
	if t.first.IsZero() {
		return 0
	}
	return max(time.Until(t.first), time.Nanosecond)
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
