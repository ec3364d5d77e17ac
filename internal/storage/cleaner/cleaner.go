package cleaner

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// DefaultMemory bounds the offset maps unless the user does.
const DefaultMemory = 96 << 20

// Cleaner compacts logs, within the limits that a store's cleanings share.
//
// A pass over a log has one or more rounds, each of which
//
//  1. maps the dirty keys to their last offsets, as many as fit the memory bound,
//  2. plans what each segment up to there keeps,
//  3. writes neighbours that fit together as one new segment, and swaps that in.
//
// It holds no lock of the table's, and reads only closed segments, so writes go on beside it. A record
// is dropped only for a later one of its key, and each swap is one metadata update that also moves the
// marks in logmeta.Cleaning. A log may have one pass at a time.
type Cleaner struct {
	clock    vfs.Clock
	memory   int64         // It bounds one offset map.
	maps     chan struct{} // It holds a token for each round under way.
	throttle *throttle
}

// New returns a cleaner that runs up to threads rounds at once, whose offset maps together take at
// most memory bytes, and that reads plus writes at most rate bytes a second, unless that is zero.
func New(clock vfs.Clock, memory int64, threads int, rate int64) *Cleaner {
	return &Cleaner{clock, memory / int64(threads), make(chan struct{}, threads), newThrottle(clock, rate)}
}

// Job is one pass over a log.
type Job struct {
	Log *partition.Log
	// End is where the pass stops: the end of a closed segment.
	End int64
	// ErasuresOnly removes only what erasures cover, as a log that keeps history needs.
	ErasuresOnly bool
	// WithRoom runs each change to the files, and may run it again with more room if the disk is full.
	WithRoom func(change func() error) error
}

// Report counts a pass's work, finished or not.
type Report struct {
	Rounds, Swaps           int
	BytesRead, BytesWritten int64
}

// Run makes a pass, in as many rounds as the memory bound calls for. It is safe to stop anywhere:
// segments are swapped oldest first, so no tombstone goes before the values that it covers.
// partition.ErrOvertaken means that the pass should be planned again.
func (c *Cleaner) Run(ctx context.Context, job Job) (report Report, err error) {
	if job.WithRoom == nil {
		job.WithRoom = func(change func() error) error { return change() }
	}
	for {
		v, err := job.Log.Pin()
		if err != nil {
			return report, err
		}
		r := &round{Cleaner: c, Job: job, ctx: ctx, report: &report, meta: v.Meta, settings: v.Settings, logEnd: v.End}
		v.Release()
		if r.settings.KeepHistory && !job.ErasuresOnly {
			return report, partition.ErrOvertaken
		}
		report.Rounds++
		swaps := report.Swaps
		err = r.run()
		if r.noRoom != nil && report.Swaps > swaps && errors.Is(err, errs.ErrNoSpace) {
			continue // The other segments may have made room for those that were passed over.
		}
		if err != nil || r.mapEnd >= job.End {
			return report, err
		}
	}
}

// A round maps as many dirty keys as fit, then rewrites the log from its start that far.
type round struct {
	*Cleaner
	Job
	ctx      context.Context
	report   *Report
	meta     *logmeta.Meta // as the round began
	settings settings.Settings
	logEnd   int64
	now      int64

	latest           *offsetMap // of the keys in [mapStart, mapEnd)
	winners          bitset     // their offsets, from mapStart; may be nil
	keyless          bool       // a record there has no key, and so stays although it is no winner
	erasures         bool       // a record there is an erasure
	mapStart, mapEnd int64
	// The records that overwrite others lie below overwritesEnd, and no mapped time is after mapTime.
	overwritesEnd, mapTime int64

	// noRoom is set once a segment has been passed over because the disk has no room for its output.
	noRoom error

	buf     []byte
	group   [32]mapped
	records batch.Records
	builder batch.Builder
}

func (r *round) run() error {
	select {
	case r.maps <- struct{}{}:
		defer func() { <-r.maps }()
	case <-r.ctx.Done():
		return r.ctx.Err()
	}
	r.now = r.clock.Now().UnixMilli()
	r.latest = newOffsetMap(r.memory)
	defer r.latest.memory.free()
	if err := r.buildMap(); err != nil {
		return err
	}
	var g group
	for i := range r.meta.Closed {
		if r.meta.Closed[i].Base >= r.mapEnd {
			break
		}
		p, err := r.plan(&r.meta.Closed[i])
		if err == nil && !g.takes(p, &r.settings) {
			err = r.replace(g)
			g = group{}
		}
		if err != nil {
			return err
		}
		g.add(p)
	}
	if err := r.replace(g); err != nil || r.noRoom != nil {
		return cmp.Or(err, r.noRoom)
	}
	return r.finish()
}

