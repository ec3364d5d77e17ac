package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// maxSetbacks is how many transactions of one group may break before the group fails.
const maxSetbacks = 5

// A writer commits groups, each as one record batch in one transaction. No caller's context counts
// here, since a group has many callers: every step ends with its own time, or when the table closes.
type writer struct {
	session
	merger
	unsure bool // a transaction may be open, or the replica may lack the last one
	stall  stall

	// These are the commit queue's, whose lock guards them.
	queuedAt time.Time // of the group's first write
	checked  attempt
	again    bool // Append has asked for the group to be checked again
}

// A stall is the last time that the cluster let a step time out. Calls that were waiting behind that
// step share its error, or each would add a Timeout of its own to the wait of the next.
type stall struct {
	at  time.Time
	err error
}

func (s *stall) note(err error) error {
	if errors.Is(err, errTimeout) {
		s.at, s.err = time.Now(), err
	}
	return err
}

func (s *stall) since(began time.Time) error {
	if began.Before(s.at) {
		return s.err
	}
	return nil
}

// An attempt describes the state that a group is checked against.
type attempt struct {
	end      int64  // it has at least the offsets below this
	instance uint64 // of its files, which a rebuild changes
	level    bool   // it has caught up since the group was formed, so a conflict with it is real
	setbacks int
}

// Prepare implements commit.Sink.
func (r *Replica) Prepare() error {
	w := &r.writer
	if !w.again {
		w.checked = attempt{}
	}
	w.again = false
	if err := r.feed.Err(); err != nil {
		return err
	}
	if err := r.takeTurn(r.life); err != nil {
		return err
	}
	defer r.endTurn()
	if err := w.stall.since(w.queuedAt); err != nil {
		return err
	}
	if w.unsure && r.Claimed() {
		if err := r.resume(r.life); err != nil {
			return w.stall.note(err)
		}
	}
	state := r.states.Last()
	w.checked.end, w.checked.instance = state.End, state.Set.Meta.CopyID
	return nil
}

// Append implements commit.Sink.
func (r *Replica) Append(accepted, group []*commit.Write) (int, error) {
	if err := r.takeTurn(r.life); err != nil {
		return 0, err
	}
	defer r.endTurn()
	var err error
	if len(accepted) == 0 {
		err = r.confirm(r.life, group)
	} else {
		err = r.transact(r.life, accepted, group)
	}
	r.writer.again = errors.Is(err, commit.ErrStale)
	if err != nil {
		return 0, r.writer.stall.note(err)
	}
	return len(accepted), nil
}

// confirm makes sure that the verdicts on a group that writes nothing came from no outdated state.
func (r *Replica) confirm(ctx context.Context, group []*commit.Write) error {
	if r.writer.checked.level {
		return nil
	}
	if _, err := r.reach(ctx, readUncommitted); err != nil {
		return err
	}
	r.writer.checked.level = true
	return r.checkUntouched(group)
}

// checkUntouched returns ErrStale if the replica has records that the group's check may have
// missed, for a key that it expects.
func (r *Replica) checkUntouched(writes []*commit.Write) error {
	state, err := r.states.PinLast()
	if err != nil {
		return err
	}
	defer state.Release()
	checked := &r.writer.checked
	if state.Set.Meta.CopyID != checked.instance {
		return commit.ErrStale
	}
	for _, w := range writes {
		for i := 0; i < len(w.Expect) && state.End > checked.end; i++ {
			latest, err := state.Latest(w.Expect[i].Key)
			if err != nil {
				return err
			}
			if latest.Kind != 0 && latest.Offset >= checked.end {
				return commit.ErrStale
			}
		}
	}
	return nil
}

