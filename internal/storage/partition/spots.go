package partition

import (
	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Spot is where a record is thought to lie. A lookup is a chain of cache misses, first of the locator and then of the
// record. Spots let those overlap, for one record or for many.
type Spot struct {
	offset int64
	seg    *segment.Segment
	hint   locator.Hint
	hinted bool
}

// Aim sets a spot to a record, whose hint was taken when the log's generation was as given.
func (e Extent) Aim(s *Spot, offset int64, hint locator.Hint, generation int64) {
	s.offset, s.seg, s.hint = offset, e.Segments[e.Find(offset)], hint
	s.hinted = s.seg.Generation <= generation
}

// Hint is the spot's, or zero if it has found none.
func (s *Spot) Hint() locator.Hint { return s.hint }

// locator returns the one that has the spot's hint, if it needs one and that is open.
func (s *Spot) locator() *locator.Locator {
	if l := s.seg.Locator.Current(); !s.hinted && l.Covers(s.offset) {
		return l
	}
	return nil
}

// Prefetch starts loading the record, and must run under vfs.Guard. Before it reads the locator, it asks for the place
// where the record lies if all are of one size.
func (s *Spot) Prefetch() {
	memory := s.seg.Memory()
	if l := s.locator(); l != nil {
		prefetch.Bytes(l.Line(s.offset))
		prefetch.ThreeLines(memory, l.GuessPosition(s.offset))
		s.hint, s.hinted = l.Find(s.offset)
	}
	prefetch.Bytes(memory, int64(s.hint.Batch))
	prefetch.ThreeLines(memory, int64(s.hint.Position()))
}

// PrefetchAll is Prefetch for many spots: first all of their locators' lines, and then all records.
func PrefetchAll(spots []Spot) {
	var lines prefetch.List
	for i := range spots {
		if l := spots[i].locator(); l != nil {
			lines.Add(l.Line(spots[i].offset))
		}
	}
	lines.Ask()
	for i := range spots {
		s := &spots[i]
		if l := s.locator(); l != nil {
			s.hint, s.hinted = l.Find(s.offset)
		}
		memory, position := s.seg.Memory(), int64(s.hint.Position())
		lines.Add(memory, position)
		lines.Add(memory, int64(s.hint.Batch))
		lines.Add(memory, position+prefetch.LineBytes)
		lines.Add(memory, position+2*prefetch.LineBytes)
	}
	lines.Ask()
}
