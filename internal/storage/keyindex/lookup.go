package keyindex

import (
	"slices"
	"sort"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Latest returns the key's last version below end, or the zero Version.
func (ix *Index) Latest(key string, end int64) (Version, error) {
	if v := ix.latestInMemory(key, end); v.Kind != 0 {
		return v, nil
	}
	hash := xxhash.Sum64String(key)
	for _, r := range slices.Backward(ix.Runs) {
		if v, err := r.latest(key, hash, end); v.Kind != 0 || err != nil {
			return v, err
		}
	}
	return Version{}, nil
}

func (ix *Index) latestInMemory(key string, end int64) Version {
	for i := len(ix.Memtables) - 1; i >= 0; i-- {
		d := ix.Memtables[i]
		if v := d.latest(d.find(key), end); v.Kind != 0 {
			return v
		}
	}
	return Version{}
}

// Certainty is how far a Guess can be trusted.
type Certainty uint8

// The kinds of answer.
const (
	// Exact is what Latest returns.
	Exact Certainty = iota
	// IfKeyMatches has only an offset. If the record there has the key, it is the key's latest.
	IfKeyMatches
	// Unknown leaves the answer to Latest.
	Unknown
)

// Guess is Latest from the runs' hash tables alone, for a caller that will read the record anyway.
func (ix *Index) Guess(key string, end int64) (Version, Certainty) {
	if len(ix.Runs) == 0 {
		return ix.latestInMemory(key, end), Exact
	}
	hash := xxhash.Sum64String(key)
	var shards [8]*shard // These are of the newest runs, whose cache misses overlap.
	for i := range min(len(ix.Runs), len(shards)) {
		shards[i] = ix.Runs[len(ix.Runs)-1-i].prefetch(key, hash)
	}
	if v := ix.latestInMemory(key, end); v.Kind != 0 {
		return v, Exact
	}
	for i := range ix.Runs {
		r := ix.Runs[len(ix.Runs)-1-i]
		if r.old != nil {
			v, err := r.latest(key, hash, end)
			if err != nil {
				return v, Unknown
			}
			return v, Exact
		}
		s := shards[min(i, len(shards)-1)]
		if i >= len(shards) {
			s = r.shardOf(key)
		}
		switch offset, err := r.probe(s, hash); {
		case err != nil || offset == crowded || offset >= end:
			return Version{}, Unknown
		case offset != absent:
			return Version{Offset: offset, Generation: partition.NoHint}, IfKeyMatches
		}
	}
	return Version{}, Exact
}

// Versions appends to page, until that is full, the key's versions in [from, end). They come oldest first, or
// with reverse newest first. Those that an erasure covers are among them.
func (ix *Index) Versions(page []Version, key string, from, end int64, reverse bool) (_ []Version, err error) {
	hash, layers := xxhash.Sum64String(key), len(ix.Runs)+len(ix.Memtables)
	for n := 0; n < layers && len(page) < cap(page) && err == nil; n++ {
		i := n
		if reverse {
			i = layers - 1 - n
		}
		if i < len(ix.Runs) {
			page, err = ix.Runs[i].appendVersions(page, key, hash, from, end, reverse)
		} else {
			d := ix.Memtables[i-len(ix.Runs)]
			page = d.appendVersions(page, d.find(key), from, end, reverse)
		}
	}
	return page, err
}

// EachValueIn visits the key of each value written in [from, end), and reports whether it could: it goes by the
// memtables alone.
func (ix *Index) EachValueIn(from, end int64, visit func(key []byte)) bool {
	if from < ix.RunsEnd() {
		return false
	}
	for _, d := range ix.Memtables {
		n := d.entries.len.Load()
		first := sort.Search(int(n), func(i int) bool { return d.entries.at(uint32(i)+1).offset >= from })
		for id := uint32(first) + 1; id <= n && d.entries.at(id).offset < end; id++ {
			if e := d.entries.at(id); e.kind.HasValue() {
				visit(d.key(e.key))
			}
		}
	}
	return true
}

// mayHave asks the hash table. False is certain.
func (r *Run) mayHave(key string, hash uint64) (bool, error) {
	if r.old != nil {
		_, last, err := r.old.Ends(key)
		return last.Kind != 0, err
	}
	offset, err := r.probe(r.shardOf(key), hash)
	return err == nil && offset != absent, err
}

// cursors spares a lookup the allocation of a block.
var cursors = sync.Pool{New: func() any { return new(cursor) }}

func borrowCursor(r *Run) *cursor {
	c := cursors.Get().(*cursor)
	c.reset(r)
	return c
}

func (c *cursor) giveBack() {
	c.run = nil
	if c.small() {
		cursors.Put(c)
	}
}

func (r *Run) latest(key string, hash uint64, end int64) (Version, error) {
	if end <= r.From {
		return Version{}, nil
	}
	if r.old != nil && end >= r.End {
		_, last, err := r.old.Ends(key)
		return r.old.version(last), err
	}
	if may, err := r.mayHave(key, hash); !may {
		return Version{}, err
	}
	c := borrowCursor(r)
	defer c.giveBack()
	return c.latest(key, end)
}

func (r *Run) appendVersions(page []Version, key string, hash uint64, from, end int64, reverse bool) ([]Version, error) {
	if end <= r.From || from >= r.End {
		return page, nil
	}
	if may, err := r.mayHave(key, hash); !may {
		return page, err
	}
	c := borrowCursor(r)
	defer c.giveBack()
	var more bool
	if reverse {
		c.seek(key, end)
		more = c.move(true)
	} else {
		more = c.seek(key, from)
	}
	for ; more && len(page) < cap(page) && string(c.key()) == key; more = c.move(reverse) {
		v := c.version()
		if v.Offset < from || v.Offset >= end {
			break
		}
		page = append(page, v)
	}
	return page, c.err
}
