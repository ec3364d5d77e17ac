package segment

import (
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// ErrHeaders is a segment whose batch headers do not match the checksum in its summary.
var ErrHeaders = errors.New("a batch header differs from what was written")

// Boundary is where one batch ends and the next begins.
type Boundary struct {
	Position int64
	Offset   int64 // the batch here starts at this offset, or later across a gap
}

// Find returns the boundary of the first batch that ends after offset, or the segment's end.
func (s *Segment) Find(offset int64) (Boundary, error) {
	sum := s.Summary()
	if offset >= sum.End {
		return Boundary{sum.Size, sum.End}, nil
	}
	if err := s.headers.check(s, offset); err != nil {
		return Boundary{}, err
	}
	at := Boundary{0, s.Base}
	if offset <= s.Base {
		return at, nil
	}
	from := s.nearest(offset)
	at, err := s.walk(from, sum.Size, func(b batch.Batch) bool { return b.NextOffset() <= offset })
	if err == nil {
		err = s.checkBases(from, at.Position)
	}
	if err == nil && at.Position == sum.Size {
		err = s.Damage(at.Position, at.Offset, errors.New("its last batch ends too early"))
	}
	return at, err
}

// walk visits the headers from at to limit, and returns the boundary of the first that visit refuses.
func (s *Segment) walk(at Boundary, limit int64, visit func(batch.Batch) bool) (Boundary, error) {
	var ahead readAhead
	err := vfs.Guard(func() error {
		for at.Position < limit {
			b, err := s.header(at.Position, &ahead)
			if err == nil {
				err = CheckOrder(b, at.Offset, s.gaps.Load())
			}
			if err != nil || !visit(b) {
				return err
			}
			at = Boundary{at.Position + b.Size(), b.NextOffset()}
		}
		return nil
	})
	return at, s.asDamage(at, err)
}

// header returns the header of a batch that lies wholly in the segment. Call it under vfs.Guard.
func (s *Segment) header(position int64, ahead *readAhead) (batch.Batch, error) {
	data, err := ahead.slice(s, position, batch.HeaderSize)
	if err != nil {
		return nil, err
	}
	b, err := batch.Peek(data)
	if err == nil && position+b.Size() > s.Size() {
		return nil, batch.ErrShort
	}
	return b, err
}

// readAhead spares a walk over a segment that is not mapped one read for each header. Its step
// doubles, so that a short walk reads little.
type readAhead struct {
	data     []byte
	position int64
}

func (a *readAhead) slice(s *Segment, position, n int64) (_ []byte, err error) {
	const firstStep, largestStep = 4 << 10, 256 << 10
	if position < a.position || position+n > a.position+int64(len(a.data)) {
		step := min(max(2*int64(len(a.data)), firstStep), largestStep, s.Size()-position)
		if s.Mapped() || position > a.position+2*int64(len(a.data))+firstStep {
			step = n // The batches are large, so their headers lie far apart.
		}
		a.position = position
		a.data, err = s.Slice(position, max(step, n))
	}
	if err != nil {
		return nil, err
	}
	return a.data[position-a.position:][:n], nil
}

// asDamage turns what is wrong with the bytes into ErrCorrupt, and leaves a failed read as it is.
func (s *Segment) asDamage(at Boundary, err error) error {
	if IsDamage(err) {
		return s.Damage(at.Position, at.Offset, err)
	}
	return err
}

// IsDamage reports whether err is about a file's bytes, rather than a call that failed.
func IsDamage(err error) bool {
	return err != nil && slices.ContainsFunc(damageKinds, func(kind error) bool { return errors.Is(err, kind) })
}

var damageKinds = []error{errs.ErrCorrupt, batch.ErrShort, batch.ErrChecksum, batch.ErrMalformed, batch.ErrOldFormat}

// Read copies into buf the whole batches from at that start below offset end: as many as fit in
// limit bytes, and at least one. It checks each one, and returns them and the boundary after them.
// Damage is an error only once it comes first.
func (s *Segment) Read(buf []byte, at Boundary, end, limit int64) ([]byte, Boundary, error) {
	left := s.Size() - at.Position
	buf, err := s.fill(buf, at.Position, min(left, max(limit, batch.HeaderSize)))
	if err != nil {
		return buf[:0], at, s.asDamage(at, err)
	}
	if first, err := batch.Peek(buf); err == nil && first.Size() > int64(len(buf)) && first.Size() <= left {
		buf, err = s.fill(buf, at.Position, first.Size())
		if err != nil {
			return buf[:0], at, s.asDamage(at, err)
		}
	}
	n, from := 0, at
	for gaps := s.gaps.Load(); n < len(buf) && at.Offset < end; {
		b, err := batch.Parse(buf[n:])
		if err == nil {
			err = CheckOrder(b, at.Offset, gaps)
		}
		if err != nil && n == 0 {
			return buf[:0], at, s.asDamage(at, err)
		}
		if err != nil || b.BaseOffset() >= end {
			break
		}
		n, at = n+len(b), Boundary{at.Position + b.Size(), b.NextOffset()}
	}
	if err := s.checkBases(from, at.Position); err != nil {
		return buf[:0], from, err
	}
	return buf[:n], at, nil
}

// CheckInPlace checks the mapped batches from at that start below offset end and below position limit, without copying
// them. It returns the boundary of the first that fails or that accept refuses, and leaves it to Read to say what is wrong.
func (s *Segment) CheckInPlace(at Boundary, end, limit int64, accept func(batch.Batch) bool) Boundary {
	from, memory, gaps := at, s.Memory(), s.gaps.Load()
	err := vfs.Guard(func() error {
		for at.Position < min(limit, int64(len(memory))) {
			b, err := batch.Parse(memory[at.Position:])
			if err != nil || CheckOrder(b, at.Offset, gaps) != nil || b.BaseOffset() >= end || !accept(b) {
				break
			}
			at = Boundary{at.Position + int64(len(b)), b.NextOffset()}
		}
		return s.checkBases(from, at.Position)
	})
	if err != nil {
		return from
	}
	return at
}

func (s *Segment) fill(buf []byte, position, n int64) ([]byte, error) {
	buf = slices.Grow(buf[:0], int(n))[:n]
	return buf, s.readAt(buf, position)
}

// Retrace reads every batch header, and returns the tracker that they make if it matches the summary.
func (s *Segment) Retrace() (Tracker, error) { return s.retrace(func(batch.Batch) {}) }

func (s *Segment) retrace(visit func(batch.Batch)) (Tracker, error) {
	sum := s.Summary()
	t := NewTracker(sum.Base, sum.Generation, sum.Interval)
	t.Born = sum.Born
	_, err := s.walk(Boundary{0, s.Base}, sum.Size, func(b batch.Batch) bool { t.Add(b); visit(b); return true })
	if err == nil && t.Headers != sum.Headers {
		err = s.Damage(0, s.Base, ErrHeaders)
	}
	return t, err
}

// Scan reads a file from the end of what t describes up to limit, and adds each intact batch to t.
// It returns what stopped it short of limit: a failed read, or damage by IsDamage.
func Scan(f vfs.File, t *Tracker, limit int64, gaps bool, visit func(batch.Batch) error) error {
	const step = 256 << 10
	var buf []byte
	for want := int64(batch.HeaderSize); t.Size < limit; {
		buf = slices.Grow(buf[:0], int(min(want, limit-t.Size)))[:min(want, limit-t.Size)]
		n, err := vfs.ReadUpTo(f, buf, t.Size)
		if err != nil {
			return err
		}
		for data := buf[:n]; err == nil; {
			var b batch.Batch
			b, err = nextBatch(data, t, gaps, visit)
			if err == nil {
				data = data[len(b):]
				continue
			}
			if t.Size == limit {
				return nil
			}
			need := int64(batch.HeaderSize)
			if header, err := batch.Peek(data); err == nil {
				need = header.Size()
			}
			if !errors.Is(err, batch.ErrShort) || n < len(buf) || need > limit-t.Size {
				return err
			}
			want = max(need, step)
		}
	}
	return nil
}

func nextBatch(data []byte, t *Tracker, gaps bool, visit func(batch.Batch) error) (batch.Batch, error) {
	b, err := batch.Parse(data)
	if err == nil {
		err = CheckOrder(b, t.End, gaps)
	}
	if err == nil && visit != nil {
		err = visit(b)
	}
	if err == nil {
		t.Add(b)
	}
	return b, err
}
