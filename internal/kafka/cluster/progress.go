package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/notify"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// progress is how far the fetcher has brought the table's readers, and why it has stopped, if it has.
//
// The fetcher reports here only after the table has published what it fetched. So a caller who has
// waited for an offset finds it in the state that it pins next. A wait has no fixed length, as a first
// load may take hours: it fails once a Timeout has passed in which nothing came.
type progress struct {
	cluster *Cluster
	key     manifest.Key
	changed notify.Signal

	mu         sync.Mutex // No other lock is taken under it, and it is never held across I/O.
	marks      watermarks
	hasReaders bool  // Start has returned.
	err        error // It is why the last fetch failed.
}

// watermarks are the offsets of a replica and of its partition, as of the last fetch.
type watermarks struct {
	complete     bool  // Readers see a state that the topic had, and the local log has no more.
	verified     bool  // The last fetch found that the partition continues the replica.
	start, end   int64 // These are the replica's.
	stable, high int64 // These are the partition's last stable offset and high watermark.
	advances     int64 // It counts the fetches that brought something.
}

func (p *progress) update(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit()
	p.changed.Wake()
}

func (p *progress) current() (watermarks, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.marks, p.err
}

// begin notes what the replica has on its disk.
func (p *progress) begin(marks watermarks) { p.update(func() { p.marks = marks }) }

// openToReaders reports whether the replica is complete, and if so notes that it has readers from
// now on. That is one step, so a rebuild either comes first or knows that it must keep their state.
func (p *progress) openToReaders(behind error) (opened bool) {
	p.update(func() {
		opened, p.hasReaders = p.marks.complete, p.marks.complete
		if opened && behind != nil {
			p.err = behind
		}
	})
	return opened
}

// markIncomplete notes that the state is about to fall behind the local log.
func (p *progress) markIncomplete() (hasReaders bool) {
	p.update(func() { p.marks.complete, hasReaders = false, p.hasReaders })
	return hasReaders
}

// noteFetch takes the watermarks after a fetch that succeeded. advanced restarts the waiters' clocks.
func (p *progress) noteFetch(marks watermarks, advanced bool) {
	p.update(func() {
		marks.verified, marks.advances = true, p.marks.advances
		if advanced {
			marks.advances++
		}
		p.marks, p.err = marks, nil
	})
}

// noteFailure takes the error of a fetch, and reports whether it is the first since one succeeded.
func (p *progress) noteFailure(err error) (first bool) {
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: %s", errs.ErrReadOnly, err.Error()) // No write of a caller's is in doubt.
	}
	p.update(func() {
		first = p.err == nil
		p.err, p.marks.verified = p.cluster.explain(err), false
	})
	return first
}

func (p *progress) status() (lag int64, err error) {
	marks, err := p.current()
	if err != nil {
		err = fmt.Errorf("table %s is not following its topic: %w", p.key, err)
	}
	return max(marks.high-marks.end, 0), err
}

func (p *progress) awaitStart(ctx context.Context, start int64) error {
	return p.await(ctx, func(m watermarks) bool { return m.start >= start })
}

func (p *progress) awaitEnd(ctx context.Context, end int64) error {
	return p.await(ctx, func(m watermarks) bool { return m.end >= end })
}

// await returns once the replica is complete and verified, and done holds.
func (p *progress) await(ctx context.Context, done func(watermarks) bool) error {
	timer := time.NewTimer(p.cluster.stepTimeout)
	defer timer.Stop()
	for advances, late := int64(-1), false; ; {
		changed := p.changed.Next()
		marks, err := p.current()
		switch {
		case marks.complete && marks.verified && done(marks):
			return nil
		case err != nil && !retriable(err):
			return err
		case marks.advances != advances:
			advances, late = marks.advances, false
			timer.Reset(p.cluster.stepTimeout)
		case late:
			return p.errStalled()
		}
		select {
		case <-changed:
		case <-timer.C:
			late = true
		case <-ctx.Done():
			return p.cluster.interrupted(ctx)
		}
	}
}

// errStalled is the error of a wait that has timed out, with the likeliest cause.
func (p *progress) errStalled() error {
	marks, err := p.current()
	switch {
	case errors.Is(err, errTimeout):
		return err
	case err != nil:
		return p.cluster.timedOut(err)
	case marks.stable < marks.high:
		return fmt.Errorf("%w waiting for the transaction that is open at offset %d of %s; its producer must end it, or it must expire",
			errTimeout, marks.stable, p.key)
	}
	return p.cluster.timedOut(errors.New("the partition's leader sends nothing"))
}
