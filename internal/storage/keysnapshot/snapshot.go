// Package keysnapshot is a whole key index in one file. The top-level package snapshot writes such files, and so
// did the tables of format 1, which are read through this package until they have been migrated.
//
// Whatever reads a Snapshot touches its mapping, and must run under vfs.Guard.
package keysnapshot

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
)

// A snapshot's file is a header, a body, and a CRC-32C for each block of the body. The body has
// the entries in key order, the position of every fenceStep-th entry, and a hash table.
const (
	headerBytes = 512
	blockShift  = 12
	fenceStep   = 16
	versionSize = 20 // offset << 2 | kind, then the hint's three fields

	// A slot's first word is the low bits of the key's hash above the entry's position + 1, or 0 if
	// it is empty. Its second is unused.
	slotSize     = 16
	positionBits = 40
	// xxhash collisions can be made at will, so a key that meets this many full slots, or this many
	// with its own tag, is left out of the table and found by binary search.
	maxProbes = 128
	maxTwins  = 4
)

var le = binary.LittleEndian

// ErrDamaged is an index that cannot be trusted. The remedy is to rebuild it from the log.
var ErrDamaged = errors.New("the key index is damaged")

// Guard runs read, which touches no mapping but an index's, and turns a fault into ErrDamaged.
func Guard(read func() error) error {
	err := vfs.Guard(read)
	if err == vfs.ErrFault { //nolint:errorlint // A wrapped fault is a segment's.
		return ErrDamaged
	}
	return err
}

// Version is one record of a key.
type Version struct {
	Offset int64
	locator.Hint
	Kind uint8 // It is Value, 2 for a tombstone, or 3 for an erasure. Zero is no record.
}

// Value is the Kind of a record that has one.
const Value = 1

func decodeVersion(data []byte) Version {
	word := le.Uint64(data)
	hint := locator.Hint{Batch: le.Uint32(data[8:]), Record: le.Uint32(data[12:]), Check: le.Uint32(data[16:])}
	return Version{int64(word >> 2), hint, uint8(word & 3)}
}

// Header says what a snapshot covers and how its body is laid out.
type Header struct {
	CopyID     uint64 `msgpack:"instance"`    // of the log's files
	Epoch      uint64 `msgpack:"epoch"`       // that vouches for the offsets below End
	Generation int64  `msgpack:"generation"`  // of the log, which all hints fit
	Start      int64  `msgpack:"start"`       // of the log; nothing below it is held
	End        int64  `msgpack:"end"`         // every record below it is covered, and synced
	ErasureEnd int64  `msgpack:"erasure_end"` // one above the last erasure

	Keys       int64 `msgpack:"keys"`
	Live       int64 `msgpack:"live"` // keys with a value, cursors aside
	Versions   int64 `msgpack:"versions"`
	EntryBytes int64 `msgpack:"entry_bytes"`
	Slots      int64 `msgpack:"slots"`
}

func (h *Header) fences() int64   { return (h.Keys + fenceStep - 1) / fenceStep }
func (h *Header) fencesAt() int64 { return (h.EntryBytes + 7) &^ 7 }
func (h *Header) slotsAt() int64 {
	return (h.fencesAt() + 8*h.fences() + slotSize - 1) &^ (slotSize - 1)
}
func (h *Header) bodyBytes() int64 { return h.slotsAt() + slotSize*h.Slots }
func (h *Header) blocks() int64    { return (h.bodyBytes() + 1<<blockShift - 1) >> blockShift }

// Size is the size of the snapshot's file.
func (h *Header) Size() int64 { return headerBytes + h.bodyBytes() + 4*h.blocks() }

// Snapshot is an immutable index in a mapped file.
type Snapshot struct {
	Header
	// CheckOnce trusts a block once it has passed its checksum. Otherwise it is checked at each use.
	CheckOnce bool

	mapping vfs.Mapping
	body    []byte
	sums    []byte
	slotsAt int64
	checked []atomic.Uint32 // a bit for each block
}

// Close unmaps the file.
func (s *Snapshot) Close() {
	if s.mapping != nil {
		_ = s.mapping.Close() // It was only read.
	}
}

// read returns the checked bytes [from, to) of the body, or nil.
func (s *Snapshot) read(from, to int64) []byte {
	if from < 0 || to <= from || to > int64(len(s.body)) {
		return nil
	}
	for block := from >> blockShift; block <= (to-1)>>blockShift; block++ {
		if s.checked[block>>5].Load()&(1<<(block&31)) == 0 && !s.check(block) {
			return nil
		}
	}
	return s.body[from:to]
}

func (s *Snapshot) check(block int64) bool {
	data := s.body[block<<blockShift : min((block+1)<<blockShift, int64(len(s.body)))]
	if batch.CRC(0, data) != le.Uint32(s.sums[4*block:]) {
		return false
	}
	if s.CheckOnce {
		s.checked[block>>5].Or(1 << (block & 31))
	}
	return true
}

