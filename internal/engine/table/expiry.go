package table

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

const (
	// expiryPause lets the deadlines of a busy table share a write.
	expiryPause = 100 * time.Millisecond
	// One write has at most so many tombstones, and one step so many rounds. Other writers come in between.
	expiryPage, expiryRounds = 1024, 64
	// expirySaveEvery is how many expiries an opening may have to look at again.
	expirySaveEvery = 64 << 10
)

// reaper writes the tombstones of values that have expired.
//
// Readers hide such a value by themselves, so nothing depends on when it comes. The key index lists expiring
// records by deadline, and the reaper moves a mark along that list as far as the clock, so it keeps nothing for
// each key. The queue leaves out the tombstone of a key that has been written meanwhile.
//
// Two kinds of value are due where the mark will not meet them: those written with a deadline that it had passed,
// and those that a reader saw expire before the clock was set back. Each such range gets a detour. Detours and
// the mark take turns, and no detour is added while one is open, so that no stream of writes can starve either.
type reaper struct {
	*writer
	mayWrite func() bool

	mu sync.Mutex // It is held for a whole step.
	// Every expiry that is before mark.First and below mark.End is dealt with, or lies in a detour.
	mark    keyindex.ExpiryRange
	detours []detour
	served  state.Instant // These sightings have had their detours.
	levelAt int64         // The mark last had nothing more to do at this time.
	unsaved int
	awaited atomic.Int64 // This is the next deadline.
}

type detour struct {
	keyindex.ExpiryRange
	seen bool // Readers hide these values, whatever the clock says.
}

var firstExpiry = keyindex.Expiry{Deadline: math.MinInt64}

func newReaper(w *writer, mayWrite func() bool) *reaper {
	s := w.states.Last()
	r := &reaper{writer: w, mayWrite: mayWrite, mark: keyindex.ExpiryRange{First: firstExpiry, End: s.End}}
	if saved := s.Set.Meta.Expiry; saved.CopyID == s.Set.Meta.CopyID && saved.End <= s.End {
		r.mark.First.Deadline = saved.Deadline
		r.detours = []detour{{ExpiryRange: keyindex.ExpiryRange{First: firstExpiry, Until: saved.Deadline, From: saved.End, End: s.End}}}
	}
	return r
}

// step returns how long until the next value expires, or zero if none will.
func (r *reaper) step(ctx context.Context) (time.Duration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mayWrite() || r.states.Suspended() {
		// Another process writes the partition, or the replica is being loaded anew. The feed says when that ends.
		r.mark.First, r.detours, r.served = firstExpiry, nil, nil
		return 0, nil
	}
	r.awaited.Store(math.MinInt64)
	for range expiryRounds {
		deadline, err := r.roundLocked(ctx)
		if err != nil {
			return time.Second, err
		}
		if deadline > r.now() {
			r.awaited.Store(deadline)
			r.states.AwaitDeadline(deadline)
			return r.until(deadline), r.saveLocked(expirySaveEvery)
		}
	}
	return time.Nanosecond, r.saveLocked(expirySaveEvery)
}

// finish takes steps until it has dealt with all that was due at the call, however much is written meanwhile.
func (r *reaper) finish(ctx context.Context) error {
	began, end := r.now(), r.states.Last().End
	for {
		again, err := r.step(ctx)
		if err != nil || again != time.Nanosecond || r.hasPassed(began, end) {
			return err
		}
	}
}

func (r *reaper) hasPassed(ms, end int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.levelAt >= ms && r.mark.End >= end && (len(r.detours) == 0 || r.detours[0].From >= end)
}

func (r *reaper) until(deadline int64) time.Duration {
	if deadline == math.MaxInt64 {
		return 0
	}
	const longest = time.Hour
	return max(time.Duration(min(deadline-r.now(), longest.Milliseconds()))*time.Millisecond, expiryPause)
}

