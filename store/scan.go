package store

import (
	"iter"
	"slices"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// ScanOptions say which keys a scan gives, and how. The zero value is all of them, in byte order.
type ScanOptions struct {
	Prefix   string
	From, To string // [From, To) within Prefix; "" leaves a side open
	Reverse  bool   // last key first, at about the same speed
	KeysOnly bool   // Key and Offset alone; reads no value
	Borrow   bool   // Value and Headers last only until the loop's body returns
}

// Scan gives the live keys that start with prefix, in byte order, all as of one offset.
func (t *Table) Scan(prefix string) iter.Seq2[Record, error] {
	return t.ScanWith(ScanOptions{Prefix: prefix})
}

// Range is Scan over [from, to), where "" leaves a side open.
func (t *Table) Range(from, to string) iter.Seq2[Record, error] {
	return t.ScanWith(ScanOptions{From: from, To: to})
}

// ScanWith is Scan with options. A Key is always the caller's to keep.
func (t *Table) ScanWith(opts ScanOptions) iter.Seq2[Record, error] {
	return t.pinned(func(s *state.State, yield func(Record, error) bool) error { return t.scan(s, s.Now(), opts, yield) })
}

func (o *ScanOptions) bounds() keyindex.Range {
	to := state.PrefixEnd(o.Prefix)
	if to == "" || o.To != "" && o.To < to {
		to = o.To
	}
	return keyindex.Range{From: max(o.Prefix, o.From), To: to, Reverse: o.Reverse}
}

func (t *Table) scanKeys(scanner *state.Scanner, yield func(Record, error) bool) error {
	for states := t.states(); ; {
		names, page, more, err := scanner.Keys()
		for i := range page {
			if err := states.Closed(); err != nil {
				return err
			}
			if l := &page[i]; !yield(Record{Offset: l.Offset, Key: names[l.Start:l.End]}, nil) {
				return nil
			}
		}
		if !more {
			return err
		}
	}
}

func (t *Table) scan(s *state.State, asOf state.AsOf, opts ScanOptions, yield func(Record, error) bool) error {
	states, scanner := t.states(), s.Scan(opts.bounds(), asOf)
	defer scanner.Close()
	if opts.KeysOnly {
		return t.scanKeys(scanner, yield)
	}
	var page []Record
	var slab, values []byte
	add := func(raw batch.Record) {
		page = slices.Grow(page, 1)[:len(page)+1]
		switch r := &page[len(page)-1]; {
		case opts.Borrow:
			// The value is copied out of the mapping, where a later fault would kill the process.
			n := len(values)
			values = append(values, raw.Value...)
			r.borrow(&raw, values[n:len(values):len(values)], &slab)
		default:
			r.load(&raw, &slab)
		}
	}
	for {
		page, values = page[:0], values[:0]
		if opts.Borrow {
			values = slices.Grow(values, 1) // An empty value is not nil.
		}
		more, err := scanner.Page(add)
		if err != nil && len(page) > 0 {
			page = page[:len(page)-1] // A fault may have come while the last was being copied.
		}
		for i := range page {
			if err := states.Closed(); err != nil {
				return err
			}
			if !yield(page[i], nil) {
				return nil
			}
		}
		if !more {
			return err
		}
	}
}
