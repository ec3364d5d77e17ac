package cleaner

import (
	"encoding/binary"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

const (
	entryHead = 12 // an entry is the offset, the key's length, then the key
	blockBits = 16 // of a slot's low half, for the place within a block; the rest is the block + 1

	// xxhash collisions can be made at will, so a key that meets this many full slots, or this many
	// with its own tag, goes to a Go map, whose hash is keyed at random.
	maxProbes = 64
	maxTwins  = 3
	// overflowBytes is about what that map spends on an entry, beside the key.
	overflowBytes = 48
)

// offsetMap maps keys to their latest offsets within a memory bound. It keeps each key, so a hash
// match is never trusted.
type offsetMap struct {
	limit, used int64
	slots       []uint64 // the hash's top half, then where the entry is; at most 3/4 full
	blocks      [][]byte
	overflow    map[string]uint32
	len         int
	memory      memory
}

func newOffsetMap(limit int64) *offsetMap {
	const first = 4
	return &offsetMap{limit: limit, used: 8 * first, slots: make([]uint64, first)}
}

func tagOf(key []byte) uint64 { return xxhash.Sum64(key) >> 32 }

func (m *offsetMap) home(tag uint64) int { return int(tag * uint64(len(m.slots)) >> 32) }

// prefetchSlot, and a little later prefetchEntry, start loading what put will probably need.
func (m *offsetMap) prefetchSlot(tag uint64) { prefetch.Value(&m.slots[m.home(tag)]) }

func (m *offsetMap) prefetchEntry(tag uint64, keyLength int) {
	const nearby = 8
	i := m.home(tag)
	for _, slot := range m.slots[i:min(i+nearby, len(m.slots))] {
		if slot>>32 == tag && slot != 0 {
			entry := m.entry(uint32(slot))
			prefetch.Bytes(entry, 0)
			prefetch.Bytes(entry, int64(entryHead+keyLength-1))
			return
		}
	}
}

// get returns the key's offset, or -1.
func (m *offsetMap) get(key []byte) int64 {
	if place, _ := m.find(tagOf(key), key); place != 0 {
		return int64(binary.LittleEndian.Uint64(m.entry(place)))
	}
	return -1
}

// put sets the key's offset, and reports whether it had one. It refuses a new key that would pass
// the bound, unless it is the first, so that every round gets somewhere.
func (m *offsetMap) put(key []byte, tag uint64, offset int64) (replaced, ok bool) {
	place, free := m.find(tag, key)
	replaced = place != 0
	if !replaced {
		if m.len >= len(m.slots)/4*3 {
			if !m.grow() {
				return false, false
			}
			_, free = m.find(tag, key)
		}
		if free < 0 && m.used+overflowBytes+int64(len(key)) > m.limit {
			return false, false
		}
		place = m.store(key)
		if place == 0 {
			return false, false
		}
		m.link(tag, place, free)
		m.len++
	}
	binary.LittleEndian.PutUint64(m.entry(place), uint64(offset))
	return replaced, true
}

// find returns where the key's entry is, or else 0 and the slot for it, which is -1 for overflow.
// A nil key matches nothing.
func (m *offsetMap) find(tag uint64, key []byte) (place uint32, free int) {
	i := m.home(tag)
	free = -1
	for probes, twins := 0, 0; probes < maxProbes && twins < maxTwins; probes++ {
		slot := m.slots[i]
		if slot == 0 {
			free = i
			break
		}
		if slot>>32 == tag {
			if key != nil && string(m.key(uint32(slot))) == string(key) {
				return uint32(slot), -1
			}
			twins++
		}
		i = (i + 1) & (len(m.slots) - 1)
	}
	if key == nil || m.overflow == nil {
		return 0, free
	}
	return m.overflow[string(key)], free
}

func (m *offsetMap) link(tag uint64, place uint32, free int) {
	if free >= 0 {
		m.slots[free] = tag<<32 | uint64(place)
		return
	}
	if m.overflow == nil {
		m.overflow = map[string]uint32{}
	}
	key := m.key(place)
	m.overflow[string(key)] = place
	m.used += overflowBytes + int64(len(key))
}

// grow doubles the slots, if the old and the new together fit the bound.
func (m *offsetMap) grow() bool {
	old := m.slots
	if m.used+16*int64(len(old)) > m.limit {
		return false
	}
	m.slots, m.used = m.memory.newSlots(2*len(old)), m.used+8*int64(len(old))
	defer m.memory.freeOldSlots()
	for _, slot := range old {
		if slot != 0 {
			_, free := m.find(slot>>32, nil)
			m.link(slot>>32, uint32(slot), free)
		}
	}
	return true
}

// store returns the place of a new entry, or 0 if there is no room.
func (m *offsetMap) store(key []byte) uint32 {
	size, last := entryHead+len(key), len(m.blocks)-1
	if last < 0 || size > cap(m.blocks[last])-len(m.blocks[last]) {
		room := max(int64(size), min(1<<blockBits, m.limit/8))
		last++
		if last > 0 && m.used+room > m.limit || last+1 >= 1<<(32-blockBits) {
			return 0
		}
		m.blocks, m.used = append(m.blocks, m.memory.newBlock(int(room), m.used)), m.used+room
	}
	block := m.blocks[last]
	place := uint32(last+1)<<blockBits | uint32(len(block))
	block = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(block, 0), uint32(len(key)))
	m.blocks[last] = append(block, key...)
	return place
}

func (m *offsetMap) entry(place uint32) []byte {
	return m.blocks[place>>blockBits-1][place&(1<<blockBits-1):]
}

func (m *offsetMap) key(place uint32) []byte {
	e := m.entry(place)
	return e[entryHead:][:binary.LittleEndian.Uint32(e[8:])]
}

// winners marks the mapped offsets, all in [from, end), so that the records there need no lookup.
// It returns nil if that would pass the bound.
func (m *offsetMap) winners(from, end int64) bitset {
	if (end-from)/8 > m.limit-m.used {
		return nil
	}
	marks := make(bitset, (end-from)/64+1)
	for _, block := range m.blocks {
		for len(block) > 0 {
			marks.set(int64(binary.LittleEndian.Uint64(block)) - from)
			block = block[entryHead+binary.LittleEndian.Uint32(block[8:]):]
		}
	}
	return marks
}

type bitset []uint64

func (b bitset) has(i int64) bool { return i>>6 < int64(len(b)) && b[i>>6]&(1<<(i&63)) != 0 }

// hasAny reports whether a bit in [from, end) is set.
func (b bitset) hasAny(from, end int64) bool {
	for i := from; i < end && i>>6 < int64(len(b)); i = (i | 63) + 1 {
		if word := b[i>>6] >> (i & 63); word != 0 {
			return i+int64(bits.TrailingZeros64(word)) < end
		}
	}
	return false
}

func (b *bitset) set(i int64) {
	for i>>6 >= int64(len(*b)) {
		*b = append(*b, 0)
	}
	(*b)[i>>6] |= 1 << (i & 63)
}
