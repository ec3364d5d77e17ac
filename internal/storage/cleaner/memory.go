package cleaner

import (
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// slabBytes is the least that is worth a mapping of its own.
const slabBytes = 1 << 20

// memory is what a large offset map is made of. It lies outside the heap, where the garbage collector would let as
// much again pile up beside it, and goes back to the system as soon as the round ends.
type memory struct {
	slots, oldSlots mmap.MMap
	slabs           []mmap.MMap
	rest            []byte // This much of the last slab is unused.
}

// allocate returns zeros, and their mapping unless they are on the heap.
func allocate(size int) ([]byte, mmap.MMap) {
	if size >= slabBytes {
		if m, err := mmap.MapRegion(nil, size, mmap.COPY, mmap.ANON, 0); err == nil {
			return m, m
		}
	}
	return make([]byte, size), nil
}

// newSlots returns n zeros. The last slots stay valid until freeOldSlots.
func (m *memory) newSlots(n int) []uint64 {
	var data []byte
	m.oldSlots = m.slots
	data, m.slots = allocate(8 * n)
	return unsafe.Slice((*uint64)(unsafe.Pointer(&data[0])), n)
}

func (m *memory) freeOldSlots() { unmap(&m.oldSlots) }

// newBlock returns an empty block with so much room, for a map that has used so much.
func (m *memory) newBlock(room int, used int64) []byte {
	if used < slabBytes || room > slabBytes {
		return make([]byte, 0, room)
	}
	if len(m.rest) < room {
		var slab mmap.MMap
		m.rest, slab = allocate(slabBytes)
		m.slabs = append(m.slabs, slab)
	}
	block := m.rest[:0:room]
	m.rest = m.rest[room:]
	return block
}

// free ends every use of the map.
func (m *memory) free() {
	unmap(&m.slots)
	for i := range m.slabs {
		unmap(&m.slabs[i])
	}
}

func unmap(m *mmap.MMap) {
	if *m != nil {
		_ = m.Unmap() // It has no file, so nothing is lost.
		*m = nil
	}
}
