package partition

import "github.com/foldlog/foldlog/internal/storage/locator"

const (
	// maxCensusBytes bounds a census's bits, of which there is one for each offset.
	maxCensusBytes = 16 << 20
	// linesPerLookup is about how many lines of a locator can be read in order in the time of one lookup.
	linesPerLookup = 8
)

// A Census answers MayHave for very many offsets in no order. Once the lookups in a cleaned segment's locator have
// cost as much as reading all of it, the census does that, and keeps a bit for each offset.
type Census struct {
	log      Extent
	segments []roster
	bytes    int64
}

type roster struct {
	lookups int64
	present []byte // It starts at the segment's base,
	end     int64  // and ends here. This is 0 until the locator has been read.
}

// Census returns an empty census of the extent, for one goroutine.
func (e Extent) Census() *Census { return &Census{log: e, segments: make([]roster, len(e.Segments))} }

// MayHave is Extent.MayHave from generation 0.
func (c *Census) MayHave(offset int64) bool {
	i := c.log.Find(offset)
	seg, r := c.log.Segments[i], &c.segments[i]
	if at := offset - seg.Base; at >= 0 && offset < r.end {
		return r.present[at/8]&(1<<(at%8)) != 0
	}
	if l := seg.Locator.Current(); seg.Generation > 0 && l != nil {
		r.lookups++
		if r.lookups == l.Lines/linesPerLookup+1 {
			c.read(l, r)
		}
	}
	return c.log.MayHave(offset, 0)
}

// read leaves the roster as it is if there is no room or the locator is damaged, which a lookup then deals with.
func (c *Census) read(l *locator.Locator, r *roster) {
	size := (l.End-l.Base)/8 + 1
	if size <= 0 || size > maxCensusBytes-c.bytes {
		return
	}
	present := make([]byte, size)
	err := l.EachOffset(func(offset int64) {
		at := offset - l.Base
		present[at/8] |= 1 << (at % 8)
	})
	if err == nil {
		r.present, r.end, c.bytes = present, l.End, c.bytes+size
	}
}