func (r *round) buildMap() error {
	r.mapStart = min(max(r.meta.Cleaning.ResumeAt(r.ErasuresOnly), r.meta.Start), r.End)
	r.mapEnd, r.mapTime = r.End, math.MinInt64
	for i := range r.meta.Closed {
		if seg := &r.meta.Closed[i]; seg.End > r.mapStart && seg.Base < r.mapEnd {
			if err := r.read(seg, r.mapStart, r.mapBatch); err != nil && !errors.Is(err, errExpired) {
				return err
			}
		}
	}
	if !r.ErasuresOnly {
		r.winners = r.latest.winners(r.mapStart, r.mapEnd)
	}
	return nil
}

// mapped is a record on its way into the map. They go in groups, whose cache misses overlap.
type mapped struct {
	key          []byte
	tag          uint64
	offset, time int64
}

func (r *round) mapBatch(b batch.Batch) (bool, error) {
	it, group := &r.records, r.group[:0]
	for it.Reset(b); it.Next(); {
		r.keyless, r.erasures = r.keyless || it.Key == nil, r.erasures || it.Erases()
		if it.Offset < r.mapStart || it.Key == nil || r.ErasuresOnly && !it.Erases() {
			continue
		}
		tag := tagOf(it.Key)
		r.latest.prefetchSlot(tag)
		group = append(group, mapped{it.Key, tag, it.Offset, it.Time})
		if len(group) == len(r.group) {
			if !r.mapGroup(group) {
				return false, nil
			}
			group = group[:0]
		}
	}
	return r.mapGroup(group), it.Err()
}

// mapGroup stops, even inside a batch, at the first key that does not fit.
func (r *round) mapGroup(group []mapped) bool {
	for i := range group {
		r.latest.prefetchEntry(group[i].tag, len(group[i].key))
	}
	for _, m := range group {
		replaced, ok := r.latest.put(m.key, m.tag, m.offset)
		if !ok {
			r.mapEnd = m.offset
			return false
		}
		r.mapTime = max(r.mapTime, m.time)
		if replaced {
			r.overwritesEnd = m.offset + 1
		}
	}
	return true
}

// errExpired is a segment that retention has taken since the round began, with all older ones. The
// round goes on without it: starting over would never end on a busy table.
var errExpired = errors.New("the segment has expired")

// read visits a segment's batches, from the one that holds an offset, until visit returns false.
// It holds the segment only meanwhile, so that each swap frees its inputs' room at once.
func (r *round) read(sum *segment.Summary, from int64, visit func(batch.Batch) (bool, error)) error {
	const step = 256 << 10
	v, err := r.Log.Pin()
	if err != nil {
		return err
	}
	seg := v.Closed(sum)
	if seg == nil || v.Meta.Settings != r.meta.Settings {
		v.Release()
		if sum.End <= v.Start() {
			return errExpired
		}
		return partition.ErrOvertaken
	}
	seg.Acquire()
	defer seg.Release()
	v.Release()

	at, err := seg.Find(from)
	for err == nil && at.Position < sum.Size {
		position := at.Position
		r.buf, at, err = seg.Read(r.buf, at, math.MaxInt64, step)
		if err != nil {
			break
		}
		for data := r.buf; len(data) > 0; {
			b := batch.First(data)
			if more, err := visit(b); errors.Is(err, batch.ErrMalformed) {
				return seg.Damage(position, b.BaseOffset(), err)
			} else if !more || err != nil {
				return err
			}
			data, position = data[len(b):], position+b.Size()
		}
		r.report.BytesRead += int64(len(r.buf))
		err = r.throttle.spend(r.ctx, len(r.buf))
	}
	return err
}

// finish records how far the log is now clean.
func (r *round) finish() error {
	next := r.meta.Cleaning
	next.NoteCleaned(r.mapEnd, r.ErasuresOnly)
	if next == r.meta.Cleaning {
		return nil
	}
	defer r.Log.SweepOrLater()
	return r.WithRoom(func() error {
		return r.Log.UpdateMeta(func(m *logmeta.Meta) { m.Cleaning.NoteCleaned(r.mapEnd, r.ErasuresOnly) })
	})
}
