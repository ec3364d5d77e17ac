package table

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// SyncBounds are the upper bounds of the buckets in Counters.SyncBuckets.
var SyncBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, time.Second, 5 * time.Second,
}

// Counters count a table's work since it was opened.
type Counters struct {
	Records, Bytes int64 // written

	SyncBuckets [len(SyncBounds) + 1]int64 // not cumulative; the last is beyond every bound
	SyncTime    time.Duration

	Cleanings, CleanerFailures            int64
	CleanerBytesRead, CleanerBytesWritten int64
	ExpiredSegments, ExpiredBytes         int64
	Snapshots                             int64
}

type meters struct {
	records, bytes                atomic.Int64
	syncs                         histogram
	cleanings, cleanerFailures    atomic.Int64
	cleanerRead, cleanerWritten   atomic.Int64
	expiredSegments, expiredBytes atomic.Int64
	snapshots                     atomic.Int64

	failures [jobCount]atomic.Pointer[error]

	keysMu sync.Mutex
	keys   keyindex.Counter

	readersMu sync.Mutex
	readers   map[*atomic.Int64]struct{}
}

type histogram struct {
	buckets [len(SyncBounds) + 1]atomic.Int64
	total   atomic.Int64
}

func (h *histogram) observe(d time.Duration) {
	i, _ := slices.BinarySearch(SyncBounds[:], d)
	h.buckets[i].Add(1)
	h.total.Add(int64(d))
}

// note keeps a job's last outcome, and reports whether it is a failure unlike the one before.
func (m *meters) note(job Job, err error) bool {
	if err == nil {
		m.failures[job].Store(nil)
		return false
	}
	if job == JobClean {
		m.cleanerFailures.Add(1)
	}
	failure := err
	last := m.failures[job].Swap(&failure)
	return last == nil || (*last).Error() != err.Error()
}

// Counters returns the table's counters.
func (t *Table) Counters() Counters {
	m := &t.meters
	c := Counters{
		Records: m.records.Load(), Bytes: m.bytes.Load(), SyncTime: time.Duration(m.syncs.total.Load()),
		Cleanings: m.cleanings.Load(), CleanerFailures: m.cleanerFailures.Load(),
		CleanerBytesRead: m.cleanerRead.Load(), CleanerBytesWritten: m.cleanerWritten.Load(),
		ExpiredSegments: m.expiredSegments.Load(), ExpiredBytes: m.expiredBytes.Load(), Snapshots: m.snapshots.Load(),
	}
	for i := range c.SyncBuckets {
		c.SyncBuckets[i] = m.syncs.buckets[i].Load()
	}
	return c
}

// Err returns why the table refuses writes, or why its background work is failing, or nil.
func (t *Table) Err() error {
	if t.log != nil && t.log.Err() != nil {
		return t.log.Err()
	}
	var failures []error
	for i := range t.meters.failures {
		if err := t.meters.failures[i].Load(); err != nil {
			failures = append(failures, *err)
		}
	}
	if t.opts.Remote != nil {
		_, err := t.opts.Remote.Status()
		failures = append(failures, err)
	}
	return errors.Join(failures...)
}

// Keys returns the number of keys that have a value.
func (s *State) Keys() (n int64, err error) {
	m := &s.table.meters
	m.keysMu.Lock()
	defer m.keysMu.Unlock()
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		n, err = m.keys.Count(ix, s.Start(), s.End)
		return err
	})
	return n, err
}

// Watch counts a subscriber, whose next offset is kept in at, until the returned function is called.
func (t *Table) Watch(at *atomic.Int64) (forget func()) {
	m := &t.meters
	m.readersMu.Lock()
	defer m.readersMu.Unlock()
	if m.readers == nil {
		m.readers = map[*atomic.Int64]struct{}{}
	}
	m.readers[at] = struct{}{}
	return func() {
		m.readersMu.Lock()
		defer m.readersMu.Unlock()
		delete(m.readers, at)
	}
}

// Subscribers returns their number, and how many offsets the slowest is behind end.
func (t *Table) Subscribers(end int64) (n int, lag int64) {
	m := &t.meters
	m.readersMu.Lock()
	defer m.readersMu.Unlock()
	for at := range m.readers {
		lag = max(lag, end-at.Load())
	}
	return len(m.readers), lag
}
