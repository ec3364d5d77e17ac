// Package log is one partition's log in Kafka's file format, for programs that want offsets and
// bytes and no state. It rolls, retains and recovers exactly as a table of package store does, and
// starts no goroutine: upkeep happens when the caller asks. Package compactor compacts it.
//
// Everything is safe for concurrent use. Bytes passed in are not kept, and bytes handed out belong
// to the caller.
package log

import (
	"bytes"
	"fmt"
	"iter"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/standalone"
)

// These are the errors of the same names in package store. Test for them with errors.Is.
var (
	ErrGap            = errs.ErrGap
	ErrInvalid        = errs.ErrInvalid
	ErrTooLarge       = errs.ErrTooLarge
	ErrLocked         = errs.ErrLocked
	ErrReadOnly       = errs.ErrReadOnly
	ErrClosed         = errs.ErrClosed
	ErrCorrupt        = errs.ErrCorrupt
	ErrNoSpace        = errs.ErrNoSpace
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown
)

// Record is a Kafka record. A nil Key or Value is Kafka's null: a record with a key and a nil Value
// is a tombstone.
type Record struct {
	Offset  int64
	Time    time.Time // in milliseconds
	Key     []byte
	Value   []byte
	Headers []Header
}

// Header is a name and a value beside a record's own.
type Header struct {
	Key   string
	Value []byte
}

// Log is a directory of segments, which one process at a time may have open.
type Log standalone.Log

// Open opens the log in dir, or creates it if dir is empty or missing. The settings have Kafka's
// names, such as "segment.bytes"; they are stored, and those not given stay as they were. By
// default every append is synced and nothing expires.
func Open(dir string, settings map[string]string) (*Log, error) {
	l, err := standalone.Open(dir, settings)
	return (*Log)(l), err
}

func (l *Log) partition() *partition.Log { return (*standalone.Log)(l).Partition() }

// Append writes one or more records as a batch, whole or not at all, and returns the last one's
// offset. Their own offsets are ignored. A zero Time is now, and one more than an hour ahead is
// ErrInvalid. After an error nothing was written, unless it is ErrOutcomeUnknown.
func (l *Log) Append(records ...Record) (int64, error) {
	v, err := l.partition().Pin()
	if err != nil {
		return -1, err
	}
	v.Release()
	b, err := encode(records, v.Settings.Codec())
	if err == nil {
		err = v.Settings.BatchLimit().Check(b.Size())
	}
	if err == nil {
		_, err = l.partition().Append([]partition.Entry{{Batch: b}})
	}
	if err != nil {
		return -1, err
	}
	return b.LastOffset(), nil
}

func encode(records []Record, codec batch.Codec) (batch.Batch, error) {
	if len(records) == 0 {
		return nil, fmt.Errorf("%w: there is no record to append", ErrInvalid)
	}
	var builder batch.Builder
	builder.Reset(0, codec)
	now := time.Now()
	for i, r := range records {
		if r.Time.IsZero() {
			r.Time = now
		}
		raw := batch.Record{Offset: int64(i), Time: batch.Millis(r.Time), Key: r.Key, Value: r.Value}
		if err := batch.CheckTime(raw.Time, now.UnixMilli()); err != nil {
			return nil, fmt.Errorf("record %d: %w", i, err)
		}
		for _, h := range r.Headers {
			if err := batch.CheckHeaderKey(h.Key); err != nil {
				return nil, fmt.Errorf("record %d: %w", i, err)
			}
			raw.Headers = raw.Headers.Add(h.Key, h.Value)
		}
		builder.Add(&raw)
	}
	return builder.Finish()
}

// Read gives the records from an offset up to what is the log's end when the loop begins. An
// offset outside Offsets is ErrGap. It yields at most one error, last.
func (l *Log) Read(from int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		v, err := l.partition().Pin()
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer v.Release()
		if from < v.Start() || from > v.End {
			err = fmt.Errorf("%w: %s runs from offset %d up to %d, and %d is outside that", ErrGap, v.Dir, v.Start(), v.End, from)
		} else {
			err = v.Each(from, func(r *partition.Reader) bool { return yield(decode(&r.Record), nil) })
		}
		if err != nil {
			yield(Record{}, err)
		}
	}
}

func decode(raw *batch.Record) Record {
	r := Record{Offset: raw.Offset, Time: time.UnixMilli(raw.Time).UTC(), Key: bytes.Clone(raw.Key), Value: bytes.Clone(raw.Value)}
	for key, value := range raw.Headers.All() {
		r.Headers = append(r.Headers, Header{string(key), bytes.Clone(value)})
	}
	return r
}

// Offsets returns the first offset that the log still has, and the next that it will give.
func (l *Log) Offsets() (start, end int64, err error) {
	v, err := l.partition().Pin()
	if err != nil {
		return 0, 0, err
	}
	defer v.Release()
	return v.Start(), v.End, nil
}

// Sync makes every append so far survive a power cut, where flush.messages or flush.ms defer that.
func (l *Log) Sync() error { return l.partition().Sync() }

// Roll closes the active segment, unless it is empty, so that it can be compacted or expire.
func (l *Log) Roll() error { return l.partition().Roll() }

// Maintain syncs if flush.ms has passed, and deletes the segments that retention has expired. Call
// it now and then, and at least as often as flush.ms.
func (l *Log) Maintain() error {
	return (*standalone.Log)(l).Upkeep(func(log *partition.Log, _ partition.Extent) error {
		if _, err := log.Flush(); err != nil {
			return err
		}
		return log.Expire()
	})
}

// TrimBefore expires every record below offset. One beyond the end is ErrInvalid.
func (l *Log) TrimBefore(offset int64) error {
	return (*standalone.Log)(l).Upkeep(func(log *partition.Log, _ partition.Extent) error { return log.Trim(offset) })
}

// Close waits for upkeep that is under way, syncs, and unlocks the directory. A second call is a no-op.
func (l *Log) Close() error { return (*standalone.Log)(l).Close() }
