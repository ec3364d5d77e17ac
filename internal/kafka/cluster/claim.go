package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// rights say whether this process is the partition's writer. The coordinator fences a writer whose
// transactional id is still known; the log shows a rival whose id has expired, or is another.
type rights struct {
	claimed, revoked bool
	ownEnd           int64 // every transaction below it is ours, or came before the claim
	rivalEnd         int64 // of the last committed transaction that was not the one in flight

	sent    batch.Producer // the stamp of our last batch
	verdict *transaction   // what became of it, once the log has shown that
}

func (g *rights) fenced() bool { return g.claimed && (g.revoked || g.rivalEnd > g.ownEnd) }

// witness notes the transactions of a chunk, before the table shows it.
func (r *Replica) witness(transactions []transaction) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := &r.rights
	for i, t := range transactions {
		switch {
		case g.claimed && t.stamp == g.sent:
			g.verdict = &transactions[i]
			if !g.fenced() {
				g.ownEnd = max(g.ownEnd, t.end)
			}
		case t.committed:
			g.rivalEnd = max(g.rivalEnd, t.end)
		}
	}
}

func (r *Replica) currentRights() rights {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rights
}

// Claimed implements table.Remote.
func (r *Replica) Claimed() bool {
	g := r.currentRights()
	return g.claimed && !g.fenced()
}

// checkFence returns ErrFenced if the claim is known to be lost.
func (r *Replica) checkFence() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.rights.fenced() {
		return nil
	}
	if gone, ok := errors.AsType[hearsay](r.trouble); ok {
		return fmt.Errorf("%w: %w", ErrFenced, gone.error) // A new topic's writer has the old one's transactional id.
	}
	return fmt.Errorf("%w: another process has claimed table %s; write there, or take it back with Claim", ErrFenced, r.link.key)
}

// revoke notes that the claim is lost, and returns ErrFenced.
func (r *Replica) revoke() error {
	r.change(func() { r.rights.revoked = true })
	return r.checkFence()
}

func (r *Replica) takeTurn(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		return nil
	default:
	}
	timer := time.NewTimer(r.cluster.patience)
	defer timer.Stop()
	select {
	case r.turn <- struct{}{}:
		return nil
	case <-timer.C:
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.stalled(r.shown, r.trouble)
	case <-ctx.Done():
		return r.cluster.interrupted(ctx)
	}
}

func (r *Replica) endTurn() { <-r.turn }

// Claim makes this process the partition's writer, and fences the last.
func (r *Replica) Claim(ctx context.Context) error { return r.claim(ctx, true) }

// claim does nothing if the partition has been claimed before, unless again is set.
func (r *Replica) claim(ctx context.Context, again bool) error {
	if err := errors.Join(r.states.Closed(), r.cluster.writable()); err != nil {
		return err
	}
	ctx, cancel := r.bind(ctx)
	defer cancel()
	began := time.Now()
	if err := r.takeTurn(ctx); err != nil {
		return err
	}
	defer r.endTurn()
	if r.currentRights().claimed && !again {
		return nil
	}
	if err := r.writer.stall.since(began); err != nil {
		return err
	}
	return r.writer.stall.note(r.takeOver(ctx))
}

// takeOver needs the turn.
func (r *Replica) takeOver(ctx context.Context) error {
	// A topic that was made anew has the same transactional id, and its writer must be left alone.
	err := r.cluster.persist(ctx, func(ctx context.Context) error {
		_, err := r.link.locate(ctx)
		return err
	})
	if err != nil {
		return err
	}
	r.writer.unsure = true
	if err := r.writer.start(ctx, batch.NoProducer); err != nil {
		return err
	}
	end, err := r.reach(ctx, readUncommitted)
	if err != nil {
		return err
	}
	r.writer.unsure = false
	r.change(func() {
		r.rights = rights{claimed: true, ownEnd: end, rivalEnd: r.rights.rivalEnd, sent: batch.NoProducer}
	})
	return nil
}

// resume needs the turn. It ends whatever transaction a failure has left, and gets an epoch under
// which no request that is still on its way can succeed. It takes the partition from no one.
func (r *Replica) resume(ctx context.Context) error {
	w := &r.writer
	if err := w.finish(ctx, false); err != nil && !broken(err) {
		return err
	}
	// Asking for an epoch aborts a rival's open transaction, even though it fails. So look first.
	if _, err := r.reach(ctx, readCommitted); err != nil {
		return err
	}
	if err := r.checkFence(); err != nil {
		return err
	}
	if err := w.start(ctx, w.stamp); outdated(err) {
		return r.revoke()
	} else if err != nil {
		return err
	}
	if _, err := r.reach(ctx, readUncommitted); err != nil {
		return err
	}
	w.unsure = false
	return r.checkFence()
}
