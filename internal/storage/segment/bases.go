package segment

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// headerCheck compares a segment's batch headers with its summary, once, before the first read that
// has no checksum of its own to go by. Each batch could be intact and the segment still be wrong: it
// may come from another copy of the table, or a base offset may have changed across a gap.
type headerCheck struct {
	bases atomic.Pointer[baseSums] // It is set once a segment with gaps has been checked.

	mu sync.Mutex // It is held during the check.
	// trustedFrom is the offset from which this process has written or checked every header.
	trustedFrom int64
}

// check is for a read from an offset on.
func (c *headerCheck) check(s *Segment, offset int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if max(offset, s.Base) >= c.trustedFrom {
		return nil
	}
	bases, visit := new(baseSums), func(batch.Batch) {}
	if s.gaps.Load() {
		visit = bases.add
	}
	if _, err := s.retrace(visit); err != nil {
		return err
	}
	c.trustedFrom = s.Base
	if bases.size > 0 {
		c.bases.Store(bases)
	}
	return nil
}

// TrustFrom says that the caller has written or checked the segment's batches from an offset on. It
// does not hold across gaps, where a base offset can change later and pass every other check.
func (s *Segment) TrustFrom(offset int64) {
	s.headers.mu.Lock()
	defer s.headers.mu.Unlock()
	if !s.gaps.Load() {
		s.headers.trustedFrom = min(s.headers.trustedFrom, offset)
	}
}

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
	c := s.headers.bases.Load()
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
