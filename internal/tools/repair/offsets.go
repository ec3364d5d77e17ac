package repair

import (
	"bytes"
	"hash/crc32"
	"math/bits"
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// settleOffsets gives the frames their true base offsets, which no batch's own checksum covers, and
// drops those for which that cannot be done. It reports false if the segment has no bad batch, and
// yet is provably not the one that was written.
func (s *salvager) settleOffsets() bool {
	whole := s.known && s.framesFill(s.sum.Size)
	if whole {
		for _, guess := range []func() []frame{s.asStated, s.inSequence, s.solved} {
			if frames := guess(); frames != nil && s.ordered(frames) && s.headerSum(frames) == uint32(s.sum.Headers) {
				s.frames = frames
				return true
			}
		}
	}
	s.keepOrdered()
	return !whole
}

func (s *salvager) framesFill(size int64) bool {
	for _, f := range s.frames {
		size -= f.size
	}
	return size == 0
}

func (s *salvager) ordered(frames []frame) bool {
	next := s.sum.Base
	for _, f := range frames {
		if f.base < next {
			return false
		}
		next = f.next()
	}
	return next <= s.limit()
}

func (s *salvager) asStated() []frame { return s.frames }

// inSequence is right for a segment that was never cleaned.
func (s *salvager) inSequence() []frame {
	frames, next := slices.Clone(s.frames), s.sum.Base
	for i := range frames {
		frames[i].base, next = next, next+frames[i].span
	}
	return frames
}

// solved finds one damaged base offset among gaps. A CRC is linear: running the difference between
// the headers' checksum and the right one backwards to a base offset gives the change to it that
// would explain that difference. It counts only if just one batch then fits between its neighbours.
func (s *salvager) solved() (frames []frame) {
	const lowHalf = 4 // where it starts in a header
	difference := unshift(s.headerSum(s.frames)^uint32(s.sum.Headers), batch.HeaderSize-lowHalf)
	for i, f := range slices.Backward(s.frames) {
		f.base = s.sum.Base + int64(uint32(f.base)^bits.ReverseBytes32(difference)-uint32(s.sum.Base))
		from, to := s.sum.Base, s.limit()
		if i > 0 {
			from = s.frames[i-1].next()
		}
		if i+1 < len(s.frames) {
			to = min(to, s.frames[i+1].base)
		}
		if f.base >= from && f.next() <= to {
			if frames != nil {
				return nil
			}
			frames = slices.Clone(s.frames)
			frames[i] = f
		}
		difference = unshift(difference, batch.HeaderSize)
	}
	return frames
}

// unshift undoes what n zero bytes do to the register of a CRC-32C.
func unshift(crc uint32, n int) uint32 {
	for range 8 * n {
		if crc>>31 == 0 {
			crc <<= 1
		} else {
			crc = (crc^crc32.Castagnoli)<<1 | 1
		}
	}
	return crc
}

func (s *salvager) headerSum(frames []frame) (crc uint32) {
	var header [batch.HeaderSize]byte
	for _, f := range frames {
		copy(header[:], s.at(f.position, batch.HeaderSize))
		f.stamp(header[:])
		crc = batch.CRC(crc, header[:])
	}
	return crc
}

// keepOrdered judges each frame by its neighbours, where no checksum of the headers can be had.
func (s *salvager) keepOrdered() {
	var kept []frame
	last := frame{base: max(s.sum.Base, s.floor)}
	sequential := !s.gaps && (!s.known || s.size == s.sum.Size || s.active)
	for i, f := range s.frames {
		after := frame{position: s.sum.Size, base: s.limit()}
		if i+1 < len(s.frames) {
			after = s.frames[i+1]
		}
		follows, leads := f.position == last.after(), f.after() == after.position
		agrees := follows && f.base == last.next() || leads && f.next() == after.base
		switch {
		case follows && leads && last.next()+f.span == after.base && s.floor <= s.sum.Base:
			f.base = last.next() // It fits nowhere else.
		case f.base < last.next() || f.next() > s.limit():
			continue
		case !follows && s.floor <= s.sum.Base && (f.base == last.next() || s.mayBeZeroed(f, after.base)):
			continue // The damage before it has reached into its base offset, or may have.
		case f.next() > after.base && after.base >= last.next()+f.span:
			continue // The next one leaves room for it, so it is this one that is too high.
		case sequential && (follows || leads) && !agrees:
			continue
		}
		kept, last = append(kept, f), f
	}
	s.frames = kept
}

// mayBeZeroed reports whether zeros run into f, and the gap after it leaves room for a base offset
// with more leading digits than f now has.
func (s *salvager) mayBeZeroed(f frame, next int64) bool {
	const run = 8 // longer than the zeros that a record ends with
	digits := (bits.Len64(uint64(f.base)) + 7) / 8
	return s.gaps && f.position >= run && digits < 8 && next-f.next() >= 1<<(8*digits) &&
		bytes.Equal(s.at(f.position-run, run), make([]byte, run))
}
