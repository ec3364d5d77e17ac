package keyindex

import (
	"sort"

	"github.com/foldlog/foldlog/internal/storage/partition"
)

// cursor steps through a run's versions in either direction. It may stand one beyond either end. What it
// shows is its own copy, which lasts until it moves to another block.
type cursor struct {
	run *Run
	block
	n   int64 // the block's number, or -1 before any is loaded
	i   int
	err error
}

func (c *cursor) reset(r *Run) { c.run, c.n, c.i, c.entries, c.err = r, -1, 0, c.entries[:0], nil }

func (c *cursor) valid() bool { return uint(c.i) < uint(len(c.entries)) }

func (c *cursor) key() []byte { return c.keyAt(c.i) }

func (c *cursor) version() Version { return c.versionAt(c.i) }

func (c *cursor) versionAt(i int) Version {
	v := Version{Offset: c.entries[i].offset, Kind: c.entries[i].kind, Generation: partition.NoHint}
	if len(c.hints) > 0 {
		v.Hint, v.Generation = c.hints[i], c.run.Generation
	}
	return v
}

func (c *cursor) loadBlock(n int64) bool {
	if c.n != n && c.err == nil {
		c.n, c.err = n, c.run.load(n, &c.block)
	}
	if c.err == nil && len(c.entries) == 0 {
		c.err = ErrDamaged
	}
	if c.err != nil {
		c.entries = c.entries[:0]
	}
	return c.err == nil
}

// move goes to the next version, or with reverse to the one before, and reports whether there is one.
func (c *cursor) move(reverse bool) bool {
	if reverse {
		c.i--
	} else {
		c.i++
	}
	return c.valid() || c.crossBlock()
}

func (c *cursor) crossBlock() bool {
	switch {
	case c.i < 0 && c.n > 0:
		c.loadBlock(c.n - 1)
		c.i = len(c.entries) - 1
	case c.i >= 0 && c.n+1 < c.run.blocks():
		c.loadBlock(c.n + 1)
		c.i = 0
	}
	return c.valid()
}

// seekEnd goes beyond the last version.
func (c *cursor) seekEnd() {
	if n := c.run.blocks(); n > 0 {
		c.loadBlock(n - 1)
	}
	c.i = len(c.entries)
}

// seek goes to the first version at or after the given one, and reports whether there is one.
func (c *cursor) seek(key string, offset int64) bool {
	below := func(i int) bool { return before(c.keyAt(i), c.entries[i].offset, key, offset) }
	if c.run.blocks() == 0 || c.err != nil {
		return false
	}
	if len(c.entries) == 0 || !below(0) || below(len(c.entries)-1) {
		var n int64
		n, c.err = c.run.search(key, offset)
		c.loadBlock(n)
	}
	// The search is right if the checked blocks bear it out. It may be one too late at the start of a shard.
	for c.err == nil && c.n > 0 && !below(0) {
		c.loadBlock(c.n - 1)
	}
	for c.err == nil && c.n+1 < c.run.blocks() && below(len(c.entries)-1) {
		c.loadBlock(c.n + 1)
	}
	c.i = sort.Search(len(c.entries), func(i int) bool { return !below(i) })
	return c.valid()
}

// latest returns the key's last version below end, or the zero Version.
func (c *cursor) latest(key string, end int64) (Version, error) {
	c.seek(key, end)
	if c.move(true) && string(c.key()) == key {
		return c.version(), nil
	}
	return Version{}, c.err
}
