package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
)

// limits foresee which records a table would refuse, or lose at once, so that a command can say so
// before it writes or creates anything.
type limits struct {
	batchBytes int64
	setting    string // the one that sets batchBytes
	retention  time.Duration
	onCluster  bool
	now        time.Time
	codec      batch.Codec
	builder    batch.Builder
}

func newLimits(cfg store.Config) *limits {
	s := settings.Settings(cfg).WithDefaults()
	limit := s.BatchLimit()
	return &limits{batchBytes: limit.Bytes, setting: limit.Name, retention: s.RetentionTime, now: time.Now(), codec: s.Codec()}
}

func checkKey(key string) error { return causeOf(batch.CheckKey(key)) }

// causeOf leaves of a refusal what fits a line about one row.
func causeOf(err error) error {
	if refusal, ok := errors.AsType[*batch.Refusal](err); ok {
		return errors.New(refusal.Cause)
	}
	return err
}

func (l *limits) check(r store.Record) error {
	if r.NoKey {
		return errors.New("the key is null, and only Kafka's clients can write that")
	}
	if err := checkKey(r.Key); err != nil {
		return err
	}
	for _, h := range r.Headers {
		if err := batch.CheckHeaderKey(h.Key); err != nil {
			return causeOf(err)
		}
	}
	if !l.fits(r) {
		return fmt.Errorf("the record is larger than the table's %s (%s)", l.setting, byteSize(l.batchBytes))
	}
	return l.checkTime(r.Time)
}

func (l *limits) checkTime(t time.Time) error {
	if t.IsZero() {
		return nil
	}
	switch err := batch.CheckTime(batch.Millis(t), l.now.UnixMilli()); {
	case err != nil:
		return causeOf(err)
	case l.onCluster && t.UnixMilli() < 0:
		return fmt.Errorf("the time %s is before 1970, which Kafka does not take", t.UTC().Format(recordline.TimeLayout))
	case l.retention > 0 && settings.Older(t.UnixMilli(), l.now.UnixMilli(), l.retention):
		return fmt.Errorf("the time %s is already past the table's retention.ms (%s)",
			t.UTC().Format(recordline.TimeLayout), age(l.retention))
	}
	return nil
}

var deadlineBytes = len(batch.Headers(nil).WithDeadline(0))

// recordBytes is at least what r adds to a batch before compression.
func recordBytes(r store.Record) int64 {
	const perRecord, perHeader = 40, 10 // lengths and deltas at their widest
	size := perRecord + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += perHeader + len(h.Key) + len(h.Value)
	}
	if !r.Expires.IsZero() {
		size += deadlineBytes
	}
	return int64(size)
}

// room is how many recordBytes surely fit one batch, even if compression makes them grow.
func (l *limits) room() int64 {
	const framing = 64
	return (l.batchBytes - batch.HeaderSize - framing) * 5 / 6
}

// fits reports whether r can be written alone. Near the limit, only encoding it can tell.
func (l *limits) fits(r store.Record) bool {
	if recordBytes(r) <= l.room() {
		return true
	}
	encoded := batch.Record{Key: []byte(r.Key), Value: r.Value}
	for _, h := range r.Headers {
		encoded.Headers = encoded.Headers.Add(h.Key, h.Value)
	}
	if !r.Expires.IsZero() && !r.Deleted {
		encoded.Headers = encoded.Headers.WithDeadline(0)
	}
	l.builder.Reset(0, l.codec)
	l.builder.Add(&encoded)
	plain := l.builder.Size()
	b, err := l.builder.Finish()
	return err == nil && int64(max(plain, len(b))) <= l.batchBytes
}
