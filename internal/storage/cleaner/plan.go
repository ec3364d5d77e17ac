package cleaner

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A plan is what is to become of one segment. Deciding before writing lets segments be merged by
// what is left of them, and lets an unchanged one stay as it is.
type plan struct {
	*segment.Summary
	keep          bitset // by the record's place in the segment
	fates         []fate // by the batch's
	size          int64  // of the output; too high rather than too low
	changed       bool
	overwritten   bool  // a record goes because a later one outdates it
	dropsErasure  bool  // A later record overwrites an erasure, so all older segments must be cleaned first.
	tombstonesEnd int64 // one above the last tombstone that expires
}

// fate is what happens to a batch.
type fate uint8

const (
	copied   fate = iota // as it is
	dropped              // whole
	filtered             // rewritten with the records kept
	stamped              // and given a new delete horizon
	cleared              // and relieved of its delete horizon
)

func (r *round) plan(sum *segment.Summary) (*plan, error) {
	p := &plan{Summary: sum}
	var place int64
	err := r.read(sum, sum.Base, func(b batch.Batch) (bool, error) {
		err := r.planBatch(p, b, place)
		place += int64(b.Count())
		return true, err
	})
	if errors.Is(err, errExpired) {
		return &plan{Summary: sum}, nil
	}
	return p, err
}

func (r *round) planBatch(p *plan, b batch.Batch, place int64) error {
	if r.whollyOutdated(b) {
		p.fates, p.changed, p.overwritten = append(p.fates, dropped), true, true
		return nil
	}
	horizon, hasHorizon := b.DeleteHorizon()
	expired := hasHorizon && horizon <= r.now
	var kept, keptBytes int64
	var waiting bool // a kept tombstone is to expire one day
	var erasure bool // and is an erasure
	it := &r.records
	for it.Reset(b); it.Next(); place++ {
		tombstone := it.Key != nil && it.Value == nil && (!r.settings.KeepHistory || it.Erases())
		switch {
		case it.Offset < r.meta.Start:
		case r.outdated(&it.Record):
			p.overwritten, p.dropsErasure = true, p.dropsErasure || it.Erases()
		case tombstone && expired && r.meta.Cleaning.CanDropTombstone(it.Offset, b.NextOffset(), it.Erases()):
			p.tombstonesEnd = it.Offset + 1
		default:
			p.keep.set(place)
			kept, keptBytes = kept+1, keptBytes+int64(len(it.Raw))
			waiting, erasure = waiting || tombstone, erasure || it.Erases()
		}
	}

	f, size := copied, b.Size()
	switch seen := b.NextOffset() <= r.mapEnd && (!r.ErasuresOnly || erasure); {
	case kept == 0 && b.NextOffset() != r.logEnd:
		f, size = dropped, 0
	case waiting && (expired || seen && !hasHorizon):
		f = stamped
	case !waiting && hasHorizon:
		f = cleared
	case kept < int64(b.Count()):
		f = filtered
	}
	if f > dropped {
		// A new base time widens each record's delta, and perhaps its length.
		widening := int64(2)
		if f == stamped {
			widening = binary.MaxVarintLen64
		}
		size = min(size, batch.HeaderSize+keptBytes) + kept*widening
	}
	p.fates, p.size, p.changed = append(p.fates, f), p.size+size, p.changed || f != copied
	return it.Err()
}

// whollyOutdated reports, without decoding b, that it has records and that every one is outdated.
// False proves nothing.
func (r *round) whollyOutdated(b batch.Batch) bool {
	return r.winners != nil && !r.keyless && !r.erasures && b.Count() > 0 && b.BaseOffset() >= r.mapStart && b.NextOffset() < r.mapEnd &&
		!r.winners.hasAny(b.BaseOffset()-r.mapStart, b.NextOffset()-r.mapStart)
}

// outdated reports whether a mapped record of the same key follows rec.
func (r *round) outdated(rec *batch.Record) bool {
	switch {
	case rec.Key == nil || rec.Offset >= r.mapEnd || r.latest.len == 0:
		return false
	case r.winners != nil && rec.Offset >= r.mapStart:
		return !r.winners.has(rec.Offset - r.mapStart)
	}
	latest := r.latest.get(rec.Key)
	if latest > rec.Offset {
		r.overwritesEnd = max(r.overwritesEnd, latest+1)
	}
	return latest > rec.Offset
}

// A group is neighbouring segments that become one.
type group struct {
	plans            []*plan
	size             int64
	offsets, times   int64 // index entries of the inputs that leave anything
	minTime, maxTime int64 // of those inputs' largest times
}

func (g *group) add(p *plan) {
	g.plans = append(g.plans, p)
	if p.size == 0 {
		return
	}
	if g.size == 0 {
		g.minTime, g.maxTime = p.MaxTime, p.MaxTime
	}
	g.size, g.offsets, g.times = g.size+p.size, g.offsets+p.Offsets, g.times+p.Times+1
	g.minTime, g.maxTime = min(g.minTime, p.MaxTime), max(g.maxTime, p.MaxTime)
}

// takes reports whether the group would still fit one segment with p. Under time retention it must
// also stay within one segment.ms, or merging would keep old records for ever.
func (g group) takes(p *plan, s *settings.Settings) bool {
	if len(g.plans) == 0 {
		return true
	}
	if p.End-1-g.plans[0].Base > math.MaxInt32 || g.size == 0 && !p.changed || p.size == 0 && !g.changed() {
		return false // Rewriting an unchanged segment for an empty neighbour's sake gains nothing.
	}
	if g.size == 0 || p.size == 0 {
		return true
	}
	g.plans = nil
	g.add(p)
	return g.size <= s.SegmentBytes &&
		g.offsets*segment.OffsetEntrySize <= s.IndexBytes && g.times*segment.TimeEntrySize <= s.IndexBytes &&
		(s.RetentionTime == 0 || !settings.Older(g.minTime, g.maxTime, s.SegmentAge))
}

func (g group) changed() bool { return len(g.plans) > 1 || len(g.plans) == 1 && g.plans[0].changed }
