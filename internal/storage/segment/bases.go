package segment

import (
	"math/bits"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// No batch's CRC covers its base offset, and across a gap nothing else implies it. The summary's
// checksum vouches for a segment's headers once, and that check leaves a small sum of the base
// offsets in each stretch of the file, so that later reads notice one that has changed since.
const stretchShift = 13

type baseSums struct {
	size      int64 // of the batches covered
	stretches []stretch
}

type stretch struct {
	first uint32 // the position of the first batch that starts in this stretch or later
	sum   uint32
}

func (c *baseSums) add(b batch.Batch) {
	for int64(len(c.stretches)) <= c.size>>stretchShift {
		c.stretches = append(c.stretches, stretch{first: uint32(c.size)})
	}
	last := &c.stretches[len(c.stretches)-1]
	last.sum, c.size = mixBase(last.sum, b), c.size+b.Size()
}

func mixBase(sum uint32, b batch.Batch) uint32 {
	return bits.RotateLeft32(sum, 5) + uint32(b.BaseOffset()) + uint32(b.BaseOffset()>>32)
}

// checkBases returns ErrCorrupt if the base offset of a batch that starts in [from, through] has
// changed since the headers were checked. The damage is reported at the boundary from.
func (s *Segment) checkBases(from Boundary, through int64) error {
	c := s.bases.Load()
	if c == nil {
		return nil
	}
	for i := from.Position >> stretchShift; i <= min(through>>stretchShift, int64(len(c.stretches))-1); i++ {
		var sum uint32
		at, limit := Boundary{int64(c.stretches[i].first), s.Base}, min((i+1)<<stretchShift, c.size)
		if _, err := s.walk(at, limit, func(b batch.Batch) bool { sum = mixBase(sum, b); return true }); err != nil {
			return err
		}
		if sum != c.stretches[i].sum {
			return s.Damage(from.Position, from.Offset, ErrHeaders)
		}
	}
	return nil
}
