package keyindex

import (
	"math"
	"weak"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// liveCount is how many keys, cursors aside, have a value as of a run's end, in a log that begins at start.
type liveCount struct{ start, keys int64 }

// knownLive returns the count as of the last of runs, if it is known for that start.
func knownLive(runs []*Run, start int64) (int64, bool) {
	if len(runs) == 0 {
		return 0, true
	}
	count := runs[len(runs)-1].live.Load()
	return count.keys, count.start == start
}

// HasDeadRecords reports whether the runs' count shows an offset that is no key's value, in a log that begins
// at 0. It reads nothing, and false proves nothing.
func (ix *Index) HasDeadRecords() bool {
	live, known := knownLive(ix.Runs, 0)
	return known && live < ix.RunsEnd()
}

// A tally works out a new run's count from that of the runs before it, by looking up each of its keys there.
// Those come in order, so the lookups move forward through each run. They go in groups, whose cache misses overlap.
//
// Each key that is found costs a block. With as many of those as the runs have blocks, every save would read the whole
// index, as one count from nothing does. So a tally gives up then, unless the index is too large for such a count.
type tally struct {
	liveCount
	known   bool
	finds   int64 // It gives up after so many more.
	cursors []cursor
	group   []tallied
}

type tallied struct {
	key  string
	hash uint64
}

// newTally is for a run of up to so many entries. See Output for recountUpTo.
func newTally(runs []*Run, start, entries, recountUpTo int64) *tally {
	t := &tally{cursors: make([]cursor, len(runs)), finds: math.MaxInt64}
	switch before := Entries(runs); {
	case before+entries <= recountUpTo:
		t.finds = before / blockEntries
	case before <= recountUpTo: // The index is outgrowing that, so any count that was put off is due.
		_ = Guard(func() error { _, err := liveIn(runs, start); return err }) // Whoever asks for one meets the damage too.
	}
	t.start = start
	t.keys, t.known = knownLive(runs, start)
	for i, r := range runs {
		t.cursors[i].reset(r)
	}
	return t
}

// add notes a key and the kind of its last version. The key's bytes must stay as they are.
func (t *tally) add(key []byte, kind Kind) {
	if !t.known || batch.Reserved(key) {
		return
	}
	if kind.HasValue() {
		t.keys++
	}
	k := tallied{AsString(key), xxhash.Sum64(key)}
	for i := range t.cursors {
		t.cursors[i].run.prefetch(k.key, k.hash)
	}
	t.group = append(t.group, k)
	if len(t.group) == lookahead/4 {
		t.subtractReplaced()
	}
}

// subtractReplaced gives the count up if it meets damage, which whoever then asks for one meets too.
func (t *tally) subtractReplaced() {
	err := Guard(func() error {
		for _, k := range t.group {
			replaced, err := t.latest(k)
			if err != nil {
				return err
			}
			if replaced.Kind != 0 {
				t.finds--
			}
			if replaced.Live(t.start) {
				t.keys--
			}
		}
		return nil
	})
	t.group, t.known = t.group[:0], t.known && err == nil && t.finds >= 0
}

func (t *tally) latest(k tallied) (v Version, err error) {
	for i := len(t.cursors) - 1; i >= 0 && v.Kind == 0 && err == nil; i-- {
		var may bool
		may, err = t.cursors[i].run.mayHave(k.key, k.hash)
		if may {
			v, err = t.cursors[i].latest(k.key, math.MaxInt64)
		}
	}
	return v, err
}

func (t *tally) finish(h *Header) {
	t.subtractReplaced()
	if t.known {
		h.Live, h.LiveStart = t.keys, t.start
	}
}

// Counter counts live keys, cursors aside. It starts from the last run's count, and goes on from its last
// answer where it can, so that writes need not look up what they replace. The zero value is ready.
type Counter struct {
	link       uint64
	memtable   weak.Pointer[Memtable] // the first, which a counter must not keep from being freed
	start, end int64
	layer      int    // the memtable reached
	entries    uint32 // how many of its entries are counted
	live       int64
}

// Count returns the number of keys that have a value in the log from start to end. After the start has moved,
// or a tally has given up, it reads all runs once.
func (c *Counter) Count(ix *Index, start, end int64) (int64, error) {
	if c.link != ix.lastLink() || c.memtable.Value() != ix.Memtables[0] || c.start != start || c.end > end || c.layer >= len(ix.Memtables) {
		live, err := liveIn(ix.Runs, start)
		if err != nil {
			return 0, err
		}
		*c = Counter{link: ix.lastLink(), memtable: weak.Make(ix.Memtables[0]), start: start, live: live}
	}
	for c.end = end; ; c.layer, c.entries = c.layer+1, 0 {
		d, below := ix.Memtables[c.layer], Index{ix.Runs, ix.Memtables[:c.layer]}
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
		replaced, err = below.Latest(AsString(key), e.offset)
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

func liveIn(runs []*Run, start int64) (int64, error) {
	live, known := knownLive(runs, start)
	if known {
		return live, nil
	}
	live = 0
	err := (&Index{Runs: runs}).EachLive(start, math.MaxInt64, func(Version) { live++ })
	if err == nil {
		runs[len(runs)-1].live.Store(&liveCount{start, live})
	}
	return live, err
}

// EachLive visits the latest version of every key, cursors aside, that has a value in the log from
// start to end.
func (ix *Index) EachLive(start, end int64, visit func(Version)) error {
	it, plain := ix.Iterate(Range{}, end), Page{Size: blockEntries}
	for it.Next() {
		if it.Version.Live(start) && !batch.Reserved(it.Key) {
			visit(it.Version)
		}
		plain.Reset()
		it.TakePlain(&plain, start)
		for i := range plain.Entries {
			visit(plain.Entries[i].Version)
		}
	}
	return it.Err()
}
