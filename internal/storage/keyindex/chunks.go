package keyindex

import "sync/atomic"

const chunkShift = 7

// chunks is an array that one goroutine appends to while others read. Elements never move, and
// are numbered from 1, so that 0 can mean none.
type chunks[T any] struct {
	directory atomic.Pointer[[]*[1 << chunkShift]T]
	len       atomic.Uint32
}

func (c *chunks[T]) at(id uint32) *T {
	return &(*c.directory.Load())[(id-1)>>chunkShift][(id-1)&(1<<chunkShift-1)]
}

// next returns the element after the last, to be filled in before len is raised to its id.
func (c *chunks[T]) next() (uint32, *T) {
	n := c.len.Load()
	if n&(1<<chunkShift-1) == 0 {
		appendShared(&c.directory, new([1 << chunkShift]T))
	}
	return n + 1, c.at(n + 1)
}

// appendShared appends to a slice that others read; they never look past the length they loaded.
func appendShared[T any](p *atomic.Pointer[[]T], element T) int {
	var list []T
	if old := p.Load(); old != nil {
		list = *old
	}
	list = append(list, element)
	p.Store(&list)
	return len(list) - 1
}

// arena holds key bytes without a pointer for each, which the garbage collector would have to trace.
type arena struct {
	blocks atomic.Pointer[[][]byte]
	last   []byte // the block being filled; only the writer uses these
	index  uint32
}

type span struct{ block, start, end uint32 }

func (a *arena) add(data []byte) span {
	const firstBlock, largestBlock = 512, 32 << 10 // A table that is seldom written takes little.
	if a.last == nil || len(data) > cap(a.last)-len(a.last) {
		block := make([]byte, max(min(2*cap(a.last), largestBlock), firstBlock, len(data)))
		a.last, a.index = block[:0], uint32(appendShared(&a.blocks, block))
	}
	start := len(a.last)
	a.last = append(a.last, data...)
	return span{a.index, uint32(start), uint32(len(a.last))}
}

func (a *arena) at(s span) []byte { return (*a.blocks.Load())[s.block][s.start:s.end] }
