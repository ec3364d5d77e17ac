package partition

import (
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// cacheBytes bounds the decompressed batches that a store keeps for lookups.
const cacheBytes = 64 << 20

// Cache keeps recently used payloads of compressed batches. The zero value is ready.
type Cache struct {
	mu sync.Mutex // never held across I/O or decompression
	// When young fills half the bound it becomes old; a hit in old moves to young.
	young, old map[cacheKey][]byte
	youngBytes int
}

type cacheKey struct {
	seg      *segment.Segment
	position int64
}

// payload returns the checked and decompressed records of a batch, or nil.
func (c *Cache) payload(seg *segment.Segment, position, size int64) []byte {
	key := cacheKey{seg, position}
	c.mu.Lock()
	payload, fresh := c.young[key]
	if !fresh {
		payload = c.old[key]
	}
	c.mu.Unlock()
	if payload == nil {
		data, err := seg.Slice(position, size)
		if err != nil {
			return nil
		}
		// A copy, so that a fault cannot happen inside a decompressor's assembly.
		b, err := batch.Parse(append([]byte(nil), data...))
		if err != nil {
			return nil
		}
		payload, err = b.Payload(nil)
		if err != nil {
			return nil
		}
	}
	if !fresh {
		c.add(key, payload)
	}
	return payload
}

func (c *Cache) add(key cacheKey, payload []byte) {
	const entryBytes = 64
	c.mu.Lock()
	defer c.mu.Unlock()
	size := cap(payload) + entryBytes
	if c.young == nil || c.youngBytes+size > cacheBytes/2 {
		c.old, c.young, c.youngBytes = c.young, map[cacheKey][]byte{}, 0
	}
	c.young[key] = payload
	c.youngBytes += size
}
