package table

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// localSink is the commit.Sink that appends to the table's own log.
type localSink struct {
	*writer
	entries []partition.Entry
}

func (s *localSink) Admit(ctx context.Context, _ *commit.Write) error { return s.states.MakeRoom(ctx) }

func (s *localSink) Fit(group []*commit.Write) int { return len(group) }
func (s *localSink) Prepare() error                { return s.log.Err() }

func (s *localSink) Append(accepted, _ []*commit.Write) (int, error) {
	if len(accepted) == 0 {
		return 0, nil
	}
	if err := s.opts.Reserve.BeginWrite(); err != nil {
		return 0, err
	}
	defer s.opts.Reserve.EndWrite()
	entries, sync, expires := s.entries[:0], false, false
	for _, w := range accepted {
		entries, sync, expires = append(entries, partition.Entry{Batch: w.Batch}), sync || w.Sync, expires || w.Expires
	}
	if expires && !s.states.Last().Set.Meta.Expiry.Used {
		if err := s.log.UpdateMeta(func(m *logmeta.Meta) { m.Expiry.Used = true }); err != nil {
			return 0, err
		}
	}
	n, err := s.append(entries, sync)
	for _, w := range accepted[:n] {
		w.Last = w.Batch.LastOffset()
		s.noteNewCursors(w)
		s.warnIfExpired(w.Batch)
	}
	clear(entries)
	s.entries = entries
	return n, err
}

func (s *localSink) noteNewCursors(w *commit.Write) {
	const bytesBesideKey = 256
	for i := range w.Expect {
		if e := &w.Expect[i]; e.ByValue && e.Value == nil {
			s.cursorBytes.Add(int64(len(e.Key)) + bytesBesideKey)
			s.coverReserve()
		}
	}
}

// warnIfExpired tells, once, of a batch that is past the table's retention already. As in Kafka, it is
// written all the same, and goes as soon as its segment has nothing newer.
func (s *localSink) warnIfExpired(b batch.Batch) {
	retention := s.states.Last().Set.Settings.RetentionTime
	if retention > 0 && !s.warnedExpired.Load() && settings.Older(b.MaxTime(), s.now(), max(retention, time.Minute)) {
		s.warnedExpired.Store(true)
		s.opts.Logger.Warn("a record's time is already past the table's retention, so it may expire at the next check",
			"offset", b.BaseOffset(), "time", time.UnixMilli(b.MaxTime()).UTC(), "retention", retention)
	}
}

// append writes batches at the log's end and publishes them, and returns how many it did. With sync
// they are durable first, whatever the flush settings. No group may be committed beside it.
func (w *writer) append(entries []partition.Entry, sync bool) (int, error) {
	if sync {
		if err := w.log.Hold(); err != nil {
			return 0, err
		}
		defer w.log.Unhold()
	}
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
