package partition

import (
	"encoding/binary"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Hint returns where the current record lies.
func (r *Reader) Hint() locator.Hint {
	return locator.Hint{Batch: uint32(r.Position), Record: uint32(r.At), Check: locator.Check(r.Raw, r.Time)}
}

// NoHint is the generation of a hint that fits no segment.
const NoHint = -1

// Fetch decodes into r the record at offset, and reports whether the log still has it. The hint
// was taken when the log's generation was as given. r may point into mapped memory, so call Fetch,
// and use r, under vfs.Guard.
func (e Extent) Fetch(offset int64, hint locator.Hint, generation int64, cache *Cache, r *batch.Record) (bool, error) {
	var s Spot
	e.Aim(&s, offset, hint, generation)
	return e.FetchSpot(&s, cache, nil, r)
}

// FetchSpot is Fetch for a spot of this extent. A record that fits scratch is copied there for its checksum, which
// otherwise mispredicts the alignment of each. That makes a scan 7% faster.
func (e Extent) FetchSpot(s *Spot, cache *Cache, scratch []byte, r *batch.Record) (bool, error) {
	seg, offset, hint, hinted := s.seg, s.offset, s.hint, s.hinted
	if hinted && fetchHinted(seg, offset, hint, cache, scratch, r) {
		return true, nil
	}
	if l := e.locatorOf(seg, offset); l != nil {
		_ = vfs.Guard(func() error { hint, hinted = l.Find(offset); return nil }) // MayHave meets a fault again.
		if hinted && fetchHinted(seg, offset, hint, cache, scratch, r) {
			return true, nil
		}
		if !e.MayHave(offset, NoHint) {
			return false, nil
		}
	}
	check, found, err := fetchFromBatch(seg, offset, r)
	if err == nil && hinted && check != hint.Check {
		// An intact record that is not the one indexed may be of a file that was overwritten in use.
		_, err = seg.Retrace()
	}
	return found && err == nil, err
}

// fetchFromBatch is the long way, whose checks name whatever has made a hint fail. It returns the record's checksum.
func fetchFromBatch(seg *segment.Segment, offset int64, r *batch.Record) (check uint32, found bool, _ error) {
	b, position, err := seg.Locate(offset)
	if err != nil || len(b) == 0 {
		return 0, false, err
	}
	var records batch.Records
	for records.Reset(b); records.Next(); {
		if records.Offset >= offset {
			*r = records.Record
			return locator.Check(records.Raw, r.Time), r.Offset == offset, nil
		}
	}
	if err := records.Err(); err != nil {
		return 0, false, seg.Damage(position, offset, err)
	}
	return 0, false, nil
}

func fetchHinted(seg *segment.Segment, offset int64, hint locator.Hint, cache *Cache, scratch []byte, r *batch.Record) bool {
	header, err := seg.Slice(int64(hint.Batch), batch.HeaderSize)
	if err != nil {
		return false
	}
	b := batch.Batch(header)
	var data []byte
	if b.Codec() == batch.None {
		data = plainRecord(seg, int64(hint.Batch)+batch.HeaderSize+int64(hint.Record))
	} else {
		data = cache.record(seg, b, hint)
	}
	n, err := b.Decode(data, r)
	if n <= len(scratch) {
		copy(scratch, data[:n])
		data = scratch
	}
	return err == nil && r.Offset == offset && locator.Check(data[:n], r.Time) == hint.Check
}

// plainRecord returns bytes that start with the record at position, or nil.
func plainRecord(seg *segment.Segment, position int64) []byte {
	if memory := seg.Memory(); seg.Mapped() && position < int64(len(memory)) {
		return memory[position:]
	}
	const guess = 512
	data, err := seg.Slice(position, max(min(guess, seg.Size()-position), 0))
	if err != nil {
		return nil
	}
	if length, n := binary.Varint(data); n > 0 && length > int64(len(data)-n) && length < seg.Size() {
		data, _ = seg.Slice(position, int64(n)+length) // The caller's checksum catches a failure.
	}
	return data
}
