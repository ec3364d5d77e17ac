package partition

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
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
	piece    int64 // It is -1 for the whole payload.
}

// record returns bytes that start with the record at a position in a compressed batch's payload, or nil. Only the
// record's own checksum vouches for them.
func (c *Cache) record(seg *segment.Segment, b batch.Batch, hint locator.Hint) []byte {
	const mostPieces = 8 // A longer record takes the whole payload.
	position, at := int64(hint.Batch), int64(hint.Record)
	var data []byte
	for n := at / batch.PieceBytes; b.Codec() == batch.Zstd && n < at/batch.PieceBytes+mostPieces; n++ {
		piece := c.get(cacheKey{seg, position, n}, func() []byte {
			return batch.Piece(func(at, n int64) ([]byte, error) { return seg.Slice(position+at, n) }, n)
		})
		if len(piece) == 0 {
			break
		}
		if data == nil {
			data = slices.Clip(piece[min(int(at%batch.PieceBytes), len(piece)):])
		} else {
			data = append(data, piece...)
		}
		if length, n := binary.Varint(data); n > 0 && length <= int64(len(data)-n) {
			return data
		}
	}
	payload := c.get(cacheKey{seg, position, -1}, func() []byte { return decompress(seg, position, b.Size()) })
	return payload[min(at, int64(len(payload))):]
}

// decompress returns the checked records of a batch, or nil.
func decompress(seg *segment.Segment, position, size int64) []byte {
	data, err := seg.Slice(position, size)
	if err != nil {
		return nil
	}
	// A copy, so that a fault cannot happen inside a decompressor's assembly.
	b, err := batch.Parse(append([]byte(nil), data...))
	if err != nil {
		return nil
	}
	payload, _ := b.Payload(nil) // The long way names the damage.
	return payload
}

func (c *Cache) get(key cacheKey, load func() []byte) []byte {
	c.mu.Lock()
	payload, fresh := c.young[key]
	if !fresh {
		payload = c.old[key]
	}
	c.mu.Unlock()
	if payload == nil {
		payload = load()
	}
	if !fresh && payload != nil {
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
