package server

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

const (
	// runBytes is how much of a segment is checked at once: little enough to stay in the CPU's cache.
	runBytes = 128 << 10
	// pieceBytes is what a piece costs in memory, with its place in a vectored write.
	pieceBytes = 128
	// creditBytes is how much memory a response takes at a time, and what it has without asking.
	creditBytes = 32 << 10
)

// errFull ends a partition's records.
var errFull = errors.New("the response has no more room")

// fetchBuilder is one attempt at a Fetch response.
type fetchBuilder struct {
	conn *conn
	room int64 // for more records
	size int64 // of the records so far

	noLoneEmpty bool // see loneEmptyVersion
	urgent      bool // waiting would not improve the response
	starved     bool // it is short for lack of memory

	spent, taken int64 // memory
}

// afford reports whether the response may use n more bytes of memory.
func (g *fetchBuilder) afford(n int64) bool {
	if lack := g.spent + n - g.taken - creditBytes; lack > 0 {
		lack = max(lack, creditBytes)
		if !g.conn.take(lack) {
			g.starved = true
			return false
		}
		g.taken += lack
	}
	g.spent += n
	return true
}

// read returns a partition's records from the offset asked for. Damage is an error only once it comes first.
func (g *fetchBuilder) read(p *fetchPartition) ([]piece, error) {
	state := p.state
	p.end = state.End
	if p.offset < state.Start() || p.offset > state.End {
		return nil, refuse(kerr.OffsetOutOfRange, "offset %d is not from %d to %d", p.offset, state.Start(), state.End)
	}
	r := reading{fetchBuilder: g, clean: &p.served.clean, state: state, left: min(p.maxBytes, g.room), reached: p.offset, sent: p.offset}
	if g.noLoneEmpty {
		r.reached = p.served.tail.skip(state, p.offset)
	}
	err := r.readSegments()
	switch {
	case r.reached <= r.sent:
	case len(r.pieces) > 0 || !g.noLoneEmpty:
		r.skipTo(r.reached)
	case err == nil:
		p.served.tail.note(state, p.offset)
		p.end = p.offset // kafka-go takes an empty answer below the end for a broken connection.
	}
	if errors.Is(err, errFull) || err != nil && len(r.pieces) > 0 {
		g.urgent, err = true, nil
	}
	return r.pieces, err
}

// reading collects one partition's records.
type reading struct {
	*fetchBuilder
	clean  *cleanSpans
	state  *state.State
	left   int64 // how much more of the log may be gone through
	pieces []piece

	reached int64 // every record below it is in pieces, or hidden
	sent    int64 // where pieces leave a consumer
}

func (r *reading) readSegments() error {
	set, end := r.state.Set, r.state.End
	for i := set.Find(r.reached); i < len(set.Segments) && r.reached < end; i++ {
		if err := r.readSegment(set.Segments[i]); err != nil {
			return err
		}
	}
	r.reached = end
	return nil
}

func (r *reading) readSegment(seg *segment.Segment) error {
	at, err := seg.Find(r.reached)
	if err != nil {
		return err
	}
	// The segment may have grown since the state was published.
	stop, err := seg.Find(r.state.End)
	for err == nil && at.Position < stop.Position {
		if r.left <= 0 && r.size > 0 {
			return errFull
		}
		// A batch that the log's start cuts in two is clean, and yet cannot be sent as it is.
		if until, ok := r.clean.from(r.state, seg, at.Position); ok && at.Offset >= r.state.Start() {
			if until.Position > stop.Position {
				until = stop
			}
			at, err = r.addClean(seg, at, until)
		} else {
			err = r.conn.batchFilters.with(func(s *batchFilter) (err error) {
				defer s.release()
				at, err = r.addRun(s, seg, at)
				return err
			})
		}
	}
	return err
}

// addClean adds batches that need no look. As from a broker, the last may be cut short, and the
// first of a response is whole whatever its size.
func (r *reading) addClean(seg *segment.Segment, at, until segment.Boundary) (segment.Boundary, error) {
	size := until.Position - at.Position
	if size <= r.left {
		return until, r.advance(until.Offset, size, r.refer(seg, at.Position, size))
	}
	var whole int64
	if err := vfs.Guard(func() error { whole = batch.Batch(seg.Memory()[at.Position:]).Size(); return nil }); err != nil {
		return at, seg.Damage(at.Position, at.Offset, err)
	}
	if whole > size {
		return at, seg.Damage(at.Position, at.Offset, batch.ErrShort)
	}
	if !r.fits(whole) {
		return at, errFull
	}
	if r.refer(seg, at.Position, max(whole, r.left)) {
		r.sent = r.reached // Nothing may follow a batch that is cut short.
	}
	return at, errFull
}

