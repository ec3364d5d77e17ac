package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// Claim implements table.Remote. It makes this process the partition's writer, and fences the last.
func (w *writer) Claim(ctx context.Context) error { return w.claim(ctx, true) }

// Claimed implements table.Remote.
func (w *writer) Claimed() bool {
	claimed, fenced := w.ownership.status()
	return claimed && !fenced
}

// checkFence returns ErrFenced if the claim is known to be lost.
func (w *writer) checkFence() error {
	if _, fenced := w.ownership.status(); !fenced {
		return nil
	}
	_, err := w.progress.current()
	if gone, ok := errors.AsType[unconfirmed](err); ok {
		return fmt.Errorf("%w: %w", ErrFenced, gone.error) // A new topic's writer has the old one's transactional id.
	}
	return fmt.Errorf("%w: another process has claimed table %s; write there, or take it back with Claim", ErrFenced, w.key)
}

// loseClaim notes that the coordinator has fenced this process, and returns ErrFenced.
func (w *writer) loseClaim() error {
	w.ownership.revoke()
	return w.checkFence()
}

// claim does nothing if the partition has been claimed before, unless again is set.
func (w *writer) claim(ctx context.Context, again bool) error {
	if err := errors.Join(w.feed.States().Closed(), w.cluster.writable()); err != nil {
		return err
	}
	ctx, cancel := w.untilClosed(ctx)
	defer cancel()
	began := time.Now()
	if err := w.lock(ctx); err != nil {
		return err
	}
	defer w.unlock()
	if claimed, _ := w.ownership.status(); claimed && !again {
		return nil
	}
	if err := w.timeout.since(began); err != nil {
		return err
	}
	err := w.takeOverLocked(ctx)
	w.timeout.note(err)
	return err
}

// takeOverLocked takes the transactional id, which aborts the last writer's open transaction and
// refuses its later ones. All that it committed then lies below the high watermark.
func (w *writer) takeOverLocked(ctx context.Context) error {
	// A topic that was made anew has the same transactional id, and its writer must be left alone.
	if err := w.cluster.retry(ctx, w.leader.checkTopic); err != nil {
		return err
	}
	w.inDoubt = true
	if err := w.producer.newEpoch(ctx, batch.NoProducer); err != nil {
		return err
	}
	end, err := w.reachEnd(ctx, readUncommitted)
	if err != nil {
		return err
	}
	w.inDoubt = false
	w.ownership.grant(end)
	w.feed.NoteClaim()
	return nil
}

// resumeLocked ends whatever transaction a failure has left, and gets an epoch under which no request
// that is still on its way can succeed. It takes the partition from no one.
func (w *writer) resumeLocked(ctx context.Context) error {
	if err := w.producer.abort(ctx); err != nil && !needsNewEpoch(err) {
		return err
	}
	// Asking for an epoch aborts a rival's open transaction, even though it fails. So look first.
	if _, err := w.reachEnd(ctx, readCommitted); err != nil {
		return err
	}
	if err := w.checkFence(); err != nil {
		return err
	}
	err := w.producer.newEpoch(ctx, w.producer.stamp)
	if staleEpoch(err) {
		return w.loseClaim()
	}
	if err != nil {
		return err
	}
	if _, err := w.reachEnd(ctx, readUncommitted); err != nil {
		return err
	}
	w.inDoubt = false
	return w.checkFence()
}
