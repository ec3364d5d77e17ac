package keyindex

import (
	"bytes"
	"math"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/base/prefetch"
)

// Range is the keys in [From, To), where a To of "" leaves that side open. Reverse takes the last key first.
type Range struct {
	From, To string
	Reverse  bool
}

// Iterator visits an index's keys in byte order, deleted and reserved ones too.
type Iterator struct {
	// Key is the current key, until the next call of Next.
	Key []byte
	// Version is its last below the end that Iterate was given, or the zero Version.
	Version Version

	bounds  Range
	end     int64
	sources []*source // They are sorted by their keys, and for one key newest first.
	taken   int       // So many of them stand at Key.
	err     error
}

// A source is one layer's keys, or some of a memtable's, each with its last version below the iterator's end.
type source struct {
	key     []byte
	version Version
	rank    int

	memtable *Memtable
	ids      []uint32 // These keys are still to come.

	cursor        // It stands on the first version after key.
	own    []byte // This holds key once the cursor has left its block.
}

// Iterate returns an iterator that stands before the first key of a range.
func (ix *Index) Iterate(bounds Range, end int64) *Iterator {
	it := &Iterator{bounds: bounds, end: end}
	add := func(s *source) {
		s.rank = len(it.sources)
		it.sources = append(it.sources, s)
	}
	for _, r := range ix.Runs {
		if r.From < end && !r.endsBefore(bounds.From) {
			s := runSources.Get().(*source)
			s.reset(r)
			s.seekStart(bounds)
			add(s)
		}
	}
	for _, d := range ix.Memtables {
		for _, ids := range d.ordered() {
			add(&source{memtable: d, ids: d.within(ids, bounds)})
		}
	}
	it.taken = len(it.sources)
	return it
}

// runSources spares a short scan the allocation of a block for each run.
var runSources = sync.Pool{New: func() any { return new(source) }}

func (s *source) recycle() {
	if s.memtable == nil && s.small() {
		s.run = nil
		runSources.Put(s)
	}
}

// Close ends the use of the iterator and of its Key, and lets another use its memory. It is optional.
func (it *Iterator) Close() {
	for _, s := range it.sources {
		s.recycle()
	}
	it.sources, it.taken, it.Key = nil, 0, nil
}

func (c *cursor) seekStart(bounds Range) {
	switch {
	case !bounds.Reverse:
		c.seek(bounds.From, 0)
		return
	case bounds.To == "":
		c.seekEnd()
	default:
		c.seek(bounds.To, 0)
	}
	c.move(true)
}

// Next moves to the next key. When it returns false, check Err.
func (it *Iterator) Next() bool {
	it.Key = nil
	for ; it.taken > 0; it.taken-- {
		if i := it.taken - 1; it.step(it.sources[i]) {
			it.sink(i)
		} else {
			it.sources[i].recycle()
			it.sources = slices.Delete(it.sources, i, i+1)
		}
	}
	if len(it.sources) == 0 || it.err != nil {
		return false
	}
	first := it.sources[0]
	if it.bounds.excludes(first.key) {
		return false
	}
	it.Key, it.Version, it.taken = first.key, first.version, 1
	for ; it.taken < len(it.sources) && bytes.Equal(it.sources[it.taken].key, it.Key); it.taken++ {
		if it.Version.Kind == 0 {
			it.Version = it.sources[it.taken].version
		}
	}
	return true
}

// excludes reports whether a key lies beyond the range, in its direction.
func (b *Range) excludes(key []byte) bool {
	if b.Reverse {
		return b.From != "" && string(key) < b.From
	}
	return b.To != "" && string(key) >= b.To
}

// Err is what stopped Next, if not the last key.
func (it *Iterator) Err() error { return it.err }

// sink moves a source back to its place among those after it, which are in order.
func (it *Iterator) sink(i int) {
	for s := it.sources; i+1 < len(s); i++ {
		order := bytes.Compare(s[i].key, s[i+1].key)
		if order == 0 && s[i].rank > s[i+1].rank || order != 0 && order < 0 != it.bounds.Reverse {
			return
		}
		s[i], s[i+1] = s[i+1], s[i]
	}
}

func (it *Iterator) step(s *source) bool {
	if s.memtable != nil {
		return s.stepMemtable(it.end, it.bounds.Reverse)
	}
	more := s.valid()
	if more {
		s.stepRun(it.end, it.bounds.Reverse)
	}
	if s.err != nil {
		it.err = s.err
	}
	return more
}

func (s *source) stepMemtable(end int64, reverse bool) bool {
	n := len(s.ids)
	if n == 0 {
		return false
	}
	d, id, near, far := s.memtable, s.ids[0], lookahead/2, lookahead
	if reverse {
		id, near, far = s.ids[n-1], n-1-near, n-1-far
	}
	if n > lookahead {
		prefetch.Value(d.keys.at(s.ids[far]))
		d.prefetchKey(s.ids[near])
	}
	if reverse {
		s.ids = s.ids[:n-1]
	} else {
		s.ids = s.ids[1:]
	}
	s.key, s.version = d.key(id), d.latest(id, end)
	return true
}

// stepRun takes the key that the cursor stands on, and moves the cursor past its versions.
func (s *source) stepRun(end int64, reverse bool) {
	direction, entries, i := 1, s.entries, s.i
	if reverse {
		direction = -1
	}
	s.key = s.keyAt(i)
	chosen := -1
	for e := entries[i]; uint(i) < uint(len(entries)) && entries[i].start == e.start && entries[i].end == e.end; i += direction {
		if entries[i].offset < end && i > chosen {
			chosen = i
		}
	}
	s.i, s.version = i, Version{}
	if chosen >= 0 {
		s.version = s.versionAt(chosen)
	}
	if !s.valid() {
		s.leaveBlock(end, reverse)
	}
}

// leaveBlock finishes a key that ends its block. If its versions go on, it seeks, since there may be millions.
func (s *source) leaveBlock(end int64, reverse bool) {
	s.own = append(s.own[:0], s.key...)
	s.key = s.own
	if !s.crossBlock() || !bytes.Equal(s.cursor.key(), s.key) {
		return
	}
	key := AsString(s.key)
	s.version, _ = s.latest(key, end) // The cursor keeps the error.
	if reverse {
		s.seek(key, 0)
		s.move(true)
	} else {
		s.seek(key, math.MaxInt64)
	}
}
