package partition

import (
	"math/bits"
)

// Relocator renews the hints that swaps have outdated. It reads each rewritten segment once, when
// first asked about it, and keeps at most 25 bytes for each of its records.
type Relocator struct {
	extent   Extent
	segments []*relocations
}

type relocations struct {
	records []relocation // in offset order
	// Records whose relative offset >> shift is i are records[buckets[i]:buckets[i+1]].
	buckets []uint32
	shift   int
	// held has a bit for each relative offset, unless that would be large. It fits the CPU's cache
	// where records do not, and answers for the many that the cleaner has removed.
	held []uint64
}

type relocation struct {
	offset uint32 // relative to the segment's base
	hint   Hint
}

// NewRelocator returns a relocator for e, which must stay pinned.
func NewRelocator(e Extent) *Relocator { return &Relocator{e, make([]*relocations, len(e.Segments))} }

// Renew returns the hint, as of the extent, of a record whose hint was taken at the given
// generation. It returns false if the log no longer has the record.
func (r *Relocator) Renew(offset int64, hint Hint, generation int64) (Hint, bool, error) {
	if offset < r.extent.Start() {
		return hint, false, nil
	}
	if generation == r.extent.Meta.Generation {
		return hint, true, nil
	}
	i := r.extent.Find(offset)
	seg, closed := r.extent.Segments[i], r.extent.Meta.Closed
	if offset < seg.Base || i < len(closed) && offset >= closed[i].End {
		return hint, false, nil // Its whole segment was cleaned away.
	}
	if seg.Generation <= generation {
		return hint, true, nil
	}
	if r.segments[i] == nil {
		if err := r.load(i); err != nil {
			return hint, false, err
		}
	}
	table, relative := r.segments[i], uint32(offset-seg.Base)
	if table.held != nil && table.held[relative/64]&(1<<(relative%64)) == 0 {
		return hint, false, nil
	}
	bucket := relative >> table.shift
	records := table.records[table.buckets[bucket]:table.buckets[bucket+1]]
	for len(records) > 0 {
		switch mid := len(records) / 2; {
		case records[mid].offset == relative:
			return records[mid].hint, true, nil
		case records[mid].offset < relative:
			records = records[mid+1:]
		default:
			records = records[:mid]
		}
	}
	return hint, false, nil
}

func (r *Relocator) load(i int) error {
	const perBucket = 4
	sum := &r.extent.Meta.Closed[i]
	table := &relocations{records: make([]relocation, 0, max(min(sum.Records, sum.Size), 0))}
	err := Extent{r.extent.SegmentSet, sum.End}.Each(sum.Base, func(rd *Reader) bool {
		table.records = append(table.records, relocation{uint32(rd.Offset - sum.Base), rd.Hint()})
		return true
	})
	if err != nil {
		return err
	}
	span := uint64(sum.End - sum.Base)
	table.shift = bits.Len64(span / uint64(len(table.records)/perBucket+1))
	table.buckets = make([]uint32, span>>table.shift+2)
	if span/64 <= uint64(len(table.records)) {
		table.held = make([]uint64, span/64+1)
	}
	for _, record := range table.records {
		table.buckets[record.offset>>table.shift+1]++
		if table.held != nil {
			table.held[record.offset/64] |= 1 << (record.offset % 64)
		}
	}
	for b := 1; b < len(table.buckets); b++ {
		table.buckets[b] += table.buckets[b-1]
	}
	r.segments[i] = table
	return nil
}
