package keyindex

import (
	"math"
	"math/bits"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

// A bucket is one cache line: the 16-bit fingerprints of some keys, each one's last offset, and a checksum.
// A key goes into the first bucket from its own on that has room. The table thus does a Bloom filter's job,
// and also names the record, in which the key can be confirmed.
const (
	bucketBytes      = 64
	bucketRoom       = bucketBytes - sumBytes
	fingerprintBytes = 2

	// A lookup asks most runs in vain, which takes more probes in a full table. Only the oldest, which is the
	// largest and is asked last, is packed tightly.
	loosePercent, tightPercent = 65, 85

	// xxhash collisions can be made at will. So a key is left out if it meets its own fingerprint, or this
	// many full buckets. A lookup meets the same, and then searches the blocks.
	maxProbes = 16
)

// These are what probe returns in place of an offset.
const (
	absent  = -1
	crowded = -2
)

// slotsFor is how many keys fit a bucket, by the width of their offsets.
func slotsFor(width uint) uint { return 8 * bucketRoom / (8*fingerprintBytes + width) }

// offsetEnd is the bit of a bucket at which a slot's offset ends. The offsets follow the fingerprints.
func (s *shard) offsetEnd(slot uint) uint { return 8*fingerprintBytes*s.slots + (slot+1)*s.Width }

func fingerprint(hash uint64) uint16 { return max(uint16(hash), 1) }

func (s *shard) home(hash uint64) int64 {
	n, _ := bits.Mul64(hash, uint64(s.Buckets))
	return int64(n)
}

func (s *shard) after(bucket int64) int64 {
	if bucket+1 == s.Buckets {
		return 0
	}
	return bucket + 1
}

// prefetch starts loading the key's bucket, and returns its shard.
func (r *Run) prefetch(key string, hash uint64) *shard {
	s := r.shardOf(key)
	if s != nil {
		prefetch.Bytes(r.region.Memory(), s.BucketsAt+s.home(hash)*bucketBytes)
	}
	return s
}

// probe returns the last offset of the first key that has the hash's fingerprint.
func (r *Run) probe(s *shard, hash uint64) (int64, error) {
	if s == nil {
		return absent, nil
	}
	for n, probes := s.home(hash), 0; probes < maxProbes; n, probes = s.after(n), probes+1 {
		bucket, err := r.checked(s.BucketsAt+n*bucketBytes, bucketBytes)
		if err != nil {
			return 0, err
		}
		if i := s.slotOf(bucket, fingerprint(hash)); i < s.slots {
			return (s.Base + int64(bitsBefore(bucket, s.offsetEnd(i), s.Width))) & math.MaxInt64, nil
		}
		if s.hasRoom(bucket) {
			return absent, nil
		}
	}
	return crowded, nil
}

// slotOf returns the first slot that has a fingerprint, or else at least their number. It compares four at a time, with
// no branch on the data, which would be mispredicted just when the bucket has come from memory.
func (s *shard) slotOf(bucket []byte, wanted uint16) uint {
	const (
		ones, lowBits, highBits = 0x0001_0001_0001_0001, 0x7fff_7fff_7fff_7fff, 0x8000_8000_8000_8000
		gather                  = 1<<45 | 1<<30 | 1<<15 | 1 // It moves the four high bits side by side, to the top.
	)
	var found uint64
	whole := (*[bucketBytes]byte)(bucket[:bucketBytes])
	for i := uint(0); i < s.slots; i += 4 {
		differing := le.Uint64(whole[i*fingerprintBytes&56:]) ^ uint64(wanted)*ones
		same := ^(differing&lowBits + lowBits | differing) & highBits
		found |= same * gather >> 60 << (i & 63)
	}
	return uint(bits.TrailingZeros64(found))
}

// hasRoom goes by the last slot, since they fill in order.
func (s *shard) hasRoom(bucket []byte) bool {
	return le.Uint16(bucket[(s.slots-1)*fingerprintBytes:]) == 0
}

// hashed is a key on its way into a shard's table.
type hashed struct {
	hash   uint64
	offset int64
}

// buildBuckets returns the table of a shard whose BucketsAt is set, in the memory of table.
func (h *Header) buildBuckets(s *shard, keys []hashed, loadPercent int64, table []byte) []byte {
	low, high := keys[0].offset, keys[0].offset
	for _, k := range keys {
		low, high = min(low, k.offset), max(high, k.offset)
	}
	s.Base, s.Width = low, widthFor(uint64(high-low))
	s.slots = slotsFor(s.Width)
	s.Buckets = int64(len(keys))*100/(loadPercent*int64(s.slots)) + 1
	table = append(table[:0], make([]byte, s.Buckets*bucketBytes)...)
	for i, k := range keys {
		if i+lookahead < len(keys) {
			prefetch.Bytes(table, s.home(keys[i+lookahead].hash)*bucketBytes)
		}
		s.insert(table, k)
	}
	for at := int64(0); at < int64(len(table)); at += bucketBytes {
		le.PutUint32(table[at+bucketRoom:], h.sum(table[at:at+bucketRoom], s.BucketsAt+at))
	}
	return table
}

func (s *shard) insert(table []byte, k hashed) {
	for n, probes := s.home(k.hash), 0; probes < maxProbes; n, probes = s.after(n), probes+1 {
		bucket := table[n*bucketBytes:][:bucketBytes]
		if s.slotOf(bucket, fingerprint(k.hash)) < s.slots {
			return
		}
		if i := s.slotOf(bucket, 0); i < s.slots {
			le.PutUint16(bucket[i*fingerprintBytes:], fingerprint(k.hash))
			putBitsBefore(bucket, s.offsetEnd(i), s.Width, uint64(k.offset-s.Base))
			return
		}
	}
}
