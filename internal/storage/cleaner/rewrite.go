package cleaner

import (
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// replace swaps in what the group's plans keep. On a full disk it takes the segments one at a time,
// and passes over those whose output does not fit even so, since later ones may free the room.
func (r *round) replace(g group) error {
	// Without the erasure, what it covers in a segment that was passed over would show again.
	waits := r.noRoom != nil && slices.ContainsFunc(g.plans, func(p *plan) bool { return p.dropsErasure })
	if !waits {
		err := r.WithRoom(func() error { return r.swap(g) })
		if !errors.Is(err, errs.ErrNoSpace) || errors.Is(err, errs.ErrOutcomeUnknown) {
			return err
		}
		if len(g.plans) == 1 {
			r.noRoom = err
		}
	}
	for i := 0; i < len(g.plans) && len(g.plans) > 1; i++ {
		if err := r.replace(group{plans: g.plans[i : i+1]}); err != nil {
			return err
		}
	}
	return nil
}

// swap writes the group again if retention takes a part of it meanwhile, so that expired records leave the
// disk. It does so only once, or on a busy table it would never end.
func (r *round) swap(g group) error {
	err := r.rewrite(g, true)
	if errors.Is(err, partition.ErrInputExpired) {
		return r.rewrite(g, false)
	}
	return err
}

func (r *round) rewrite(g group, strict bool) error {
	if !g.changed() {
		return nil
	}
	inputs := make([]segment.Summary, len(g.plans))
	for i, p := range g.plans {
		inputs[i] = *p.Summary
	}
	out, err := r.Log.Rewrite(inputs, r.meta)
	if err != nil {
		return err
	}
	out.Strict = strict
	defer r.Log.SweepOrLater() // Each swap frees the room of its inputs at once.
	defer out.Close()
	for _, p := range g.plans {
		if p.size > 0 {
			if err := r.copyKept(out, p); err != nil && !errors.Is(err, errExpired) {
				return err
			}
		}
	}
	if err := out.Swap(func(m *logmeta.Meta) { r.account(g, &m.Cleaning) }); err != nil {
		return err
	}
	r.report.Swaps++
	return nil
}

// account notes what the swap takes from readers, in the metadata update that takes it.
func (r *round) account(g group, c *logmeta.Cleaning) {
	for _, p := range g.plans {
		c.NoteTombstonesRemoved(p.tombstonesEnd)
		// Views hide an erased past whether or not it is still there.
		if p.overwritten && !r.ErasuresOnly {
			c.NoteOverwritesRemoved(r.overwritesEnd, r.mapTime)
		}
	}
}

func (r *round) copyKept(out *partition.Rewrite, p *plan) error {
	var place int64
	var headers uint32
	fates := p.fates
	err := r.read(p.Summary, p.Base, func(b batch.Batch) (_ bool, err error) {
		headers = batch.CRC(headers, b[:batch.HeaderSize])
		if len(fates) == 0 {
			return false, nil
		}
		f, first := fates[0], place
		fates, place = fates[1:], place+int64(b.Count())
		if f == dropped {
			return true, nil
		}
		if f != copied {
			b, err = r.filter(b, f, p.keep, first)
			if err != nil {
				return false, err
			}
		}
		if err := out.Append(b); err != nil {
			return false, err
		}
		r.report.BytesWritten += b.Size()
		return true, r.throttle.spend(r.ctx, len(b))
	})
	// The output would give an altered base offset a new checksum, so they are checked again here.
	if err == nil && int64(headers) != p.Headers {
		return segment.Damage(r.Log.Path(p.Base), 0, p.Base, segment.ErrHeaders)
	}
	return err
}

func (r *round) filter(b batch.Batch, f fate, keep bitset, place int64) (batch.Batch, error) {
	r.builder.Rewrite(b)
	switch f {
	case stamped:
		r.builder.SetDeleteHorizon(r.now + r.settings.TombstoneRetention.Milliseconds())
	case cleared:
		r.builder.ClearDeleteHorizon()
	}
	it := &r.records
	for it.Reset(b); it.Next(); place++ {
		if keep.has(place) {
			r.builder.Add(&it.Record)
		}
	}
	if err := it.Err(); err != nil {
		return nil, err
	}
	return r.builder.Finish()
}