// Verify checks every block.
func (s *Snapshot) Verify() error {
	return Guard(func() error {
		for block := range s.blocks() {
			if !s.check(block) {
				return ErrDamaged
			}
		}
		return nil
	})
}

// An entry is the key's length and its number of versions as uvarints, the key, then the versions,
// oldest first. The zero entry is none.
type entry struct {
	key      []byte
	versions int64 // their position
	count    int64
	last     []byte // its last version, checked; may be nil
}

func (e entry) end() int64 { return e.versions + e.count*versionSize }

// decodeShort reads the entry at the start of checked data, which lies at position, if it has
// one-byte lengths and is whole there, as most are. It returns the entry's size, or else 0.
func (e *entry) decodeShort(data []byte, position int64) int {
	if len(data) < 2 || data[0]|data[1] >= 0x80 || data[1] == 0 {
		return 0
	}
	keyEnd := 2 + int(data[0])
	size := keyEnd + int(data[1])*versionSize
	if size > len(data) {
		return 0
	}
	e.key, e.versions, e.count, e.last = data[2:keyEnd], position+int64(keyEnd), int64(data[1]), data[size-versionSize:size]
	return size
}

// restOfBlock returns the checked entries from position to the end of its block, or nil.
func (s *Snapshot) restOfBlock(position int64) []byte {
	return s.read(position, min(position|(1<<blockShift-1)+1, s.EntryBytes))
}

func (s *Snapshot) entryAt(position int64) (e entry, _ error) {
	if position == s.EntryBytes || e.decodeShort(s.restOfBlock(position), position) > 0 {
		return e, nil
	}
	head := s.read(position, min(position+2*binary.MaxVarintLen64, s.EntryBytes))
	length, n := binary.Uvarint(head)
	count, m := binary.Uvarint(head[max(n, 0):])
	if n <= 0 || m <= 0 || count == 0 || max(length, count) > uint64(s.EntryBytes) {
		return entry{}, ErrDamaged
	}
	e = entry{versions: position + int64(n+m) + int64(length), count: int64(count)}
	data := s.read(position, e.versions)
	if data == nil || e.end() > s.EntryBytes {
		return entry{}, ErrDamaged
	}
	e.key = data[n+m:]
	return e, nil
}

func (s *Snapshot) version(e entry, i int64) (Version, error) {
	data := s.read(e.versions+i*versionSize, e.versions+(i+1)*versionSize)
	if data == nil {
		return Version{}, ErrDamaged
	}
	return decodeVersion(data), nil
}

// slotOf returns the first slot that a hash probes, and the tag that marks it.
func slotOf(hash uint64, slots int64) (int64, uint64) {
	i, _ := bits.Mul64(hash, uint64(slots))
	return int64(i), hash << positionBits
}

func hasTag(slot, tag uint64) bool { return (slot^tag)>>positionBits == 0 }

// find returns the key's entry.
func (s *Snapshot) find(key string) (entry, error) {
	i, tag := slotOf(xxhash.Sum64String(key), s.Slots)
	for probes, twins := 0, 0; probes < maxProbes && twins < maxTwins; probes++ {
		data := s.read(s.slotsAt+slotSize*i, s.slotsAt+slotSize*(i+1))
		if data == nil {
			return entry{}, ErrDamaged
		}
		slot := le.Uint64(data)
		if slot == 0 {
			return entry{}, nil
		}
		if hasTag(slot, tag) {
			position := int64(slot-tag) - 1
			prefetch.Bytes(s.body, position)
			prefetch.Bytes(s.body, position+int64(len(key))+versionSize)
			if e, err := s.entryAt(position); err != nil || string(e.key) == key {
				return e, err
			}
			twins++
		}
		i++
		if i == s.Slots {
			i = 0
		}
	}
	e, err := s.seek(key)
	if string(e.key) != key {
		return entry{}, err
	}
	return e, err
}

// seek returns the first entry at or after key.
func (s *Snapshot) seek(key string) (entry, error) {
	group, err := s.GroupOf(key)
	if err != nil || s.Keys == 0 {
		return entry{}, err
	}
	e, err := s.fence(group)
	for err == nil && e.count > 0 && string(e.key) < key {
		e, err = s.entryAt(e.end())
	}
	return e, err
}

// search is sort.Search for a test that can fail.
func search(n int64, reached func(int64) (bool, error)) (int64, error) {
	low := int64(0)
	for low < n {
		mid := (low + n) / 2
		switch ok, err := reached(mid); {
		case err != nil:
			return 0, err
		case ok:
			n = mid
		default:
			low = mid + 1
		}
	}
	return low, nil
}

func (s *Snapshot) fence(i int64) (entry, error) {
	data := s.read(s.fencesAt()+8*i, s.fencesAt()+8*i+8)
	if data == nil {
		return entry{}, ErrDamaged
	}
	return s.entryAt(int64(le.Uint64(data) & (1<<positionBits - 1)))
}
