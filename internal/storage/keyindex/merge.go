package keyindex

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Merge writes neighbouring runs as one, and leaves out the versions that log no longer has. oldest says that
// no run lies before them. Replace puts it in their place.
func Merge(ctx context.Context, out Output, log partition.Extent, inputs []*Run, oldest bool) (*Run, error) {
	first, last, meta := inputs[0], inputs[len(inputs)-1], log.Meta
	count := last.live.Load()
	h := Header{
		CopyID: last.CopyID, Epoch: last.Epoch, From: first.From, End: last.End, FromLink: first.FromLink, EndLink: last.EndLink,
		Start: meta.Start, Generation: meta.Generation, KeyRemovals: meta.Cleaning.KeyRemovals(), ErasureEnd: last.ErasureEnd,
		Live: count.keys, LiveStart: count.start,
	}
	if count.start != meta.Start {
		h.LiveStart = -1
	}
	if !oldest && slices.ContainsFunc(inputs, func(r *Run) bool { return r.hasLostKeys(meta) }) {
		h.KeyRemovals = -1 // Their tombstones stay.
	}
	if first.old != nil {
		erasures, err := first.deriveErasures(ctx, out)
		if err != nil {
			return nil, err
		}
		defer erasures.Release()
		inputs = append([]*Run{erasures}, inputs...)
	}
	return out.write(h, func(w *runWriter) error {
		if oldest {
			w.loadPercent = tightPercent
		}
		m := merger{out: w, log: log, census: log.Census(), oldest: oldest}
		err := m.merge(ctx, inputs)
		if oldest {
			w.Live, w.LiveStart = m.live, meta.Start
		}
		return err
	})
}

// merger decides which versions a merge keeps.
//
// It drops a record that the log has lost, unless that is its key's last in these runs. That one says whether
// the key has a value as of their end, so it must hide what older runs have, and it is part of their count. A
// last tombstone goes once nothing is left for it to hide.
type merger struct {
	out    *runWriter
	log    partition.Extent
	census *partition.Census
	oldest bool
	live   int64

	key     []byte
	held    Version // This is the key's last so far.
	keptAny bool
}

func (m *merger) merge(ctx context.Context, inputs []*Run) error {
	type input struct {
		cursor
		rank int
	}
	var open []*input
	// sink keeps them by key, and for one key oldest first.
	sink := func() {
		for i := 0; i+1 < len(open); i++ {
			if order := bytes.Compare(open[i].key(), open[i+1].key()); order < 0 || order == 0 && open[i].rank < open[i+1].rank {
				return
			}
			open[i], open[i+1] = open[i+1], open[i]
		}
	}
	for rank, r := range inputs {
		in := &input{rank: rank}
		in.reset(r)
		if in.seek("", 0) {
			open = slices.Insert(open, 0, in)
			sink()
		} else if in.err != nil {
			return in.err
		}
	}
	for len(open) > 0 {
		in := open[0]
		e := &in.entries[in.i]
		m.take(in.key(), Version{Offset: e.offset, Kind: e.kind})
		switch {
		case in.i == 0 && cmp.Or(ctx.Err(), m.out.err) != nil:
			return ctx.Err()
		case in.move(false):
			sink()
		case in.err != nil:
			return in.err
		default:
			open = open[1:]
		}
	}
	m.flush(true)
	return nil
}

func (m *merger) take(key []byte, v Version) {
	another := !bytes.Equal(key, m.key)
	m.flush(another)
	if another {
		m.key, m.keptAny = append(m.key[:0], key...), false
	}
	m.held = v
}

// flush writes or drops the version that is held, now that it is known whether it is its key's last.
func (m *merger) flush(last bool) {
	v := &m.held
	if v.Kind == 0 || v.Offset < m.log.Start() || !m.keeps(v, last) {
		return
	}
	m.out.add(m.key, v.Offset, v.Kind)
	m.keptAny = true
	if last && v.Kind.HasValue() && !batch.Reserved(m.key) {
		m.live++
	}
}

func (m *merger) keeps(v *Version, last bool) bool {
	needed := m.keptAny || !m.oldest
	if v.Kind.HasValue() {
		needed = !isDerived(m.key)
	}
	return last && needed || m.census.MayHave(v.Offset)
}
