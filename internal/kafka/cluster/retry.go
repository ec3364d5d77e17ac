package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

const (
	firstPause = 500 * time.Microsecond
	longPause  = 250 * time.Millisecond
	// busyPause is the most between tries at a coordinator that is finishing a transaction. A
	// claimant that waited longer could lose every gap between those of a busy writer.
	busyPause = 10 * time.Millisecond
)

var (
	// ErrFenced is documented in package kafka.
	ErrFenced = errors.New("fenced")

	errTimeout = errors.New("timed out")
)

// unconfirmed is one broker's word that a topic is gone or replaced. That broker may be behind the
// others, so the request is tried again, and the error stands only if it lasts until the timeout.
type unconfirmed struct{ error }

func (u unconfirmed) Unwrap() error { return u.error }

// retriable reports whether trying again may help. What is not known to last is taken for the network.
func retriable(err error) bool {
	if _, ok := errors.AsType[unconfirmed](err); ok {
		return true
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return code.Retriable || isAny(code, kerr.ConcurrentTransactions, kerr.FencedLeaderEpoch, kerr.BrokerNotAvailable)
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !untrusted && !isAny(err, errs.ErrInvalid, errs.ErrNotFound, errs.ErrReadOnly, errs.ErrCorrupt, errs.ErrNoSpace,
		errs.ErrClosed, errors.ErrUnsupported, batch.ErrOldFormat)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// retry runs attempt until it succeeds, fails for good, or has had its time.
func (c *Cluster) retry(ctx context.Context, attempt func(context.Context) error) error {
	return c.retryFor(ctx, c.stepTimeout, attempt)
}

func (c *Cluster) retryFor(ctx context.Context, timeout time.Duration, attempt func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	cause := errors.New("no broker answered")
	for pause := firstPause; limited.Err() == nil; pause = min(2*pause, longPause) {
		err := attempt(limited)
		switch {
		case err == nil:
			return nil
		case limited.Err() != nil:
			continue
		case !retriable(err):
			return c.explain(err)
		case errors.Is(err, kerr.ConcurrentTransactions):
			pause = min(pause, busyPause)
		}
		cause = err
		sleep(limited, pause)
	}
	if ctx.Err() != nil {
		return c.interrupted(ctx)
	}
	return c.timedOut(cause)
}

func (c *Cluster) timedOut(cause error) error {
	if said, ok := errors.AsType[unconfirmed](cause); ok {
		return said.error
	}
	return fmt.Errorf("%w waiting for %s: %w; check the addresses, the brokers and the TLS and SASL settings", errTimeout, c, cause)
}

// interrupted tells a store that is closing from a caller who gave up.
func (c *Cluster) interrupted(ctx context.Context) error {
	if c.life.Err() != nil || errors.Is(context.Cause(ctx), errs.ErrClosed) {
		return fmt.Errorf("%w: the table was dropped, or the store in %s was closed", errs.ErrClosed, c.dir)
	}
	return ctx.Err()
}

// explain gives a broker's lasting refusal its sentinel and its remedy.
func (c *Cluster) explain(err error) error {
	switch {
	case isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		return fmt.Errorf("%s refused the login: %w; check the user, the password and the SASL mechanism", c, err)
	case isAny(err, kerr.TopicAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed, kerr.ClusterAuthorizationFailed):
		return fmt.Errorf("%s denies this user access: %w; check its ACLs", c, err)
	case isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge):
		return fmt.Errorf("%w: the batch is over the topic's max.message.bytes or segment.bytes: %w; split it, or raise the limit",
			errs.ErrTooLarge, err)
	case isAny(err, kerr.InvalidConfig, kerr.InvalidReplicationFactor, kerr.InvalidPartitions, kerr.InvalidTopicException,
		kerr.InvalidTimestamp, kerr.InvalidRecord, kerr.InvalidRequest):
		return fmt.Errorf("%w: %s refused: %w", errs.ErrInvalid, c, err)
	}
	return err
}

// refusal is the error for a code in a response, with the broker's own words if it has any.
func refusal(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err == nil || message == nil || *message == "" {
		return err
	}
	return brokerError{err, fmt.Sprintf("%.400s (%s)", *message, kerr.TypedErrorForCode(code).Message)}
}

type brokerError struct {
	code  error
	words string
}

func (e brokerError) Error() string { return e.words }
func (e brokerError) Unwrap() error { return e.code }

// sole returns the one element of a response's list, for a request that asked about one thing.
func sole[T any](list []T) (*T, error) {
	if len(list) != 1 {
		return nil, fmt.Errorf("a broker gave %d answers to one question", len(list))
	}
	return &list[0], nil
}

func sleep(ctx context.Context, d time.Duration) {
	_ = vfs.System().Clock.Sleep(ctx, d) // Its callers look at ctx next.
}
