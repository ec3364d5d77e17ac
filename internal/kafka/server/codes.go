package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
)

// A refusal is an error whose Kafka code has been chosen.
type refusal struct {
	code   *kerr.Error
	reason string
}

func (r *refusal) Error() string { return r.reason }

func refuse(code *kerr.Error, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

// clientFaults are the engine's errors that say nothing about the store's health.
var clientFaults = []struct {
	err  error
	code *kerr.Error
}{
	{commit.ErrOutOfOrder, kerr.OutOfOrderSequenceNumber},
	{commit.ErrOldEpoch, kerr.InvalidProducerEpoch},
	{errs.ErrNotFound, kerr.UnknownTopicOrPartition},
	{errs.ErrClosed, kerr.UnknownTopicOrPartition},
	{errs.ErrTooLarge, kerr.MessageTooLarge},
	{errs.ErrInvalid, kerr.InvalidRequest},
	{context.Canceled, kerr.RequestTimedOut},
}

// code returns Kafka's error code for err, and logs the failures that are the store's.
func (s *Server) code(err error) int16 {
	if err == nil {
		return 0
	}
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.code.Code
	}
	for _, fault := range clientFaults {
		if errors.Is(err, fault.err) {
			return fault.code.Code
		}
	}
	s.warn("the store failed a request", "error", err)
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		return kerr.CorruptMessage.Code
	case errors.Is(err, errors.ErrUnsupported), errors.Is(err, errPanic):
		return kerr.UnknownServerError.Code
	}
	return kerr.KafkaStorageError.Code
}

// explain returns err's code and its message.
func (s *Server) explain(err error) (int16, *string) {
	const maxMessage = 1000
	if err == nil {
		return 0, nil
	}
	message := err.Error()
	return s.code(err), new(strings.ToValidUTF8(message[:min(len(message), maxMessage)], "?"))
}
