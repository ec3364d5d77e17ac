package fold

import (
	"iter"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/store"
)

// scans is what a Tx keeps for ScanWith. A Tx that never scans pays nothing for it.
type scans struct {
	sorted []*entry      // These are the first entries of Tx.order, by key.
	spans  []commit.Span // The commit expects Target to have these still.
	known  map[commit.Span]bool
}

// ScanWith is store.Table.ScanWith on Target, with the writes that tx has when the loop begins. The loop
// may write. A record that is not committed yet has the Offset store.Absent, and no Time.
//
// If anyone else puts or deletes a key in the part of the range that the loop has covered, the
// uncommitted events are applied again.
func (tx *Tx) ScanWith(opts store.ScanOptions) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		s := txScan{tx: tx, opts: opts, yield: yield, span: spanOf(opts)}
		if s.span.To != "" && s.span.From >= s.span.To {
			return
		}
		s.own = tx.writtenIn(s.span)
		if opts.Reverse {
			slices.Reverse(s.own)
		}
		defer func() { tx.expectSpan(s.span) }() // Even a panic of the loop's body rests on what it was given.
		s.run()
	}
}

func spanOf(opts store.ScanOptions) commit.Span {
	to := state.PrefixEnd(opts.Prefix)
	if to == "" || opts.To != "" && opts.To < to {
		to = opts.To
	}
	return commit.Span{From: max(opts.Prefix, opts.From), To: to, Newest: store.Absent}
}

// writtenIn returns a copy of the entries in a range that have been written, by key.
func (tx *Tx) writtenIn(span commit.Span) (written []entry) {
	const fewEntries = 16 // Up to so many are inserted, and more are sorted in.
	find := func(key string) int {
		i, _ := slices.BinarySearchFunc(tx.scans.sorted, key, func(e *entry, key string) int { return strings.Compare(e.key, key) })
		return i
	}
	if added := tx.order[len(tx.scans.sorted):]; len(added) > fewEntries {
		tx.scans.sorted = append(tx.scans.sorted, added...)
		slices.SortFunc(tx.scans.sorted, func(a, b *entry) int { return strings.Compare(a.key, b.key) })
	} else {
		for _, e := range added {
			tx.scans.sorted = slices.Insert(tx.scans.sorted, find(e.key), e)
		}
	}
	for _, e := range tx.scans.sorted[find(span.From):] {
		if span.To != "" && e.key >= span.To {
			break
		}
		tx.readBytes += recordOverhead // A commit comes before this work grows with the square of the events.
		if e.written {
			written = append(written, *e)
		}
	}
	return written
}

func (tx *Tx) expectSpan(span commit.Span) {
	if tx.target == nil || tx.readErr != nil || tx.scans.known[span] {
		return
	}
	if tx.scans.known == nil {
		tx.scans.known = make(map[commit.Span]bool)
	}
	tx.scans.known[span] = true
	tx.scans.spans = append(tx.scans.spans, span)
	tx.readBytes += int64(len(span.From) + len(span.To) + recordOverhead)
}

// A txScan is one loop over Tx.ScanWith. It merges the transaction's writes into a scan of Target.
type txScan struct {
	tx    *Tx
	opts  store.ScanOptions
	yield func(store.Record, error) bool
	own   []entry     // These are still to come, in the scan's order.
	span  commit.Span // This is what the loop has relied on Target for.
}

func (s *txScan) run() {
	if s.tx.target != nil && !s.mergeTarget() {
		return
	}
	for len(s.own) > 0 && s.giveOwn() {
	}
}

// mergeTarget gives all up to the last key of Target, and reports whether the loop wants more.
func (s *txScan) mergeTarget() bool {
	for r, err := range s.tx.target.ScanWith(s.opts) {
		if err != nil {
			s.tx.readErr = err
			s.yield(r, err)
			return false
		}
		for len(s.own) > 0 && s.own[0].key != r.Key && s.own[0].key < r.Key != s.opts.Reverse {
			if !s.giveOwn() {
				return false
			}
		}
		s.span.Keys, s.span.Newest = s.span.Keys+1, max(s.span.Newest, r.Offset)
		s.tx.readBytes += int64(len(r.Key) + len(r.Value) + recordOverhead)
		replaced := len(s.own) > 0 && s.own[0].key == r.Key
		if replaced && !s.giveOwn() || !replaced && !s.give(r) {
			return false
		}
	}
	return true
}

func (s *txScan) giveOwn() bool {
	e := &s.own[0]
	s.own = s.own[1:]
	if !e.exists {
		return true
	}
	r := store.Record{Key: e.key, Offset: store.Absent}
	if !s.opts.KeysOnly {
		r.Value = clone(e.value)
	}
	return s.give(r)
}

// give ends the span at r if the loop does not come back for more.
func (s *txScan) give(r store.Record) (more bool) {
	defer func() {
		if !more && s.opts.Reverse {
			s.span.From = r.Key
		} else if !more {
			s.span.To = r.Key + "\x00"
		}
	}()
	return s.yield(r, nil)
}
