package archive

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

const (
	// maxPause bounds the wait after a failure, and so how soon the end of an outage is noticed.
	maxPause = 5 * time.Second
	// lastRoundLimit is how long an archiver or a standby that is told to stop tries to become level first.
	lastRoundLimit = 5 * time.Second
	// repeatLog is how often a failure that goes on is logged.
	repeatLog = time.Minute
)

// Once ships what the store has, and does the chores that are due.
func (a *Archive) Once(ctx context.Context, source Source, opts Options) (Shipped, error) {
	s, err := newShipper(ctx, a, source, opts)
	if err != nil {
		return Shipped{}, err
	}
	defer s.close()
	err = s.step(ctx)
	if err == nil {
		err = s.finishChores(ctx)
	}
	s.note(ctx, err)
	return s.shipped, err
}

// Run ships until ctx ends, and then once more. It outlasts every failure that may pass, and returns
// the others, or that of its last shipment.
func (a *Archive) Run(ctx context.Context, source Source, opts Options) error {
	s, err := newShipper(ctx, a, source, opts)
	if err != nil {
		return err
	}
	defer s.close()
	// Later, a store that is missing may be on its way back.
	if _, err := standby.Identify(a.env, source.Dir()); errors.Is(err, errs.ErrNotFound) {
		return err
	}
	s.note(ctx, nil) // The lag counts from here, even if the first request hangs.
	for rounds := newRounds(a, s.opts, "shipping"); rounds.next(ctx); {
		before := s.shipped.Bytes
		err := s.step(ctx)
		if ctx.Err() != nil {
			break
		}
		s.note(ctx, cmp.Or(err, s.chores.failure))
		if final(err) {
			return err
		}
		rounds.every = s.opts.Every
		if opts.Every == 0 && s.shipped.Bytes-before > int64(a.partBytes/2) {
			// The lag is the interval plus the upload, and a writer this heavy pays by the part anyway.
			rounds.every /= 2
		}
		rounds.finish(err, s.chores.failure)
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastRoundLimit)
	defer cancel()
	err = s.step(last)
	s.note(last, err)
	return err
}

func (s *shipper) note(ctx context.Context, failure error) {
	status := manager.ArchiveStatus{URL: s.archive.url, LevelAt: s.levelAt}
	if failure != nil {
		status.Failure = failure.Error()
	}
	s.source.Note(ctx, status)
}

// rounds paces work that repeats, and logs its failures without flooding.
type rounds struct {
	archive *Archive
	every   time.Duration
	logger  hclog.Logger
	work    string

	began    time.Time
	wait     time.Duration
	backoff  time.Duration
	loggedAt time.Time // It is zero unless the work is failing.
}

func newRounds(a *Archive, opts Options, work string) *rounds {
	return &rounds{archive: a, every: opts.Every, logger: opts.Logger, work: work}
}

// next waits for the next round, and reports false once ctx has ended.
func (r *rounds) next(ctx context.Context) bool {
	clock := r.archive.env.Clock
	if r.wait > 0 {
		_ = clock.Sleep(ctx, r.wait) // The result is ctx's.
	}
	r.began = clock.Now()
	return ctx.Err() == nil
}

// finish ends a round. Only err delays the next; beside is a failure of other work, to be logged.
func (r *rounds) finish(err, beside error) {
	now := r.archive.env.Clock.Now()
	took := max(now.Sub(r.began), 0)
	if err == nil {
		r.wait, r.backoff = r.every-took, 0
	} else {
		r.backoff = min(max(2*r.backoff, min(r.every, time.Second)), maxPause)
		r.wait = r.backoff
	}
	switch failure := cmp.Or(err, beside); {
	case failure != nil && (r.loggedAt.IsZero() || now.Sub(r.loggedAt).Abs() >= repeatLog):
		r.logger.Error(r.work+" fails, and will be tried again", "error", failure)
		r.loggedAt = now
	case failure == nil && !r.loggedAt.IsZero():
		r.logger.Info(r.work + " works again")
		r.loggedAt = time.Time{}
	}
	if errors.Is(err, errs.ErrCorrupt) {
		r.wait = max(r.wait, took) // Each attempt may upload much before it meets the damage.
	}
}
