package simfs

import (
	"maps"
	"slices"
)

// maxVersions bounds how many unsynced versions of a sector, or of a size, are remembered.
const maxVersions = 8

type sector = [SectorSize]byte

// zeros stands for every sector that was never written.
var zeros sector

// content is a file as the page cache has it, with what the disk may hold in its place.
type content struct {
	data   []byte
	shared bool // with a copy of the disk: data must be copied before it is changed

	// The earlier versions of what changed since the last sync, the synced one first. The slices
	// are replaced and never changed, so that copies of the disk may share them.
	sectors map[int64]history
	sizes   []int64
}

type history struct {
	versions []*sector

	// abandoned is set by a failed sync. Linux then marks the page clean: it can still be read,
	// but no later sync writes it unless it is written to again.
	abandoned bool
}

func sectorsFor(bytes int64) int64 { return (bytes + SectorSize - 1) / SectorSize }

func (c *content) size() int64 { return int64(len(c.data)) }

func withVersion[T any](versions []T, next T) []T {
	return append(slices.Clip(versions[:min(len(versions), maxVersions-1)]), next)
}

// remember prepares the bytes in [from, to) to be changed.
func (c *content) remember(from, to int64) {
	if c.shared {
		c.data, c.shared = slices.Clone(c.data), false
	}
	if c.sectors == nil {
		c.sectors = map[int64]history{}
	}
	for i := from / SectorSize; i*SectorSize < to; i++ {
		h := c.sectors[i]
		if !h.abandoned {
			h.versions = withVersion(h.versions, c.sectorAt(i))
		}
		c.sectors[i] = history{versions: h.versions}
	}
}

func (c *content) sectorAt(i int64) *sector {
	if i*SectorSize >= c.size() {
		return &zeros
	}
	var s sector
	copy(s[:], c.data[i*SectorSize:])
	return &s
}

func (c *content) write(p []byte, off int64) {
	end := off + int64(len(p))
	c.remember(off, end)
	if end > c.size() {
		c.resize(end)
	}
	copy(c.data[off:], p)
}

func (c *content) resize(size int64) {
	old := c.size()
	if size == old {
		return
	}
	c.sizes = withVersion(c.sizes, old)
	if size < old {
		c.remember(size, old)
		c.data = c.data[:size]
		return
	}
	c.remember(0, 0)
	c.data = append(c.data, make([]byte, size-old)...)
}

func (c *content) sync() {
	maps.DeleteFunc(c.sectors, func(_ int64, h history) bool { return !h.abandoned })
	c.sizes = nil
	if len(c.sectors) == 0 {
		c.sectors = nil // An emptied map is as costly to copy as it was when full.
	}
}

func (c *content) failSync() {
	for i, h := range c.sectors {
		if i*SectorSize < c.size() { // Beyond the end there is no page to abandon.
			c.sectors[i] = history{versions: h.versions[:1], abandoned: true}
		}
	}
}

func (c *content) clone() content {
	c.shared = true
	return content{data: c.data, shared: true, sectors: maps.Clone(c.sectors), sizes: c.sizes}
}

func (c *content) survivor(l luck) content {
	if len(c.sectors) == 0 && len(c.sizes) == 0 {
		return c.clone()
	}
	data := make([]byte, c.survivingSize(l))
	copy(data, c.data)
	for _, i := range slices.Sorted(maps.Keys(c.sectors)) {
		h := c.sectors[i]
		version := 0
		if !h.abandoned {
			version = l.version(len(h.versions)+1, l.sectors)
		}
		if version < len(h.versions) && i*SectorSize < int64(len(data)) {
			copy(data[i*SectorSize:], h.versions[version][:])
		}
	}
	return content{data: data}
}

// survivingSize is a size that the file had, or a sector boundary part of the way through growing.
func (c *content) survivingSize(l luck) int64 {
	if len(c.sizes) == 0 {
		return c.size()
	}
	sizes := append(slices.Clip(c.sizes), c.size())
	version := l.version(len(sizes), l.sizes)
	size := sizes[version]
	if version > 0 && sizes[version-1] < size && !l.survives(l.sizes) {
		before := sizes[version-1]
		return max(before, (before+l.rng.Int64N(size-before))/SectorSize*SectorSize)
	}
	return size
}
