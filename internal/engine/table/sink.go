package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// localSink is the commit.Sink that appends to the table's own log.
type localSink struct {
	*writer
	entries []partition.Entry
}

func (s *localSink) Admit(context.Context, *commit.Write) error { return nil }
func (s *localSink) Fit(group []*commit.Write) int              { return len(group) }
func (s *localSink) Prepare() error                             { return s.log.Err() }

func (s *localSink) Append(accepted, _ []*commit.Write) (int, error) {
	if len(accepted) == 0 {
		return 0, nil
	}
	if err := s.opts.Reserve.BeginWrite(); err != nil {
		return 0, err
	}
	defer s.opts.Reserve.EndWrite()
	entries, sync := s.entries[:0], false
	for _, w := range accepted {
		entries, sync = append(entries, partition.Entry{Batch: w.Batch}), sync || w.Sync
	}
	n, err := s.append(entries, sync)
	for _, w := range accepted[:n] {
		w.Last = w.Batch.LastOffset()
	}
	clear(entries)
	s.entries = entries
	return n, err
}

// append writes batches at the log's end and publishes them, and returns how many it did. With sync
// they are durable first, whatever the flush settings. No group may be committed beside it.
func (w *writer) append(entries []partition.Entry, sync bool) (int, error) {
	n, err := w.log.Append(entries)
	if n == 0 {
		return 0, err
	}
	if sync {
		if err := w.log.Sync(); err != nil { // The log has stopped, so nothing follows these.
			return 0, fmt.Errorf("%w: %s", errs.ErrOutcomeUnknown, err.Error())
		}
	}
	return n, errors.Join(err, w.publish(entries[:n]))
}
