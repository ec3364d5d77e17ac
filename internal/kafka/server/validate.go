package server

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
)

const (
	// noTime is how a client says that a record has none.
	noTime = -1
	// zstdProduceVersion is the first that may carry zstd.
	zstdProduceVersion = 7
)

// validate calls commit with a client's records as a batch that the engine can trust, or returns why
// they are refused.
func (s *Server) validate(data []byte, version int16, table *settings.Settings, now time.Time, commit func(batch.Batch) error) error {
	b, err := checkFrame(data, table)
	if err != nil {
		return err
	}
	if err := checkHeader(b, version); err != nil {
		return err
	}
	rules := recordRules{table, now.UnixMilli()}
	if b.Codec() != batch.None {
		return s.inflater.with(b, func(payload []byte) error { return rules.checkAll(b, payload) }, func() error { return commit(b) })
	}
	if err := rules.checkAll(b, b[batch.HeaderSize:]); err != nil {
		return err
	}
	return commit(b)
}

func checkFrame(data []byte, table *settings.Settings) (batch.Batch, error) {
	b, err := batch.Parse(data)
	size := int64(len(b))
	switch {
	case errors.Is(err, batch.ErrOldFormat):
		return nil, refuse(kerr.UnsupportedForMessageFormat, "%v; upgrade the client", err)
	case errors.Is(err, batch.ErrMalformed), len(data) == 0:
		return nil, refuse(kerr.InvalidRecord, "%v", err)
	case err != nil:
		return nil, refuse(kerr.CorruptMessage, "%v", err)
	case len(b) != len(data):
		return nil, refuse(kerr.InvalidRecord, "a partition's records must be exactly one batch")
	}
	if err := table.BatchLimit().Check(size); err != nil {
		// A broker has a code for each of the two settings, and looks at this one first.
		if size > table.MaxBatchBytes {
			return nil, refuse(kerr.MessageTooLarge, "%v", err)
		}
		return nil, refuse(kerr.RecordListTooLarge, "%v", err)
	}
	return b, nil
}

func checkHeader(b batch.Batch, version int16) error {
	_, stamped := b.DeleteHorizon()
	switch producer := b.Producer(); {
	case b.BaseOffset() != 0:
		return refuse(kerr.InvalidRecord, "the batch's base offset is %d, not 0", b.BaseOffset())
	case int64(b.Count()) != b.NextOffset():
		return refuse(kerr.InvalidRecord, "the batch counts %d records, and spans %d offsets", b.Count(), b.NextOffset())
	case b.Control(), stamped:
		return refuse(kerr.InvalidRecord, "a client may not write a control batch or set a delete horizon")
	case b.Transactional():
		return refuse(kerr.InvalidRecord, noTransactions)
	case b.LogAppendTime():
		return refuse(kerr.InvalidTimestamp, "a client may not set the timestamp type to LogAppendTime")
	case b.Codec() > batch.Zstd, b.Codec() == batch.Zstd && version < zstdProduceVersion:
		return refuse(kerr.UnsupportedCompressionType, "a Produce request of version %d cannot carry %s", version, b.Codec())
	case producer.ID >= 0 && (producer.Sequence < 0 || producer.Epoch < 0):
		return refuse(kerr.InvalidRecord, "producer %d sent epoch %d and sequence %d", producer.ID, producer.Epoch, producer.Sequence)
	}
	return nil
}

type recordRules struct {
	table *settings.Settings
	now   int64 // in milliseconds
}

// checkAll also corrects the header's largest time, as a broker does: some clients leave it unset,
// and retention and the time index go by it.
func (rules recordRules) checkAll(b batch.Batch, payload []byte) error {
	var r batch.Record
	maxTime := int64(math.MinInt64)
	for i := range int64(b.Count()) {
		n, err := b.Decode(payload, &r)
		if err != nil {
			return refuse(kerr.InvalidRecord, "record %d of %d: %v", i, b.Count(), err)
		}
		if r.Offset != i {
			return refuse(kerr.InvalidRecord, "record %d has the offset delta %d", i, r.Offset)
		}
		if err := rules.check(&r); err != nil {
			return err
		}
		payload, maxTime = payload[n:], max(maxTime, r.Time)
	}
	if len(payload) > 0 {
		return refuse(kerr.InvalidRecord, "the batch has %d bytes after the %d records that it counts", len(payload), b.Count())
	}
	if b.MaxTime() != maxTime {
		b.SetMaxTime(maxTime)
	}
	return nil
}

func (rules recordRules) check(r *batch.Record) error {
	if r.Key == nil && !rules.table.KeepHistory {
		return refuse(kerr.InvalidRecord, "record %d has no key, and the table is compacted; give it one", r.Offset)
	}
	if err := cmp.Or(batch.CheckClientKey(r.Key), checkHeaders(r.Headers)); err != nil {
		return refuse(kerr.InvalidRecord, "record %d: %v", r.Offset, err)
	}
	if err := batch.CheckTime(r.Time, rules.now); err != nil {
		return refuse(kerr.InvalidTimestamp, "record %d: %v", r.Offset, err)
	}
	if r.Time == noTime && rules.table.RetentionTime > 0 {
		return refuse(kerr.InvalidTimestamp, "record %d has no time, so retention.ms would expire it at once; give it one", r.Offset)
	}
	return nil
}

func checkHeaders(headers batch.Headers) error {
	if len(headers) == 0 {
		return nil
	}
	for key := range headers.All() {
		if err := batch.CheckHeaderKey(key); err != nil {
			return err
		}
	}
	return nil
}
