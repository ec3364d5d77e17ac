package repair

import (
	"encoding/binary"
	"math"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// The fields of a batch's header that its checksum leaves out, after the base offset.
const (
	atLength = 8
	atEpoch  = 12
	atMagic  = 16
	magic    = 2
)

// longestUnframed bounds the search for the end of a batch whose length is damaged.
const longestUnframed = 16 << 20

var be = binary.BigEndian

// A frame is where an intact batch lies, and the offsets that it is taken to have.
type frame struct {
	position, size int64
	base, span     int64
}

func (f frame) after() int64 { return f.position + f.size }
func (f frame) next() int64  { return f.base + f.span }

// stamp rewrites all of b's header that its checksum leaves out.
func (f frame) stamp(b batch.Batch) {
	b.SetBaseOffset(f.base)
	be.PutUint32(b[atLength:], uint32(f.size-atEpoch))
	b[atMagic] = magic
}

// A salvager finds the intact batches in a damaged segment.
//
// A value may itself hold batches, with right checksums and likely offsets, and taking one for the
// log's would invent records. So the inside of a batch is never searched while its header stands,
// and what a search finds counts only if something outside it vouches for it.
type salvager struct {
	*window
	*source
	stop    int64          // the end of what is looked at
	indexed map[int64]bool // positions that a checked index gives
	records batch.Records

	frames []frame
	// claimed is the highest end that a damaged batch's header gives.
	claimed int64
}

func (s *salvager) run() {
	for position := int64(0); position < s.stop && s.err == nil; {
		if f, ok := s.intact(position); ok {
			s.frames, position = append(s.frames, f), f.after()
			continue
		}
		header := s.likely(position)
		if header == nil {
			position = s.search(position + 1)
			continue
		}
		size, next := header.Size(), header.NextOffset()
		if f, ok := s.remeasure(position, header); ok {
			s.frames, position = append(s.frames, f), f.after()
		} else if size < batch.HeaderSize || s.known && position+size > s.sum.Size {
			position = s.search(position + 1)
		} else {
			position, s.claimed = position+size, max(s.claimed, next)
		}
	}
}

// likely returns the header at position if it could be one of this segment's, whatever its length.
func (s *salvager) likely(position int64) batch.Batch {
	b := batch.Batch(s.at(position, batch.HeaderSize))
	if len(b) < batch.HeaderSize || b[atMagic] != magic || b.LeaderEpoch() != 0 && !s.broker ||
		b.BaseOffset() < s.sum.Base || b.BaseOffset() >= s.limit() {
		return nil
	}
	return b
}

// intact returns the batch at position, if its length leads to a right checksum.
func (s *salvager) intact(position int64) (frame, bool) {
	header := batch.Batch(s.at(position, batch.HeaderSize))
	if len(header) < batch.HeaderSize {
		return frame{}, false
	}
	return s.intactAs(position, header.Size())
}

func (s *salvager) intactAs(position, size int64) (frame, bool) {
	if size < batch.HeaderSize || size > min(s.stop-position, math.MaxInt32) {
		return frame{}, false
	}
	// A damaged length must not decide how much memory is taken, so the checksum comes first.
	header := batch.Batch(s.at(position, batch.HeaderSize))
	if len(header) < batch.HeaderSize {
		return frame{}, false
	}
	if want := header.Checksum(); s.crc(0, position+batch.FrameSize, position+size) != want {
		return frame{}, false
	}
	b := batch.Batch(s.at(position, size))
	if int64(len(b)) < size {
		return frame{}, false
	}
	// Within a segment, the low half of an offset decides the high half.
	base := s.sum.Base + int64(uint32(b.BaseOffset()-s.sum.Base))
	f := frame{position, size, base, b.NextOffset() - b.BaseOffset()}
	// Records are decoded against a base of 0, since a damaged one could overflow.
	stated := b.BaseOffset()
	be.PutUint64(b, 0)
	err := checkRecords(&s.records, b)
	be.PutUint64(b, uint64(stated))
	return f, f.span > 0 && err == nil
}

// remeasure finds a batch of which only the length is damaged, by trying its checksum at each place
// where another could begin.
func (s *salvager) remeasure(position int64, header batch.Batch) (frame, bool) {
	want, size, next := header.Checksum(), header.Size(), header.NextOffset()
	if after := s.likely(position + size); !s.gaps && after != nil && after.BaseOffset() == next {
		return frame{}, false
	}
	stop := min(s.stop, position+longestUnframed)
	crc, summed := uint32(0), position+batch.FrameSize
	for end := position + batch.HeaderSize; end <= stop && s.err == nil; end++ {
		end = s.find(magic, end+atMagic, stop+atMagic) - atMagic
		if end != s.stop && s.likely(end) == nil {
			continue
		}
		crc, summed = s.crc(crc, summed, end), end
		if crc == want {
			return s.intactAs(position, end-position)
		}
	}
	return frame{}, false
}

// search returns the next position at which the log's own batches go on, or else stop.
func (s *salvager) search(position int64) int64 {
	for ; position < s.stop && s.err == nil; position++ {
		position = s.find(magic, position+atMagic, s.stop+atMagic) - atMagic
		if s.likely(position) == nil {
			continue
		}
		end, vouched := s.follow(position)
		if vouched {
			return position
		}
		position = max(position, end-1)
	}
	return s.stop
}

// follow walks a run of intact batches, and reports whether it is the log's own: the index names
// one of them, or it leads right up to the segment's end or to a damaged batch that is next in
// order. A run inside a value ends before the rest of its record, and so does neither.
func (s *salvager) follow(position int64) (end int64, vouched bool) {
	last, ok := s.intact(position)
	if !ok {
		return position, false
	}
	for !s.indexed[last.position] {
		end = last.after()
		if end == s.stop {
			return end, s.gaps || !s.known || s.stop < s.sum.Size || last.next() == s.sum.End
		}
		f, ok := s.intact(end)
		if !ok {
			return end, s.continues(last)
		}
		if f.base < last.next() || f.base > last.next() && !s.gaps {
			beyond, ok := s.intact(f.after()) // It may be only f's base offset that is damaged.
			return end, ok && beyond.base == last.next()+f.span
		}
		last = f
	}
	return last.after(), true
}

// continues reports whether what is left of the header after f has the offset that is due.
func (s *salvager) continues(f frame) bool {
	if b := s.likely(f.after()); b != nil && s.gaps {
		return b.BaseOffset() >= f.next()
	}
	base := s.at(f.after(), atLength)
	return len(base) == atLength && int64(be.Uint64(base)) == f.next()
}

func indexedPositions(index []byte) map[int64]bool {
	positions := map[int64]bool{}
	for ; len(index) >= segment.OffsetEntrySize; index = index[segment.OffsetEntrySize:] {
		positions[int64(be.Uint32(index[4:]))] = true
	}
	return positions
}

func checkRecords(records *batch.Records, b batch.Batch) error {
	for records.Reset(b); records.Next(); {
	}
	return records.Err()
}
