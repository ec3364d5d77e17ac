package cluster

import (
	"context"
	"errors"
	"time"

	"github.com/foldlog/foldlog/internal/engine/commit"
)

// writer is the commit queue's sink on a cluster. It commits each group as one record batch in one
// transaction.
//
// The queue checks a group against the replica, which may lag the partition. A transaction makes that
// check exact, as it lets the writer see where the batch lands before it decides:
//
//  1. It produces the batch, and learns its offset.
//  2. It waits until the replica has everything below that offset.
//  3. If those records touch a key that the group expects, it aborts, and the queue checks again.
//  4. Otherwise it commits, and waits until the replica shows the batch.
//
// A group has many callers, so no one's context counts here: each step ends after a Timeout without
// progress, or when the table closes.
type writer struct {
	*core
	config    *topicConfig
	ownership *ownership

	// busy is the lock of the next four fields, and holds a token during a claim or a commit. It is a
	// channel so that a wait for it can time out.
	busy     chan struct{}
	producer producer
	merger   merger
	inDoubt  bool // A transaction may be open, or the replica may lack the last one.
	timeout  lastTimeout

	// Only the queue's leader uses these.
	queuedAt time.Time // It is when the group's first write came.
	checked  attempt
	again    bool // Append has asked for the group to be checked again.
}

// An attempt describes the state that a group is checked against.
type attempt struct {
	end      int64  // The state has at least the offsets below this.
	copyID   uint64 // It names the replica's files, and a rebuild changes it.
	caughtUp bool   // The state has caught up since the group was formed, so a conflict with it is real.
	retries  int
}

// lastTimeout is the last time that the cluster let a step time out. Calls that were waiting behind that
// step share its error, or each would add a Timeout of its own to the wait of the next.
type lastTimeout struct {
	at  time.Time
	err error
}

// note ignores an error that is no timeout.
func (t *lastTimeout) note(err error) {
	if errors.Is(err, errTimeout) {
		t.at, t.err = time.Now(), err
	}
}

// since returns the error of a timeout that came after began, or nil.
func (t *lastTimeout) since(began time.Time) error {
	if began.Before(t.at) {
		return t.err
	}
	return nil
}

func newWriter(c *core, config *topicConfig) *writer {
	return &writer{core: c, config: config, ownership: new(ownership), busy: make(chan struct{}, 1), producer: newProducer(c.leader)}
}

func (w *writer) lock(ctx context.Context) error {
	select {
	case w.busy <- struct{}{}:
		return nil
	default:
	}
	timer := time.NewTimer(w.cluster.stepTimeout)
	defer timer.Stop()
	select {
	case w.busy <- struct{}{}:
		return nil
	case <-timer.C:
		return w.progress.errStalled()
	case <-ctx.Done():
		return w.cluster.interrupted(ctx)
	}
}

func (w *writer) unlock() { <-w.busy }

// betweenCommits runs work once no claim or commit is under way, or after grace if one still is.
func (w *writer) betweenCommits(grace time.Duration, work func()) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	err := w.lock(ctx)
	if err == nil {
		defer w.unlock()
	}
	work()
}

// Prepare implements commit.Sink. It clears up after a failure, and notes which state the group is
// about to be checked against.
func (w *writer) Prepare() error {
	if !w.again {
		w.checked = attempt{}
	}
	w.again = false
	if err := w.feed.Err(); err != nil {
		return err
	}
	if err := w.lock(w.life); err != nil {
		return err
	}
	defer w.unlock()
	if err := w.timeout.since(w.queuedAt); err != nil {
		return err
	}
	if (w.inDoubt || w.producer.strayEnd) && w.Claimed() {
		if err := w.resumeLocked(w.life); err != nil {
			w.timeout.note(err)
			return err
		}
	}
	state := w.feed.States().Last()
	w.checked.end, w.checked.copyID = state.End, state.Set.Meta.CopyID
	return nil
}

// Append implements commit.Sink.
func (w *writer) Append(accepted, group []*commit.Write) (int, error) {
	if err := w.lock(w.life); err != nil {
		return 0, err
	}
	defer w.unlock()
	var err error
	if len(accepted) == 0 {
		err = w.confirm(w.life, group)
	} else {
		err = w.transactLocked(w.life, accepted, group)
	}
	w.again = errors.Is(err, commit.ErrStale)
	if err != nil {
		w.timeout.note(err)
		return 0, err
	}
	return len(accepted), nil
}

// confirm makes sure that the verdicts on a group that writes nothing came from no outdated state.
func (w *writer) confirm(ctx context.Context, group []*commit.Write) error {
	if w.checked.caughtUp {
		return nil
	}
	if _, err := w.reachEnd(ctx, readUncommitted); err != nil {
		return err
	}
	w.checked.caughtUp = true
	return w.checkUntouched(group)
}

// checkUntouched returns ErrStale if the replica has records that the group's check may have
// missed, for a key that it expects.
func (w *writer) checkUntouched(writes []*commit.Write) error {
	state, err := w.feed.States().PinLast()
	if err != nil {
		return err
	}
	defer state.Release()
	if state.Set.Meta.CopyID != w.checked.copyID {
		return commit.ErrStale
	}
	for _, write := range writes {
		for i := 0; i < len(write.Expect) && state.End > w.checked.end; i++ {
			latest, err := state.Latest(write.Expect[i].Key)
			if err != nil {
				return err
			}
			if latest.Kind != 0 && latest.Offset >= w.checked.end {
				return commit.ErrStale
			}
		}
	}
	return nil
}
