package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
)

const (
	// maxMergedBytes bounds a batch that is made of several writes.
	maxMergedBytes = 1 << 20
	// recordGrowth is the most that a record's length, time and offset widen in another batch.
	recordGrowth = 16
)

var recordReaders = sync.Pool{New: func() any { return new(batch.Records) }}

// Admit implements commit.Sink. It claims only for a write that can succeed, and that writes something.
func (w *writer) Admit(ctx context.Context, write *commit.Write) error {
	if err := w.cluster.writable(); err != nil {
		return err
	}
	write.Weight, write.Admitted = 0, time.Now()
	if write.Batch == nil {
		return nil
	}
	s := w.settings()
	if err := s.BatchLimit().Check(write.Batch.Size()); err != nil {
		return err
	}
	it := recordReaders.Get().(*batch.Records)
	defer recordReaders.Put(it)
	for it.Reset(write.Batch); it.Next(); {
		if err := w.checkRecord(&it.Record, s); err != nil {
			return err
		}
		write.Weight += int64(len(it.Raw)) + recordGrowth
	}
	if err := it.Err(); err != nil {
		return err
	}
	if claimed, _ := w.ownership.status(); !claimed {
		return w.claim(ctx, false)
	}
	return w.checkFence()
}

func (w *writer) checkRecord(record *batch.Record, s *settings.Settings) error {
	switch {
	case record.Erases():
		return fmt.Errorf("%w: Kafka cannot erase the past of key %.200q in table %s; delete it, and set MaxCompactionLag",
			errors.ErrUnsupported, record.Key, w.key)
	case record.Time < 0:
		return fmt.Errorf("%w: key %.200q is dated %s, and Kafka takes no time before 1970; keep that time in the value",
			errors.ErrUnsupported, record.Key, time.UnixMilli(record.Time).UTC().Format(time.RFC3339))
	case batch.Reserved(record.Key) && record.Value != nil && expires(s):
		return fmt.Errorf("%w: table %s has a retention, and Kafka would expire a cursor in it; keep cursors in a table without one",
			errors.ErrUnsupported, w.key)
	}
	return nil
}

// Fit implements commit.Sink. It leaves room for records that compression makes larger.
func (w *writer) Fit(group []*commit.Write) int {
	w.queuedAt = group[0].Admitted
	s := w.settings()
	room := min(s.BatchLimit().Bytes*3/4-2*batch.HeaderSize, maxMergedBytes)
	for i, write := range group {
		room -= write.Weight
		if room < 0 {
			return max(i, 1)
		}
	}
	return len(group)
}

// A merger makes one record batch of a group, since only within one are offsets contiguous.
type merger struct {
	builder batch.Builder
	records batch.Records
	single  batch.Batch
}

// merge leaves the writes' batches as they are. Its result is valid until the next call.
func (m *merger) merge(writes []*commit.Write, codec batch.Codec) (batch.Batch, error) {
	if len(writes) == 1 {
		if cap(m.single) > maxMergedBytes {
			m.single = nil
		}
		m.single = append(m.single[:0], writes[0].Batch...)
		m.single.SetBaseOffset(0)
		return m.single, nil
	}
	m.builder.Reset(0, codec)
	for _, w := range writes {
		for m.records.Reset(w.Batch); m.records.Next(); {
			record := m.records.Record
			record.Offset = int64(m.builder.Len())
			m.builder.Add(&record)
		}
		if err := m.records.Err(); err != nil {
			return nil, err
		}
	}
	return m.builder.Finish()
}
