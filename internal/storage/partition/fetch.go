package partition

import (
	"encoding/binary"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Hint says where in its segment a record lay, until a swap moves it. Its own checksum lets one
// record be trusted without reading the rest of its batch.
type Hint struct {
	Batch  uint32 // position in the segment
	Record uint32 // position in the batch's payload, after decompression
	Check  uint32
}

// Hint returns the current record's hint.
func (r *Reader) Hint() Hint {
	return Hint{uint32(r.Position), uint32(r.At), check(r.Raw, r.Time)}
}

// check covers the time too, as it comes from the batch's header.
func check(raw []byte, ms int64) uint32 { return batch.CRC(0, raw) ^ uint32(ms) ^ uint32(ms>>32) }

// Fetch decodes into r the record at offset, and reports whether the log still has it. The hint
// was taken when the log's generation was as given. r may point into mapped memory, so call Fetch,
// and use r, under vfs.Guard.
func (e Extent) Fetch(offset int64, hint Hint, generation int64, cache *Cache, r *batch.Record) (bool, error) {
	seg := e.Segments[e.Find(offset)]
	if seg.Generation <= generation && fetchHinted(seg, offset, hint, cache, r) {
		return true, nil
	}
	// Whatever made the hint fail, the checks of the long way will name it.
	b, position, err := seg.Locate(offset)
	if err != nil || len(b) == 0 {
		return false, err
	}
	var records batch.Records
	for records.Reset(b); records.Next(); {
		if records.Offset >= offset {
			*r = records.Record
			if seg.Generation <= generation && check(records.Raw, r.Time) != hint.Check {
				// An intact record that is not the one indexed may be of a file that was overwritten in use.
				if _, err := seg.Retrace(); err != nil {
					return false, err
				}
			}
			return r.Offset == offset, nil
		}
	}
	if err := records.Err(); err != nil {
		return false, seg.Damage(position, offset, err)
	}
	return false, nil
}

func fetchHinted(seg *segment.Segment, offset int64, hint Hint, cache *Cache, r *batch.Record) bool {
	header, err := seg.Slice(int64(hint.Batch), batch.HeaderSize)
	if err != nil {
		return false
	}
	b := batch.Batch(header)
	var data []byte
	if b.Codec() == batch.None {
		data = plainRecord(seg, int64(hint.Batch)+batch.HeaderSize+int64(hint.Record))
	} else if payload := cache.payload(seg, int64(hint.Batch), b.Size()); int64(hint.Record) < int64(len(payload)) {
		data = payload[hint.Record:]
	}
	n, err := b.Decode(data, r)
	return err == nil && r.Offset == offset && check(data[:n], r.Time) == hint.Check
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

// Position is where in its segment the record starts, unless its batch is compressed.
func (h Hint) Position() uint32 { return h.Batch + batch.HeaderSize + h.Record }

// Prefetch starts loading the first bytes of a record that will soon be fetched, and its batch's
// header. A wrong offset or position only wastes the effort.
func (s *SegmentSet) Prefetch(offset int64, header, position uint32) {
	const line = 64
	memory := s.Segments[s.Find(offset)].Memory()
	prefetch.Bytes(memory, int64(position))
	prefetch.Bytes(memory, int64(position)+line)
	prefetch.Bytes(memory, int64(position)+2*line)
	prefetch.Bytes(memory, int64(header))
}