// roundLocked takes a page at the mark and one of the first detour, and returns when there is more to do.
func (r *reaper) roundLocked(ctx context.Context) (int64, error) {
	sightings := r.states.Sightings() // They are read before the clock, so a later one means that it was set back.
	now := r.now()
	r.mark.Until = now
	if r.mark.First.Deadline > now {
		r.mark.First = keyindex.Expiry{Deadline: now}
	}
	if len(r.detours) == 0 {
		r.planDetoursLocked(sightings, now)
	}
	s, err := r.states.PinLast()
	if err != nil {
		return 0, err
	}
	defer s.Release()
	if more, err := r.reapLocked(ctx, s, &r.mark); err != nil {
		return 0, err
	} else if !more {
		r.levelAt = now
	}
	if len(r.detours) > 0 {
		d := &r.detours[0]
		if !d.seen {
			d.Until = min(d.Until, now) // The mark has gone back with the clock, and will meet the rest.
		}
		more, err := r.reapLocked(ctx, s, &d.ExpiryRange)
		if !more && err == nil {
			r.detours = r.detours[1:]
		}
		return math.MinInt64, err
	}
	rest := r.mark
	rest.Until = math.MaxInt64
	next, err := s.Expiries(rest, 1)
	if len(next) == 0 {
		return math.MaxInt64, err
	}
	return next[0].Deadline, nil
}

// planDetoursLocked extends the mark's range to the end of the log, and adds detours for what it would miss.
func (r *reaper) planDetoursLocked(sightings state.Instant, now int64) {
	earliest, end := r.states.TakeDeadlines()
	if earliest < r.mark.First.Deadline && end > r.mark.End {
		late := keyindex.ExpiryRange{First: keyindex.Expiry{Deadline: earliest}, Until: r.mark.First.Deadline, From: r.mark.End, End: end}
		r.detours = append(r.detours, detour{ExpiryRange: late})
	}
	r.mark.End = end
	var ahead state.Instant
	for _, seen := range sightings {
		if seen.Millis <= now {
			continue
		}
		ahead = append(ahead, seen)
		if !slices.Contains(r.served, seen) {
			r.detours = append(r.detours, detour{keyindex.ExpiryRange{First: r.mark.First, Until: seen.Millis, End: seen.End}, true})
		}
	}
	r.served = ahead
}

// reapLocked writes one batch of tombstones for a range, moves the range past those, and reports whether it may
// have more.
func (r *reaper) reapLocked(ctx context.Context, s *state.State, due *keyindex.ExpiryRange) (more bool, _ error) {
	page, err := s.Expiries(*due, expiryPage)
	if len(page) == 0 {
		return false, err
	}
	var doomed commit.Deletions
	doomed.Reset(s, r.now(), batch.ExpiredHeaders)
	key, n := []byte{}, 0
	for ; n < len(page); n++ {
		live, err := s.Fetch(page[n].Version, func(record batch.Record) { key = append(key[:0], record.Key...) })
		if live {
			live, err = s.IsLatest(key, page[n].Offset, s.End)
		}
		if err != nil {
			return false, err
		}
		if live && !doomed.Add(key) {
			break
		}
	}
	if _, err := doomed.Commit(func(w *commit.Write) error { return r.queue.Write(ctx, w) }); err != nil {
		return false, err
	}
	r.unsaved += n
	due.First = page[n-1]
	due.First.Offset++
	return n < len(page) || n == expiryPage, nil
}

// saveLocked notes the mark in the metadata, once it has passed so many expiries.
func (r *reaper) saveLocked(least int) error {
	if r.unsaved < least || len(r.detours) > 0 || r.opts.Reserve.Short() {
		return nil
	}
	if err := r.log.Sync(); err != nil { // The mark is true only with the tombstones.
		return err
	}
	r.unsaved = 0
	return r.log.UpdateMeta(func(m *logmeta.Meta) {
		m.Expiry.CopyID, m.Expiry.Deadline, m.Expiry.End = m.CopyID, r.mark.First.Deadline, r.mark.End
	})
}

// saveForClose spares the next opening what would take it more than a moment.
func (r *reaper) saveForClose() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.saveLocked(expiryPage)
}
