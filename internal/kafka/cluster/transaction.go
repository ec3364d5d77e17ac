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

// maxRetries is how many transactions of one group may break before the group fails.
const maxRetries = 5

// transactLocked takes the accepted writes of a group through the steps that writer lists.
func (w *writer) transactLocked(ctx context.Context, accepted, group []*commit.Write) error {
	if err := w.checkFence(); err != nil {
		return err
	}
	if w.inDoubt {
		return commit.ErrStale // A Claim has failed since Prepare.
	}
	b, err := w.merger.merge(accepted, w.settings().Codec())
	if err != nil {
		return err
	}
	b.Rebrand(w.producer.stamp, true)
	w.ownership.noteSent(w.producer.stamp)

	w.inDoubt = true
	began := time.Now()
	base, err := w.stageLocked(ctx, b, accepted, group)
	if err != nil {
		return w.abortLocked(ctx, err, began)
	}
	if err := w.commitLocked(ctx, base+int64(b.Count()), began); err != nil {
		return err
	}
	for _, write := range accepted {
		base += int64(write.Batch.Count())
		write.Last = base - 1
	}
	return nil
}

// stageLocked puts a batch into the log, in an open transaction, and checks what came before it.
func (w *writer) stageLocked(ctx context.Context, b batch.Batch, accepted, group []*commit.Write) (base int64, err error) {
	if err := w.producer.begin(ctx); err != nil {
		return 0, err
	}
	base, err = w.producer.produce(ctx, b)
	if err != nil {
		return 0, err
	}
	if base < w.checked.end {
		// The log was cut, or the topic was made anew and the request went by name. The replica's end
		// then says nothing about this batch.
		return 0, errDiverged
	}
	// This returns at once unless someone else has written since the replica's end.
	if err := w.progress.awaitEnd(ctx, base); err != nil {
		return 0, err
	}
	if err := w.checkFence(); err != nil {
		return 0, err
	}
	if w.checked.caughtUp {
		group = accepted // Or a key that others keep changing could put off a conflict for ever.
	}
	w.checked.caughtUp = true
	return base, w.checkUntouched(group)
}

// abortLocked deals with a transaction for which no commit was sent, and which therefore wrote nothing.
func (w *writer) abortLocked(ctx context.Context, cause error, began time.Time) error {
	if needsNewEpoch(cause) {
		return w.retryOrFailLocked(cause, staleEpoch(cause), began)
	}
	if isAny(cause, errTimeout, errs.ErrClosed) {
		return cause // There is no time to ask more. The next write, or the coordinator's clock, aborts it.
	}
	// An open transaction holds up every reader. After a refused batch the sequence is not certain.
	err := w.producer.abort(ctx)
	if err == nil && errors.Is(cause, commit.ErrStale) {
		w.inDoubt = false
	}
	if errors.Is(cause, errDiverged) {
		return fmt.Errorf("nothing was written to table %s, as %w; write again once Stats.Err is nil", w.key, cause)
	}
	if errors.Is(cause, errs.ErrTooLarge) {
		before := w.settings()
		_ = w.config.refresh(ctx) // Without it, the refusal stands.
		if *w.settings() != *before {
			return commit.ErrStale // Under the lowered limit, the group's smaller writes may still fit.
		}
	}
	return cause
}

// retryOrFailLocked decides whether a transaction that broke, and wrote nothing, is tried again. If the
// coordinator overruled it before it could have expired, only a claim elsewhere can be the reason.
func (w *writer) retryOrFailLocked(cause error, overruled bool, began time.Time) error {
	if overruled && time.Since(began) < w.producer.transactionTimeout() {
		return w.loseClaim()
	}
	w.checked.retries++
	if w.checked.retries > maxRetries {
		return fmt.Errorf("%s aborted the write to table %s again and again: %w; check the brokers, or raise Options.Timeout",
			w.cluster, w.key, cause)
	}
	return commit.ErrStale
}

// commitLocked commits the staged batch, and returns nil once the table shows it. A refusal proves
// nothing, as an earlier copy of the request may have succeeded: then the log decides.
func (w *writer) commitLocked(ctx context.Context, end int64, began time.Time) error {
	answer := w.producer.commit(ctx)
	cause := answer
	if answer == nil || needsNewEpoch(answer) {
		cause = w.progress.awaitEnd(ctx, end)
	}
	switch logged := w.ownership.outcomeOfSent(); {
	case cause == nil && (answer == nil || logged == committed):
		w.inDoubt = answer != nil
		return nil
	case cause == nil && logged == aborted:
		return w.retryOrFailLocked(answer, staleEpoch(answer) || errors.Is(answer, kerr.InvalidTxnState), began)
	case cause == nil:
		cause = errors.New("the broker's cleaner has removed the evidence")
	}
	w.timeout.note(cause)
	return fmt.Errorf("%w: the commit to table %s could not be confirmed (%s); read the keys before writing them again",
		errs.ErrOutcomeUnknown, w.key, cause.Error())
}