func (r *Replica) transact(ctx context.Context, accepted, group []*commit.Write) error {
	w := &r.writer
	if err := r.checkFence(); err != nil {
		return err
	}
	if w.unsure {
		return commit.ErrStale // A Claim has failed since Prepare.
	}
	s := r.settings()
	b, err := w.merge(accepted, s.Codec())
	if err != nil {
		return err
	}
	b.Rebrand(w.stamp, true)
	r.change(func() { r.rights.sent, r.rights.verdict = w.stamp, nil })

	w.unsure = true
	began := time.Now()
	base, err := r.stage(ctx, b, accepted, group)
	if err != nil {
		return r.giveUp(ctx, err, began)
	}
	if err := r.conclude(ctx, base+int64(b.Count()), began); err != nil {
		return err
	}
	for _, write := range accepted {
		base += int64(write.Batch.Count())
		write.Last = base - 1
	}
	return nil
}

// stage puts a batch into the log, in an open transaction, and checks what came before it.
func (r *Replica) stage(ctx context.Context, b batch.Batch, accepted, group []*commit.Write) (base int64, err error) {
	w := &r.writer
	if err := w.begin(ctx); err != nil {
		return 0, err
	}
	base, err = w.produce(ctx, b)
	if err != nil {
		return 0, err
	}
	// This returns at once unless someone else has written since the replica's end.
	if err := r.awaitEnd(ctx, base); err != nil {
		return 0, err
	}
	if err := r.checkFence(); err != nil {
		return 0, err
	}
	if w.checked.level {
		group = accepted // Or a key that others keep changing could put off a conflict for ever.
	}
	w.checked.level = true
	return base, r.checkUntouched(group)
}

// giveUp deals with a transaction for which no commit was sent, and which therefore wrote nothing.
func (r *Replica) giveUp(ctx context.Context, cause error, began time.Time) error {
	w := &r.writer
	if broken(cause) {
		return r.setback(cause, outdated(cause), began)
	}
	if isAny(cause, errTimeout, errs.ErrClosed) {
		return cause // There is no time to ask more. The next write, or the coordinator's clock, aborts it.
	}
	// An open transaction holds up every reader. After a refused batch the sequence is not certain.
	if err := w.finish(ctx, false); err == nil && errors.Is(cause, commit.ErrStale) {
		w.unsure = false
	}
	if errors.Is(cause, errs.ErrTooLarge) {
		before := r.settings()
		_ = r.refresh(ctx) // Without it, the refusal stands.
		if *r.settings() != *before {
			return commit.ErrStale // Under the lowered limit, the group's smaller writes may still fit.
		}
	}
	return cause
}

// setback decides whether a transaction that broke, and wrote nothing, is tried again. If the
// coordinator overruled it before it could have expired, only a claim elsewhere can be the reason.
func (r *Replica) setback(cause error, overruled bool, began time.Time) error {
	w := &r.writer
	if overruled && time.Since(began) < w.lifetime() {
		return r.revoke()
	}
	w.checked.setbacks++
	if w.checked.setbacks > maxSetbacks {
		return fmt.Errorf("%s aborted the write to table %s again and again: %w; check the brokers, or raise Options.Timeout",
			r.cluster, r.link.key, cause)
	}
	return commit.ErrStale
}

// conclude commits the staged batch, and returns nil once the table shows it. A refusal proves
// nothing, as an earlier copy of the request may have succeeded: then the log decides.
func (r *Replica) conclude(ctx context.Context, end int64, began time.Time) error {
	answer := r.writer.finish(ctx, true)
	cause := answer
	if answer == nil || broken(answer) {
		cause = r.awaitEnd(ctx, end)
	}
	switch verdict := r.currentRights().verdict; {
	case cause == nil && (answer == nil || verdict != nil && verdict.committed):
		r.writer.unsure = answer != nil
		return nil
	case cause == nil && verdict != nil:
		return r.setback(answer, outdated(answer) || errors.Is(answer, kerr.InvalidTxnState), began)
	case cause == nil:
		cause = errors.New("the broker's cleaner has removed the evidence")
	}
	return fmt.Errorf("%w: the commit to table %s could not be confirmed (%s); read the keys before writing them again",
		errs.ErrOutcomeUnknown, r.link.key, r.writer.stall.note(cause).Error())
}
