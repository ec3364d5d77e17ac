package table

import (
	"context"
	"errors"
	"math"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

const (
	// expiryPause lets the deadlines of a busy table share a write.
	expiryPause = 100 * time.Millisecond
	// One write has at most so many tombstones, and one step so many writes. Other writers come in between.
	expiryPage, expiryPages = 1024, 64
	// expirySaveEvery is how many expiries an opening may have to look at again.
	expirySaveEvery = 64 << 10
)

// reaper writes the tombstones of values that have expired.
//
// Readers hide such a value by themselves, so nothing depends on when it comes. The key index lists expiring
// records by deadline, and the reaper moves a mark along that list, so it keeps nothing for each key. Each
// tombstone expects the very record that has expired, and so never deletes a value that was renewed.
type reaper struct {
	*writer
	mayWrite func() bool

	mu sync.Mutex // It is held for a whole step.
	// Of the records below end, those before next are dealt with, but for those from lateFrom on that are at or
	// after late. Such records were written with a deadline that the mark had passed.
	next, late    keyindex.Expiry
	end, lateFrom int64
	unsaved       int
	awaited       atomic.Int64 // This is the next deadline.
}

// never is after every expiry.
var never = keyindex.Expiry{Deadline: math.MaxInt64}

func newReaper(w *writer, mayWrite func() bool) *reaper {
	r := &reaper{writer: w, mayWrite: mayWrite, next: keyindex.Expiry{Deadline: math.MinInt64}, late: never}
	s := w.states.Last()
	if saved := s.Set.Meta.Expiry; saved.CopyID == s.Set.Meta.CopyID && saved.End <= s.End {
		r.next.Deadline, r.late.Deadline, r.end, r.lateFrom = saved.Deadline, math.MinInt64, saved.End, saved.End
	}
	return r
}

// step returns how long until the next value expires, or zero if none will.
func (r *reaper) step(ctx context.Context) (time.Duration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mayWrite() || r.states.Suspended() {
		return r.awaitClaim()
	}
	size := expiryPage
	for range expiryPages {
		deadline, err := r.reapPageLocked(ctx, size)
		switch {
		case errors.Is(err, errs.ErrConflict):
			size = max(size/4, 1) // Keys are being renewed, and a smaller write is less likely to meet one.
		case err != nil:
			return time.Second, err
		case deadline > r.now():
			r.awaited.Store(deadline)
			r.states.AwaitDeadline(deadline)
			return r.until(deadline), r.saveLocked(expirySaveEvery)
		}
	}
	r.awaited.Store(math.MinInt64)
	return time.Nanosecond, r.saveLocked(expirySaveEvery)
}

func (r *reaper) until(deadline int64) time.Duration {
	if deadline == math.MaxInt64 {
		return 0
	}
	const longest = time.Hour
	return max(time.Duration(min(deadline-r.now(), longest.Milliseconds()))*time.Millisecond, expiryPause)
}

// awaitClaim is the step of a replica that another process writes. It looks again each second while any value has
// a deadline, since this process may become the writer.
func (r *reaper) awaitClaim() (time.Duration, error) {
	s, err := r.states.PinLast()
	if err != nil {
		return 0, err
	}
	defer s.Release()
	r.next, r.late = keyindex.Expiry{Deadline: math.MinInt64}, never // It may be reset meanwhile.
	if page, err := s.Expiries(make([]keyindex.Expiry, 0, 1), r.next, 0); len(page) == 0 {
		return 0, err
	}
	return time.Second, nil
}

// reapPageLocked deals with some expiries that are due, and returns the deadline of the next.
func (r *reaper) reapPageLocked(ctx context.Context, size int) (int64, error) {
	s, earliest, err := r.states.TakeDeadlines()
	if err != nil {
		return 0, err
	}
	defer s.Release()
	if earliest < r.next.Deadline {
		if r.late == never {
			r.lateFrom = r.end
		}
		r.late = keyindex.Expiry{Deadline: min(r.late.Deadline, earliest)}
	}
	r.end = s.End
	if r.next.Deadline > r.now() { // The clock has been set back.
		r.next = keyindex.Expiry{Deadline: min(r.late.Deadline, r.now())}
		r.late = never
	}

	mark, from, before := &r.next, int64(0), int64(math.MaxInt64)
	if r.late != never {
		mark, from, before = &r.late, r.lateFrom, r.next.Deadline+1
	}
	page, err := s.Expiries(make([]keyindex.Expiry, 0, size), *mark, from)
	if err != nil {
		return 0, err
	}
	now := r.now()
	due := page[:sort.Search(len(page), func(i int) bool { return page[i].Deadline > now || page[i].Deadline >= before })]
	n, err := r.bury(ctx, s, due)
	if err != nil {
		return 0, err
	}
	r.unsaved += n
	if n > 0 {
		*mark = keyindex.Expiry{Deadline: due[n-1].Deadline, Version: keyindex.Version{Offset: due[n-1].Offset + 1}}
	}
	switch {
	case n == size || n < len(due):
		return math.MinInt64, nil
	case mark == &r.late:
		r.late = never
		return math.MinInt64, nil
	case n < len(page):
		return page[n].Deadline, nil
	}
	return math.MaxInt64, nil
}

// bury writes one batch of tombstones, and returns how many of the expiries that deals with.
func (r *reaper) bury(ctx context.Context, s *state.State, due []keyindex.Expiry) (n int, err error) {
	var builder batch.Builder
	var w commit.Write
	var key []byte
	builder.Reset(0, batch.None)
	limit := s.Set.Settings.BatchLimit().Bytes
	for ; n < len(due); n++ {
		found, err := s.Fetch(due[n].Version, func(record batch.Record) { key = append(key[:0:cap(key)], record.Key...) })
		if found {
			found, err = s.IsLatest(key, due[n].Offset, s.End)
		}
		if err != nil {
			return 0, err
		}
		if !found {
			continue
		}
		tombstone := batch.Record{Offset: int64(builder.Len()), Time: r.now(), Key: append([]byte{}, key...), Headers: batch.ExpiredHeaders}
		if builder.Len() > 0 && int64(builder.Size())+batch.SizeOf(&tombstone) > limit {
			break
		}
		builder.Add(&tombstone)
		w.Expect = append(w.Expect, commit.Expectation{Key: string(key), Offset: due[n].Offset, EvenExpired: true})
	}
	if builder.Len() == 0 {
		return n, nil
	}
	w.Batch, err = builder.Finish()
	if err == nil {
		err = r.queue.Write(ctx, &w)
	}
	return n, err
}

// saveLocked notes the mark in the metadata, once it has passed so many expiries.
func (r *reaper) saveLocked(least int) error {
	if r.unsaved < least || r.late != never || r.opts.Reserve.Short() {
		return nil
	}
	if err := r.log.Sync(); err != nil { // The mark is true only with the tombstones.
		return err
	}
	r.unsaved = 0
	return r.log.UpdateMeta(func(m *logmeta.Meta) {
		m.Expiry.CopyID, m.Expiry.Deadline, m.Expiry.End = m.CopyID, r.next.Deadline, r.end
	})
}

// saveForClose spares the next opening what would take it more than a moment.
func (r *reaper) saveForClose() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.saveLocked(expiryPage)
}
