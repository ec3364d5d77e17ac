package keyindex

import (
	"bytes"
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// pageNameBytes ends a page of long keys. Its keys may share an allocation, so this is about the most that keeping
// one keeps alive.
const pageNameBytes = 4 << 10

// Page is some keys in an iterator's order, each with a version.
type Page struct {
	Entries []Listed
	Names   []byte // These are the keys' bytes, if the page is Named.
	Named   bool
	Size    int // So many entries fill it.
	// Expiring says that an entry is of that kind.
	Expiring bool
}

// Listed is a key on a page, whose bytes are Names[Start:End].
type Listed struct {
	Version
	Start, End uint32
}

// Reset empties the page.
func (p *Page) Reset() { p.Entries, p.Names, p.Expiring = p.Entries[:0], p.Names[:0], false }

// Full reports whether the page should get no more.
func (p *Page) Full() bool { return len(p.Entries) >= p.Size || len(p.Names) >= pageNameBytes }

// Add lists a key.
func (p *Page) Add(key []byte, v Version) {
	start := len(p.Names)
	if p.Named {
		p.Names = append(p.Names, key...)
	}
	p.Entries = append(p.Entries, Listed{v, uint32(start), uint32(len(p.Names))})
	p.Expiring = p.Expiring || v.Kind == Expiring
}

// TakePlain does the work of Next and Add for as long as the keys are of the commonest kind: a user's key in the
// loaded block of the run that gave the last, and in no other layer, whose one version is a Value from an offset on.
// It may take none. Afterwards only Key is current.
func (it *Iterator) TakePlain(p *Page, from int64) {
	if it.taken != 1 || p.Full() {
		return
	}
	s, step := it.sources[0], 1
	if it.bounds.Reverse {
		step = -1
	}
	n := it.countPlain(s, step, p, from)
	if n == 0 {
		return
	}
	first, last := s.i, s.i+(n-1)*step
	low, high := s.entries[min(first, last)].start, s.entries[max(first, last)].end
	shift := uint32(len(p.Names)) - low
	if p.Named {
		p.Names = append(p.Names, s.keys[low:high]...)
	}
	p.Entries = slices.Grow(p.Entries, n)[:len(p.Entries)+n]
	taken, entries := p.Entries[len(p.Entries)-n:], s.entries
	for i := range taken {
		l, e := &taken[i], &entries[first+i*step]
		l.Offset, l.Hint, l.Kind, l.Generation = e.offset, locator.Hint{}, Value, partition.NoHint
		l.Start, l.End = e.start+shift, e.end+shift
	}
	s.i, it.Key = last+step, s.keyAt(last)
}

// countPlain returns how many plain keys come next in a source, and fit the page.
func (it *Iterator) countPlain(s *source, step int, p *Page, from int64) (n int) {
	// The key at the block's edge is not plain, since it may have more versions beyond.
	most := len(s.entries) - 1 - s.i
	if step < 0 {
		most = s.i
	}
	most = min(most, p.Size-len(p.Entries))
	if most <= 0 || !s.valid() || len(s.hints) > 0 {
		return 0
	}
	allLead := it.leads(s.keyAt(s.i + (most-1)*step))
	entries, keys, room := s.entries, s.keys, pageNameBytes-len(p.Names)
	for i := s.i; n < most && room > 0; i, n = i+step, n+1 {
		e := &entries[i]
		key := keys[e.start:e.end]
		if e.start == entries[i+step].start || e.kind != Value || e.offset < from || e.offset >= it.end ||
			batch.Reserved(key) || !allLead && !it.leads(key) {
			break
		}
		room -= len(key)
	}
	return n
}

// leads reports whether a key of the first source is within the range, and comes before those of all others.
func (it *Iterator) leads(key []byte) bool {
	if len(it.sources) > 1 {
		if order := bytes.Compare(key, it.sources[1].key); order == 0 || order < 0 == it.bounds.Reverse {
			return false
		}
	}
	return !it.bounds.excludes(key)
}
