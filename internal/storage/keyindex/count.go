package keyindex

import "github.com/foldlog/foldlog/internal/format/batch"

// Counter counts live keys, cursors aside. It goes on from its last answer where it can, so that
// writes need not look up what they replace. The zero value is ready.
type Counter struct {
	index      *Index
	start, end int64
	layer      int    // the memtable reached
	entries    uint32 // how many of its entries are counted
	live       int64
}

// Count returns the number of keys that have a value in the log from start to end.
func (c *Counter) Count(ix *Index, start, end int64) (int64, error) {
	if c.index != ix || c.start != start || c.end > end {
		live, err := ix.Snapshot.liveFrom(start)
		if err != nil {
			return 0, err
		}
		*c = Counter{index: ix, start: start, live: live}
	}
	for c.end = end; ; c.layer, c.entries = c.layer+1, 0 {
		d, below := ix.Memtables[c.layer], Index{ix.Snapshot, ix.Memtables[:c.layer]}
		for n := d.entries.len.Load(); c.entries < n; c.entries++ {
			e := d.entries.at(c.entries + 1)
			if e.offset >= end {
				return c.live, nil
			}
			if err := c.count(d, e, &below); err != nil {
				return 0, err
			}
		}
		if c.layer == len(ix.Memtables)-1 {
			return c.live, nil
		}
	}
}

func (c *Counter) count(d *Memtable, e *memtableEntry, below *Index) (err error) {
	key := d.key(e.key)
	if batch.Reserved(key) {
		return nil
	}
	replaced := d.version(d.entry(e.previous))
	if e.previous == 0 {
		replaced, err = below.Latest(view(key), e.offset)
		if err != nil {
			return err
		}
	}
	if replaced.Live(c.start) {
		c.live--
	}
	if d.version(e).Live(c.start) {
		c.live++
	}
	return nil
}

func (s *Snapshot) liveFrom(start int64) (live int64, err error) {
	switch {
	case s == nil:
		return 0, nil
	case start <= s.Start:
		return s.Live, nil
	}
	err = (&Index{Snapshot: s}).EachLive(start, s.End, func(Version) { live++ })
	return live, err
}

// EachLive visits the latest version of every key, cursors aside, that has a value in the log from
// start to end.
func (ix *Index) EachLive(start, end int64, visit func(Version)) error {
	it := ix.iterateOnce()
	for it.Next() {
		v, err := it.Latest(end)
		if err != nil {
			return err
		}
		if v.Live(start) && !batch.Reserved(it.Key) {
			visit(v)
		}
	}
	return it.Err()
}
