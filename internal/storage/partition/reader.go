package partition

import (
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// runBytes is how much a Reader copies at once: small enough to be decoded from the CPU's cache.
const runBytes = 128 << 10

// Reader is the one iterator over committed records. Fill copies a run of checked batches out of
// an extent, and Next steps through them with no extent pinned, so a stalled reader holds no file.
type Reader struct {
	batch.Records             // the current record, after Next
	Batch         batch.Batch // the batch that holds it
	Position      int64       // of that batch in its segment

	from int64       // records below this offset are skipped
	next int64       // where the next Fill starts
	set  *SegmentSet // only for Hidden
	seg  *segment.Segment
	at   segment.Boundary // in seg, after the run
	run  []byte
	rest []byte // the part of run after Batch
	err  error
}

// NewReader returns a reader of the records from an offset on.
func NewReader(from int64) *Reader { return &Reader{from: from, next: from} }

// Fill loads the next run of batches, all from one segment. It returns false at the extent's end.
// Records below the extent's start are skipped; a caller to whom that matters compares Reached first.
func (r *Reader) Fill(e Extent) (bool, error) {
	r.from = max(r.next, e.Start())
	r.set, r.Batch, r.rest = e.SegmentSet, nil, nil
	for r.next = r.from; r.next < e.End; {
		i := e.Find(r.next)
		if seg := e.Segments[i]; seg != r.seg {
			at, err := seg.Find(r.next)
			if err != nil {
				return false, err
			}
			r.seg, r.at = seg, at
		}
		if r.at.Position < r.seg.Size() {
			var err error
			r.Position = r.at.Position
			r.run, r.at, err = r.seg.Read(r.run, r.at, e.End, runBytes)
			if err != nil {
				return false, err
			}
			r.rest = r.run
			if len(r.run) > 0 {
				r.next = r.at.Offset
				return true, nil
			}
			i = len(e.Segments) // The next batch lies beyond the extent.
		}
		r.next = e.End
		if i+1 < len(e.Segments) {
			r.next = min(e.End, e.Segments[i+1].Base)
		}
	}
	return false, nil
}

// Load makes a batch that was just appended at position the run, so that it is not read back.
func (r *Reader) Load(set *SegmentSet, b batch.Batch, position int64) {
	r.from, r.next, r.set, r.seg = b.BaseOffset(), b.NextOffset(), set, set.Segments[set.Find(b.BaseOffset())]
	r.at = segment.Boundary{Position: position + b.Size(), Offset: r.next}
	r.Batch, r.Position, r.rest, r.err = nil, position, b, nil
}

// Run returns the batches that Fill loaded, hidden ones included, and the segment that they are in.
func (r *Reader) Run() ([]byte, *segment.Segment) { return r.run, r.seg }

// Reached is the offset below which every batch has been loaded.
func (r *Reader) Reached() int64 { return r.next }

// NextBatch moves to the run's next committed batch.
func (r *Reader) NextBatch() bool {
	for len(r.rest) > 0 && r.err == nil {
		r.Position += int64(len(r.Batch))
		r.Batch = batch.First(r.rest)
		r.rest = r.rest[len(r.Batch):]
		if !r.set.Hidden(r.Batch) {
			r.Reset(r.Batch)
			return true
		}
	}
	return false
}

// NextInBatch moves to the next record of the batch that NextBatch moved to.
func (r *Reader) NextInBatch() bool {
	for r.Records.Next() {
		if r.Offset >= r.from {
			return true
		}
	}
	if err := r.Records.Err(); err != nil {
		r.err = r.seg.Damage(r.Position, r.Batch.BaseOffset(), err)
	}
	return false
}

// NextAlone is NextInBatch for a batch that is a single put, and moves nowhere in any other.
func (r *Reader) NextAlone() bool { return r.Batch.BaseOffset() >= r.from && r.Records.NextAlone() }

// Next moves to the run's next record. When it returns false, check Err.
func (r *Reader) Next() bool {
	for r.Batch == nil || !r.NextInBatch() {
		if !r.NextBatch() {
			r.Batch = nil
			return false
		}
	}
	return true
}

// Err is the damage that stopped Next or NextInBatch, if any.
func (r *Reader) Err() error { return r.err }

// Rest lets go of large buffers, before a wait that may be long.
func (r *Reader) Rest() {
	const keep = 8 << 10
	r.Records, r.Batch, r.rest, r.set = batch.Records{}, nil, nil, nil
	if cap(r.run) > keep {
		r.run = nil
	}
}

// Each calls visit on every record from an offset on, until it returns false.
func (e Extent) Each(from int64, visit func(*Reader) bool) error {
	return e.EachBatch(from, func(r *Reader) bool {
		for r.NextInBatch() {
			if !visit(r) {
				return false
			}
		}
		return true
	})
}

// EachBatch is Each for a visit that steps through each batch's records itself.
func (e Extent) EachBatch(from int64, visit func(*Reader) bool) error {
	for r := NewReader(from); ; {
		if more, err := r.Fill(e); !more {
			return err
		}
		for r.NextBatch() {
			if !visit(r) {
				return nil
			}
		}
		if r.err != nil {
			return r.err
		}
	}
}
