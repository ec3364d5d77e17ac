package server

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// maxSpans bounds what is remembered of one segment. Forgetting costs only a second check.
const maxSpans = 256

// cleanSpans remembers the ranges of a partition's mapped segments that can be sent as they are:
// their batches have passed their checksums, and hold nothing that must be hidden.
type cleanSpans struct {
	mu sync.Mutex // the last lock taken
	// erasureEnd is that of the states which found the spans. Any other erasure may reach into them.
	erasureEnd int64
	spans      map[*segment.Segment][]span // in order, and none touches the next
}

type span struct {
	from  int64
	until segment.Boundary
}

// firstReaching returns the index of the first span that ends at or after position.
func firstReaching(spans []span, position int64) int {
	i, _ := slices.BinarySearchFunc(spans, position, func(s span, position int64) int { return cmp.Compare(s.until.Position, position) })
	return i
}

// from returns the end of the clean span that holds the batch at position, if one does.
func (c *cleanSpans) from(state *state.State, seg *segment.Segment, position int64) (segment.Boundary, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	spans := c.spans[seg]
	i := firstReaching(spans, position+1)
	if c.erasureEnd != state.ErasureEnd || i == len(spans) || spans[i].from > position {
		return segment.Boundary{}, false
	}
	return spans[i].until, true
}

// add notes that state found a range clean.
func (c *cleanSpans) add(state *state.State, seg *segment.Segment, from int64, until segment.Boundary) {
	if from == until.Position {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.spans == nil || c.erasureEnd != state.ErasureEnd {
		c.spans, c.erasureEnd = map[*segment.Segment][]span{}, state.ErasureEnd
	}
	spans, known := c.spans[seg]
	if !known && len(c.spans) >= 2*len(state.Set.Segments) {
		maps.DeleteFunc(c.spans, func(seg *segment.Segment, _ []span) bool { return !seg.Held() })
	}
	if len(spans) >= maxSpans {
		spans = spans[:0]
	}
	i := firstReaching(spans, from)
	j := i
	for ; j < len(spans) && spans[j].from <= until.Position; j++ {
		from = min(from, spans[j].from)
		if spans[j].until.Position > until.Position {
			until = spans[j].until
		}
	}
	c.spans[seg] = slices.Replace(spans, i, j, span{from, until})
}
