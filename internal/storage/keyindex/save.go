package keyindex

import (
	"cmp"
	"context"
	"slices"

	"github.com/foldlog/foldlog/internal/base/prefetch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// WriteRun writes the index's first memtable, which must be frozen, as a run. Extend puts it in its place.
// erasureEnd is one above the log's last erasure.
func (ix *Index) WriteRun(ctx context.Context, out Output, meta *logmeta.Meta, erasureEnd int64) (*Run, error) {
	d, end := ix.Memtables[0], ix.Memtables[1].Start
	h := Header{
		CopyID: meta.CopyID, Epoch: meta.Lineage.At(end), From: d.Start, End: end, FromLink: ix.lastLink(), EndLink: out.Env.NewID(),
		Start: meta.Start, Generation: d.generation, KeyRemovals: meta.Cleaning.KeyRemovals(), ErasureEnd: erasureEnd, LiveStart: -1,
	}
	if meta.Cleaning.MayMissDelete(d.Start) {
		h.KeyRemovals = -1 // It may have keys that have left the log.
	}
	return out.write(h, func(w *runWriter) error {
		tally := newTally(ix.Runs, meta.Start, d.Size().Records, out.RecountUpTo)
		var entries []*memtableEntry
		ids := d.allInOrder()
		for i, id := range ids {
			if i%lookahead == 0 {
				d.warm(ids[i:min(i+lookahead, len(ids))])
			}
			entries = entries[:0]
			for e := d.before(id, end); e != nil && e.offset >= meta.Start; e = d.entry(e.previous) {
				entries = append(entries, e)
			}
			key := d.key(id)
			for _, e := range slices.Backward(entries) {
				w.add(key, e.offset, e.kind)
			}
			if len(entries) > 0 {
				tally.add(key, entries[0].kind)
			}
			if i%4096 == 0 && cmp.Or(ctx.Err(), w.err) != nil {
				return ctx.Err()
			}
		}
		tally.finish(&w.Header)
		return nil
	})
}

// warm loads the bytes and the latest few entries of at most lookahead keys. It follows all their links in step, so that
// the cache misses overlap.
func (d *Memtable) warm(ids []uint32) {
	const versions = 8
	var links [lookahead]uint32
	for _, id := range ids {
		prefetch.Value(d.keys.at(id))
	}
	for i, id := range ids {
		links[i] = d.keys.at(id).latest.Load()
		prefetch.Bytes(d.key(id), 0)
	}
	next := links[:len(ids)]
	for range versions {
		for _, link := range next {
			prefetch.Value(d.entries.at(link))
		}
		older := next[:0]
		for _, link := range next {
			if previous := d.entries.at(link).previous; previous != 0 {
				older = append(older, previous)
			}
		}
		next = older
	}
}

// allInOrder returns the ids of a frozen memtable's keys, and leaves them for scans too.
func (d *Memtable) allInOrder() []uint32 {
	o := &d.order
	o.mu.Lock()
	defer o.mu.Unlock()
	if n := d.keys.len.Load(); len(o.parts) != 1 || o.len < n {
		o.parts, o.len = [][]uint32{d.sorted(0, n)}, n
	}
	return o.parts[0]
}
