package state

import (
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// A scan goes a page at a time, so that the cache misses of a page's records overlap, and so that
// no user code runs while faults are being caught. Pages start small, for short scans.
const (
	firstPage = 2
	fullPage  = 32
	keysPage  = 128
	pageBytes = 256 << 10
)

// Scanner visits the keys that have a value, in byte order.
type Scanner struct {
	state    *State
	asOf     AsOf
	clock    scanClock
	wanted   keyindex.Range
	reserved bool

	index  *keyindex.Index // that keys belongs to
	keys   *keyindex.Iterator
	last   []byte // The pages so far end with this key, unless it is nil.
	streak streak
	done   bool

	page  keyindex.Page
	spots []partition.Spot // These are where the page's records lie.
	next  int              // This is the first entry that has not been fetched.

	scratch [256]byte
}

// Scan returns a scanner, which leaves out foldlog's own keys. The state must stay pinned.
func (s *State) Scan(wanted keyindex.Range, asOf AsOf) *Scanner {
	page := keyindex.Page{Size: firstPage, Named: asOf.Time != AnyTime}
	return &Scanner{state: s, asOf: asOf, clock: s.newScanClock(), wanted: wanted, page: page}
}

// Cursors gives use the record of each cursor.
func (s *State) Cursors(use RecordFunc) error {
	sc := s.Scan(keyindex.Range{From: batch.CursorPrefix, To: PrefixEnd(batch.CursorPrefix)}, s.Now())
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
	page := &sc.page
	if sc.next == len(page.Entries) {
		if sc.done {
			return false, nil
		}
		if err := sc.state.withIndex(sc.list); err != nil {
			return false, err
		}
		page.Size = min(2*page.Size, fullPage)
		_ = vfs.Guard(sc.locate) // Fetch does without the hints.
	}
	if sc.asOf.Time != AnyTime && sc.next < len(page.Entries) {
		l := &page.Entries[sc.next]
		sc.next++
		_, err := sc.state.Get(string(page.Names[l.Start:l.End]), sc.asOf, use)
		return err == nil, err
	}
	err := vfs.Guard(func() error { return sc.fetch(use) })
	if err != nil {
		return false, sc.state.asDamage(sc.current(), err)
	}
	return true, nil
}

// Keys is Page for a caller that needs no more than the keys and their offsets. The keys lie in names, and the
// entries last until the next call. Of the present it reads only the records that have a deadline. Of the past, the
// index may name records that were erased.
func (sc *Scanner) Keys() (names string, _ []keyindex.Listed, more bool, err error) {
	if !sc.present() {
		page := keyindex.Page{Named: true}
		more, err = sc.Page(func(r batch.Record) { page.Add(r.Key, keyindex.Version{Offset: r.Offset}) })
		return string(page.Names), page.Entries, more, err
	}
	page := &sc.page
	page.Named = true
	if err := sc.state.withIndex(sc.list); err != nil {
		return "", nil, false, err
	}
	page.Size = min(4*page.Size, keysPage)
	names = string(page.Names)
	if !page.Expiring {
		return names, page.Entries, !sc.done, nil
	}
	kept := page.Entries[:0]
	for _, l := range page.Entries {
		shown := true
		if l.Kind == keyindex.Expiring {
			shown, err = sc.state.show(names[l.Start:l.End], l.Version, sc.asOf, func(batch.Record) {})
			if err != nil {
				return names, kept, false, err
			}
		}
		if shown {
			kept = append(kept, l)
		}
	}
	return names, kept, !sc.done, nil
}

func (sc *Scanner) present() bool { return sc.asOf.End == sc.state.End && sc.asOf.Time == AnyTime }

// Close ends the scan, and lets another use its memory. It is optional.
func (sc *Scanner) Close() {
	if sc.keys != nil {
		sc.keys.Close()
	}
}

// skip leaves out the keys in a range that holds the iterator's key, and reports whether any are left.
func (sc *Scanner) skip(ix *keyindex.Index, v vacancy) bool {
	bounds := sc.wanted
	if bounds.Reverse {
		bounds.To = v.from
	} else {
		bounds.From = v.to
	}
	sc.Close()
	sc.keys = ix.Iterate(bounds, sc.asOf.End)
	return !bounds.Reverse || bounds.To != ""
}

// resume starts on an index after the last page, and reports whether any keys are left.
func (sc *Scanner) resume(ix *keyindex.Index) bool {
	sc.index, sc.streak.count, sc.streak.leading = ix, 0, false
	if sc.last == nil {
		bounds := sc.wanted
		if sc.present() && !sc.reserved && !bounds.Reverse {
			bounds.From = sc.streak.begin(sc.state, bounds.From)
		}
		sc.keys = ix.Iterate(bounds, sc.asOf.End)
		return true
	}
	return sc.skip(ix, vacancy{string(sc.last), string(sc.last) + "\x00"})
}

// list fills the page from the index. If it fails, it can be run again on another.
func (sc *Scanner) list(ix *keyindex.Index) error {
	page := &sc.page
	page.Reset()
	sc.next = 0
	more := ix == sc.index || sc.resume(ix)
	s, present := sc.state, sc.present()
	start := s.Start()
	plainFrom := start // No erasure covers a value from here on.
	if !present {
		plainFrom = max(start, s.ErasureEnd)
	}
	for more && !page.Full() {
		it := sc.keys
		more = it.Next()
		switch v := &it.Version; {
		case !more:
		case batch.Reserved(it.Key) != sc.reserved:
			more = sc.skip(ix, vacancy{batch.ReservedPrefix, PrefixEnd(batch.ReservedPrefix)})
		case v.Live(start) || sc.asOf.Time != AnyTime:
			sc.streak.end(s)
			if !present && v.Offset+1 < s.ErasureEnd && sc.asOf.Time == AnyTime {
				if at, err := ix.ErasedAt(string(it.Key), s.End); err != nil {
					return err
				} else if at > v.Offset {
					continue
				}
			}
			page.Add(it.Key, *v)
			if !sc.reserved {
				it.TakePlain(page, plainFrom)
			}
		case present && !sc.reserved:
			if vacant, ok := sc.streak.pass(s, it.Key); ok {
				more = sc.skip(ix, vacant)
			}
		}
	}
	if err := sc.keys.Err(); err != nil {
		return err
	}
	sc.streak.end(s)
	sc.done, sc.last = !more, append(slices.Grow(sc.last[:0], 1), sc.keys.Key...)
	return nil
}

// locate starts loading the page's records. It must run under vfs.Guard, and has set every spot before it can fault.
func (sc *Scanner) locate() error {
	log, page := sc.state.Log(), sc.page.Entries
	sc.spots = slices.Grow(sc.spots[:0], len(page))[:len(page)]
	for i := range page {
		log.Aim(&sc.spots[i], page[i].Offset, page[i].Hint, page[i].Generation)
	}
	partition.PrefetchAll(sc.spots)
	return nil
}

// current returns the version that is being fetched, with its hint, for an error to name the place.
func (sc *Scanner) current() keyindex.Version {
	v := sc.page.Entries[sc.next].Version
	v.Hint = sc.spots[sc.next].Hint()
	return v
}

// fetch must run under vfs.Guard.
func (sc *Scanner) fetch(use RecordFunc) error {
	s, log := sc.state, sc.state.Log()
	var r batch.Record
	for bytes := 0; sc.next < len(sc.page.Entries) && bytes < pageBytes; sc.next++ {
		found, err := log.FetchSpot(&sc.spots[sc.next], s.opts.Cache, sc.scratch[:], &r)
		switch {
		case err != nil:
			return err
		case !found && sc.present():
			return s.missing(sc.current())
		case found && (r.Headers == nil || !sc.expired(&r)):
			use(r)
			bytes += len(r.Value)
		}
	}
	return nil
}
