package table

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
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

// meters counts a table's work, and keeps each job's last failure.
type meters struct {
	logger hclog.Logger

	records, bytes                atomic.Int64
	syncs                         histogram
	cleanings, cleanerFailures    atomic.Int64
	cleanerRead, cleanerWritten   atomic.Int64
	expiredSegments, expiredBytes atomic.Int64
	snapshots                     atomic.Int64

	failures [JobCount]atomic.Pointer[error]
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

func (m *meters) noteWritten(entries []partition.Entry) {
	var records, bytes int64
	for _, e := range entries {
		records, bytes = records+int64(e.Batch.Count()), bytes+e.Batch.Size()
	}
	m.records.Add(records)
	m.bytes.Add(bytes)
}

// noteExpired counts those of a log's segments that lie below its new start.
func (m *meters) noteExpired(segments []segment.Summary, start int64) {
	for _, seg := range segments {
		if seg.End <= start {
			m.expiredSegments.Add(min(seg.Size, 1))
			m.expiredBytes.Add(seg.Size)
		}
	}
}

// noteOutcome keeps a job's last outcome.
func (m *meters) noteOutcome(job Job, err error) {
	if err == nil {
		m.failures[job].Store(nil)
		return
	}
	if job == JobClean {
		m.cleanerFailures.Add(1)
	}
	failure := err
	m.failures[job].Store(&failure)
}

// noteStep is noteOutcome for background work, whose failures no caller sees. It logs each new one.
func (m *meters) noteStep(job Job, err error) {
	previous := m.failures[job].Load()
	m.noteOutcome(job, err)
	if err != nil && (previous == nil || (*previous).Error() != err.Error()) {
		m.logger.Error("background work failed, and will be tried again", "error", err)
	}
}

// failure joins the jobs' last failures.
func (m *meters) failure() (err error) {
	for i := range m.failures {
		if failure := m.failures[i].Load(); failure != nil {
			err = errors.Join(err, *failure)
		}
	}
	return err
}

func (m *meters) counters() Counters {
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
