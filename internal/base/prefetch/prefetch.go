// Package prefetch starts loading memory that is about to be read. A lookup in a large table is a
// chain of cache misses; asking early lets the misses of one lookup, or of several, overlap.
//
// In `make bench`, with these calls against without them, gets are 45% faster, scans 55%, and synced
// batches 10%.
package prefetch

import "unsafe"

// LineBytes is the size of a cache line.
const LineBytes = 64

// Value asks for the cache line of *p. It never faults, and does not count as a read.
func Value[T any](p *T) { line(unsafe.Pointer(p)) }

// Bytes asks for the cache line of data[at], if there is such a byte.
func Bytes(data []byte, at int64) {
	if uint64(at) < uint64(len(data)) {
		line(unsafe.Pointer(&data[at]))
	}
}

// ThreeLines is Bytes, and also asks for the next two lines, wherever those lead.
func ThreeLines(data []byte, at int64) {
	if uint64(at) < uint64(len(data)) {
		threeLines(unsafe.Pointer(&data[at]))
	}
}

// List collects cache lines, to ask for them all at once. With nothing between the requests, the processor also
// overlaps their walks of the page tables, which makes a scan a tenth faster. They go to the second level of the cache,
// which can wait for more lines than the first. The zero value is empty.
type List struct {
	n     int
	lines [128]uintptr // An address that has gone stale only wastes its request.
}

// Add lists the cache line of data[at], if there is such a byte, and the list has room.
func (l *List) Add(data []byte, at int64) {
	if uint64(at) < uint64(len(data)) && uint(l.n) < uint(len(l.lines)) {
		l.lines[l.n] = uintptr(unsafe.Pointer(&data[at]))
		l.n++
	}
}

// Ask asks for the lines, and empties the list.
func (l *List) Ask() {
	lines(l.lines[:l.n])
	l.n = 0
}
