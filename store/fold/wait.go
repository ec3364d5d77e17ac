package fold

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/foldlog/foldlog/store"
)

const (
	// pollInterval is how often Wait looks for progress made by another Projection value or process.
	pollInterval = 20 * time.Millisecond

	// restartGrace is how long Wait sits on the error of a Run that ended before the call. After
	// "go p.Run(ctx)", the new goroutine has seldom begun by the time that Wait does.
	restartGrace = 100 * time.Millisecond
)

// Wait returns once Target reflects the record of Source at offset and all before it, under Prefix or
// not. Pass it the result of a write, and then read that write's effect from Target. If Run has
// stopped short of offset, it returns the error that stopped Run.
//
// Wait applies nothing itself. The projection may be running elsewhere, even in another process.
func (p *Projection) Wait(ctx context.Context, offset int64) error {
	if err := p.checkTables(); err != nil {
		return p.explain(ctx, err)
	}
	return p.status.await(ctx, func() (bool, error) {
		done, err := p.reflects(ctx, offset)
		return done, p.explain(ctx, err)
	})
}

// reflects reports whether the cursor is past offset, or Source is and has nothing left to apply. It
// reads Source even in the first case, since a cursor from another history proves nothing.
func (p *Projection) reflects(ctx context.Context, offset int64) (bool, error) {
	cursor, err := p.Target.Cursor(p.Name)
	if err != nil || isResetMark(cursor) {
		return false, err
	}
	done, err := nothingUntil(ctx, p.Source, p.Prefix, cursor, offset)
	if errors.Is(err, store.ErrGap) && p.movedFrom(cursor) {
		return false, nil
	}
	return done, sourceError(err)
}

// nothingUntil reports whether a reader of prefix that is at a position has had all up to offset.
func nothingUntil(ctx context.Context, source *store.Table, prefix string, at store.Position, offset int64) (bool, error) {
	passed := at.Offset() > offset
	if passed {
		prefix = "" // any first event will do
	}
	for ev, err := range source.SubscribeWith(ctx, store.SubscribeOptions{Prefix: prefix, From: at, Borrow: true}) {
		switch {
		case err != nil:
			return false, err
		case passed || isChange(&ev):
			return passed, nil
		case ev.Kind == store.KindCaughtUp:
			return ev.Next.Offset() > offset, nil
		}
	}
	return false, nil
}

func (p *Projection) movedFrom(old store.Position) bool {
	cursor, err := p.Target.Cursor(p.Name)
	return err == nil && cursor != old
}

// status is what the runners of one Projection or Mirror tell its waiters. The zero value is ready.
type status struct {
	mu      sync.Mutex // guards the rest; never held across a call
	running int
	stopErr error         // why the last Run ended, while no other is running
	changed chan struct{} // closed at the next start, commit or stop; nil if nobody waits
}

// await returns once reached reports true or fails, or with the error of a Run that has stopped before that.
func (s *status) await(ctx context.Context, reached func() (bool, error)) error {
	poll := time.NewTicker(pollInterval)
	defer poll.Stop()
	for first := true; ; first = false {
		changed, stopErr := s.watch()
		done, err := reached()
		switch {
		case done:
			return nil
		case stopErr != nil && first:
			select {
			case <-changed:
			case <-time.After(restartGrace):
			case <-ctx.Done():
				return stopErr
			}
			continue
		case stopErr != nil:
			return stopErr
		case err != nil:
			return err
		}
		select {
		case <-changed:
		case <-poll.C:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *status) watch() (<-chan struct{}, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed, s.stopErr
}

func (s *status) started() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running++
	s.stopErr = nil
	s.wake()
}

func (s *status) stopped(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	if s.running == 0 {
		s.stopErr = err
		s.wake()
	}
}

func (s *status) recovered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopErr = nil
}

func (s *status) moved() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake()
}

func (s *status) wake() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}
