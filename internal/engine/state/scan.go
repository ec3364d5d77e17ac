package state

import (
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// A scan goes a page at a time, so that the cache misses of a page's records overlap, and so that
// no user code runs while faults are being caught. Pages start small, for short scans.
const (
	firstPage = 8
	fullPage  = 32
	pageBytes = 256 << 10
)

// Scanner visits the keys that have a value, in byte order.
type Scanner struct {
	state    *State
	asOf     AsOf
	from, to string // from moves on with each page; to is "" for no bound
	reserved bool

	index    *keyindex.Index // that keys belongs to
	keys     *keyindex.Iterator
	done     bool
	size     int
	versions []keyindex.Version // the page, as of Now
	names    []string           // the page, as of any other point
	next     int
}

// Scan returns a scanner over [from, to), which leaves out foldlog's own keys. The state must stay pinned.
func (s *State) Scan(from, to string, asOf AsOf) *Scanner {
	return &Scanner{state: s, asOf: asOf, from: from, to: to, size: firstPage}
}

// Cursors gives use the record of each cursor.
func (s *State) Cursors(use RecordFunc) error {
	sc := s.Scan(batch.CursorPrefix, PrefixEnd(batch.CursorPrefix), s.Now())
	for sc.reserved = true; ; {
		if more, err := sc.Page(use); !more {
			return err
		}
	}
}

// PrefixEnd returns the first key after all that start with prefix, or "" if there is none.
func PrefixEnd(prefix string) string {
	for i := len(prefix) - 1; i >= 0; i-- {
		if prefix[i] < 0xff {
			return prefix[:i] + string([]byte{prefix[i] + 1})
		}
	}
	return ""
}

// Page gives use the next few records, and reports whether more may follow.
func (sc *Scanner) Page(use RecordFunc) (bool, error) {
	if sc.next == len(sc.versions)+len(sc.names) {
		if sc.done {
			return false, nil
		}
		if err := sc.state.withIndex(sc.list); err != nil {
			return false, err
		}
		sc.size = min(2*sc.size, fullPage)
	}
	if len(sc.names) > 0 {
		sc.next++
		_, err := sc.state.Get(sc.names[sc.next-1], sc.asOf, use)
		return err == nil, err
	}
	var at keyindex.Version
	err := vfs.Guard(func() error { return sc.fetch(&at, use) })
	return err == nil, sc.state.asDamage(at, err)
}

// list fills the page from the index. If it fails, it can be run again on another.
func (sc *Scanner) list(ix *keyindex.Index) error {
	if ix != sc.index {
		sc.index, sc.keys = ix, ix.Iterate(sc.from)
	}
	s, it := sc.state, sc.keys
	sc.versions, sc.names, sc.next = sc.versions[:0], sc.names[:0], 0
	for len(sc.versions)+len(sc.names) < sc.size {
		if !it.Next() || sc.to != "" && string(it.Key) >= sc.to {
			sc.done = it.Err() == nil
			return it.Err()
		}
		if batch.Reserved(it.Key) != sc.reserved {
			continue
		}
		if sc.asOf != s.Now() {
			sc.names = append(sc.names, string(it.Key))
		} else if v, err := it.Latest(s.End); err != nil {
			return err
		} else if v.Live(s.Start()) {
			sc.versions = append(sc.versions, v)
			s.Set.Prefetch(v.Offset, v.Batch, v.Position())
		}
	}
	sc.from = string(it.Key) + "\x00"
	return nil
}

// fetch must run under vfs.Guard. at is the version that it is reading.
func (sc *Scanner) fetch(at *keyindex.Version, use RecordFunc) error {
	log := sc.state.Log()
	var r batch.Record
	for bytes := 0; sc.next < len(sc.versions) && bytes < pageBytes; sc.next++ {
		*at = sc.versions[sc.next]
		found, err := log.Fetch(at.Offset, at.Hint, at.Generation, sc.state.opts.Cache, &r)
		if err != nil {
			return err
		}
		if !found {
			return sc.state.missing(*at)
		}
		use(r)
		bytes += len(r.Value)
	}
	return nil
}
