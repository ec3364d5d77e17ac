package segment

import (
	"encoding/binary"
	"errors"
	"math"
)

// Summary is what must be known of a segment without reading it. Kept in the table's metadata, it
// is also what shows that a file was cut, replaced or altered where no batch's CRC reaches.
type Summary struct {
	Base       int64
	Generation int64 // which swap made it; 0 if it was appended to
	End        int64 // the offset after its last batch; Base if it has none
	Size       int64
	Records    int64
	Gaps       int64 // batches that do not start where the one before ended
	Headers    int64 // CRC-32C of all batch headers: the only check on base offsets across a gap

	FirstTime     int64 // the first batch's largest time
	MaxTime       int64
	MaxTimeOffset int64 // the last offset of the first batch that reached MaxTime
	Born          int64 // the clock at the first append, since records may carry any time
	Horizon       int64 // the earliest delete horizon; 0 if there is none

	Interval    int64 // index.interval.bytes, fixed at the first append so that a rebuild is exact
	Unindexed   int64 // bytes since the last index entry
	Offsets     int64 // entries in the offset index
	OffsetsCRC  int64
	Times       int64 // entries in the time index, without the closing one
	TimesCRC    int64
	IndexedTime int64 // of the last time entry
}

func (s *Summary) fields() [19]*int64 {
	return [...]*int64{
		&s.Base, &s.Generation, &s.End, &s.Size, &s.Records, &s.Gaps, &s.Headers,
		&s.FirstTime, &s.MaxTime, &s.MaxTimeOffset, &s.Born, &s.Horizon,
		&s.Interval, &s.Unindexed, &s.Offsets, &s.OffsetsCRC, &s.Times, &s.TimesCRC, &s.IndexedTime,
	}
}

// MarshalBinary encodes the fields in order, as zigzag varints.
func (s Summary) MarshalBinary() ([]byte, error) {
	data := make([]byte, 0, 96)
	for _, field := range s.fields() {
		data = binary.AppendVarint(data, *field)
	}
	return data, nil
}

// UnmarshalBinary is the inverse of MarshalBinary. It refuses figures that no segment can have.
func (s *Summary) UnmarshalBinary(data []byte) error {
	for _, field := range s.fields() {
		value, n := binary.Varint(data)
		if n <= 0 {
			return errors.New("a segment's summary is cut short")
		}
		*field, data = value, data[n:]
	}
	for _, n := range []int64{s.Size, s.Offsets, s.Times} {
		if n < 0 || n > math.MaxInt32 {
			return errors.New("a segment's size is out of range")
		}
	}
	if s.Base < 0 || s.End < s.Base || s.Generation < 0 {
		return errors.New("a segment's offsets are out of range")
	}
	return nil
}

// IndexFull reports whether either index has no room within limit bytes. The time index keeps one
// slot for its closing entry.
func (s *Summary) IndexFull(limit int64) bool {
	return s.Offsets >= limit/OffsetEntrySize || s.Times >= limit/TimeEntrySize-1
}
