package segment

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// Sizes of the entries of the two indexes.
const (
	OffsetEntrySize = 8  // last offset of a batch - base, and its position
	TimeEntrySize   = 12 // largest time so far, and the last offset - base of its batch
)

var be = binary.BigEndian

// Tracker derives a segment's summary and indexes from its batches, by Kafka's rules. It only
// appends, so a copy keeps describing the segment as it was, while one holder goes on adding.
type Tracker struct {
	Summary
	OffsetIndex []byte
	TimeIndex   []byte // without the closing entry
}

// NewTracker returns the tracker of an empty segment.
func NewTracker(base, generation, interval int64) Tracker {
	return Tracker{Summary: Summary{
		Base: base, Generation: generation, End: base, Interval: interval, MaxTime: math.MinInt64, IndexedTime: -1,
	}}
}

// Add notes the next batch, of which it reads only the header.
func (t *Tracker) Add(b batch.Batch) {
	if t.Size == 0 {
		t.FirstTime = b.MaxTime()
	}
	if b.MaxTime() > t.MaxTime {
		t.MaxTime, t.MaxTimeOffset = b.MaxTime(), b.LastOffset()
	}
	if horizon, ok := b.DeleteHorizon(); ok && (t.Horizon == 0 || horizon < t.Horizon) {
		t.Horizon = horizon
	}
	if b.BaseOffset() != t.End {
		t.Gaps++
	}
	if t.Unindexed > t.Interval {
		t.index(b)
	}
	t.Headers = extend(t.Headers, b[:batch.HeaderSize])
	t.End = b.NextOffset()
	t.Records += int64(b.Count())
	t.Size += b.Size()
	t.Unindexed += b.Size()
}

func (t *Tracker) index(b batch.Batch) {
	at := len(t.OffsetIndex)
	t.OffsetIndex = be.AppendUint32(be.AppendUint32(t.OffsetIndex, uint32(b.LastOffset()-t.Base)), uint32(t.Size))
	t.Offsets, t.OffsetsCRC, t.Unindexed = t.Offsets+1, extend(t.OffsetsCRC, t.OffsetIndex[at:]), 0
	if entry := t.ClosingEntry(); entry != nil {
		t.TimeIndex = append(t.TimeIndex, entry...)
		t.Times, t.TimesCRC, t.IndexedTime = t.Times+1, extend(t.TimesCRC, entry), t.MaxTime
	}
}

// ClosingEntry is the entry that ends the time index's file, or nil if it needs none.
func (s *Summary) ClosingEntry() []byte {
	if s.MaxTime <= s.IndexedTime {
		return nil
	}
	return be.AppendUint32(be.AppendUint64(nil, uint64(s.MaxTime)), uint32(s.MaxTimeOffset-s.Base))
}

// CheckOrder returns an error unless b may follow a batch that ended at end.
func CheckOrder(b batch.Batch, end int64, gaps bool) error {
	if b.BaseOffset() < end || b.BaseOffset() > end && !gaps {
		return fmt.Errorf("%w: it starts at offset %d, where %d is due", batch.ErrMalformed, b.BaseOffset(), end)
	}
	return nil
}

func extend(crc int64, data []byte) int64 { return int64(batch.CRC(uint32(crc), data)) }