// fits lets the first batch of a response be of any size. Hidden batches end a response as others do,
// but only for a client that can be moved past them.
func (r *reading) fits(size int64) bool {
	return size <= r.left || r.size == 0 && (r.reached == r.sent || r.noLoneEmpty)
}

// advance notes that size bytes of the log, up to offset next, were added, if they were.
func (r *reading) advance(next, size int64, added bool) error {
	if !added {
		return errFull
	}
	r.reached, r.sent, r.left = next, next, r.left-size
	return nil
}

// addRun checks the next batches, adds what a client may see of them, and notes which are clean.
func (r *reading) addRun(s *batchFilter, seg *segment.Segment, at segment.Boundary) (_ segment.Boundary, err error) {
	size := min(runBytes, r.left)
	if r.left <= 0 && r.noLoneEmpty {
		size = runBytes // It is going through hidden batches in search of a first one to show.
	}
	s.run, _, err = seg.Read(s.run, at, r.state.End, size)
	if err != nil {
		return at, err
	}
	if len(s.run) == 0 {
		return at, seg.Damage(at.Position, at.Offset, errors.New("its batches lie beyond the end of the log"))
	}
	mapped, cleanFrom := seg.Mapped(), at
	defer func() { r.clean.add(r.state, seg, cleanFrom.Position, at) }()
	for rest := s.run; len(rest) > 0; {
		b := batch.First(rest)
		if !r.fits(b.Size()) {
			return at, errFull
		}
		shown, same, err := s.sift(r.state, b, &r.conn.inflater)
		if segment.IsDamage(err) {
			return at, seg.Damage(at.Position, b.BaseOffset(), err)
		} else if err != nil {
			return at, err
		}
		switch {
		case same && mapped:
			err = r.advance(b.NextOffset(), b.Size(), r.refer(seg, at.Position, b.Size()))
		case shown != nil:
			err = r.advance(b.NextOffset(), b.Size(), r.copy(shown))
		default:
			r.reached, r.left = b.NextOffset(), r.left-b.Size()
		}
		if err != nil {
			return at, err
		}
		next := segment.Boundary{Position: at.Position + b.Size(), Offset: b.NextOffset()}
		if !same || !mapped {
			r.clean.add(r.state, seg, cleanFrom.Position, at)
			cleanFrom = next
		}
		at, rest = next, rest[len(b):]
	}
	return at, nil
}

// refer adds a range of a mapped segment, and reports whether there was memory for that.
func (r *reading) refer(seg *segment.Segment, position, size int64) bool {
	if last := r.last(); last != nil && last.segment == seg && last.position+int64(len(last.bytes)) == position {
		last.bytes = seg.Memory()[last.position : position+size]
	} else if r.afford(pieceBytes) {
		r.pieces = append(r.pieces, piece{seg.Memory()[position : position+size], seg, position})
	} else {
		return false
	}
	r.size, r.room = r.size+size, r.room-size
	return true
}

// copy adds a batch from memory, and reports whether there was memory for that.
func (r *reading) copy(b batch.Batch) bool {
	if !r.afford(b.Size() + pieceBytes) {
		return false
	}
	r.append(b)
	return true
}

func (r *reading) append(b batch.Batch) {
	if last := r.last(); last == nil || last.segment != nil {
		r.pieces = append(r.pieces, piece{})
	}
	last := r.last()
	last.bytes = append(last.bytes, b...)
	r.size, r.room = r.size+b.Size(), r.room-b.Size()
}

func (r *reading) last() *piece {
	if len(r.pieces) == 0 {
		return nil
	}
	return &r.pieces[len(r.pieces)-1]
}

// skipTo moves the consumer past hidden records and gaps, with the empty batch that Kafka's cleaner
// leaves for the same purpose. Without it, a consumer would never reach the end of the log.
func (r *reading) skipTo(offset int64) {
	var empty batch.Builder
	empty.Reset(offset-1, batch.None)
	b, _ := empty.Finish() // Only compression and size can fail.
	b.SetMaxTime(noTime)
	r.append(b)
}
