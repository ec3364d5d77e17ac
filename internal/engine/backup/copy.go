package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// A logCopy writes a log's committed batches as closed segments. The active one starts empty at the
// log's end, so neither a gap nor an end beyond the last batch needs anything special.
type logCopy struct {
	*backup
	dir  string
	meta *logmeta.Meta

	from *segment.Segment // what out is a copy of
	out  *segment.Writer
}

func (b *backup) copyLog(ctx context.Context, log partition.Extent, dir string) error {
	if log.Meta.Replica.Fill != logmeta.Complete {
		return fmt.Errorf("%w: the replica in %s is catching up, and holds no state that its topic had; try again later", errs.ErrConflict, log.Dir)
	}
	c := &logCopy{backup: b, dir: dir, meta: b.metaFor(log)}
	defer func() {
		if c.out != nil {
			c.out.Abandon()
		}
	}()
	for r := partition.NewReader(log.Start()); ; {
		more, err := r.Fill(log)
		if more {
			err = cmp.Or(ctx.Err(), c.copyRun(r))
		}
		if err != nil {
			return err
		}
		if !more {
			break
		}
	}
	if err := c.finishSegment(); err != nil {
		return err
	}
	return partition.Create(b.env, dir, c.meta)
}

// metaFor returns the copy's metadata, without its segments.
func (b *backup) metaFor(log partition.Extent) *logmeta.Meta {
	meta := log.Meta.Clone()
	meta.CopyID, meta.Version, meta.Generation = b.env.NewID(), 0, 0
	meta.Closed, meta.Active, meta.Gaps = nil, log.End, false
	meta.Replica = logmeta.Replica{} // The copy is a store of its own.
	// The copy's next epoch begins at its end, and none may begin after that one.
	later := slices.DeleteFunc(meta.Lineage[1:], func(e logmeta.Epoch) bool { return e.First > log.End })
	meta.Lineage = meta.Lineage[:1+len(later)]
	meta.ForgetProduced(log.End, meta.ProducersEnd)
	meta.ProducersEnd = min(meta.ProducersEnd, log.End)
	if b.fromBroker {
		// The topic's settings are not in its directory, and these can lose nothing.
		meta.Settings = settings.Settings{KeepHistory: true}
	}
	return meta
}

func (c *logCopy) copyRun(r *partition.Reader) error {
	run, from := r.Run()
	for r.NextBatch() {
		b := r.Batch
		b.SetBaseOffset(b.BaseOffset())
		if b.Transactional() || c.fromBroker {
			// The markers stay behind, and so does the cluster that gave out the producer's id.
			b.Rebrand(batch.NoProducer, false)
		}
		if from != c.from {
			if err := c.startSegment(from, b); err != nil {
				return err
			}
		}
		if err := c.out.Append(b); err != nil {
			return err
		}
	}
	c.advance(int64(len(run)))
	return r.Err()
}

func (c *logCopy) startSegment(from *segment.Segment, first batch.Batch) (err error) {
	if err := c.finishSegment(); err != nil {
		return err
	}
	sum := from.Summary()
	base := max(sum.Base, min(c.meta.Start, first.BaseOffset())) // Batches below the start stay behind.
	t := segment.NewTracker(base, 0, cmp.Or(sum.Interval, c.meta.Settings.WithDefaults().IndexInterval))
	t.Born = cmp.Or(sum.Born, first.MaxTime())
	c.from = from
	c.out, err = segment.NewWriter(c.env.FS, c.dir, t)
	return err
}

func (c *logCopy) finishSegment() error {
	out := c.out
	if out == nil {
		return nil
	}
	c.out = nil
	c.meta.Closed = append(c.meta.Closed, out.Summary)
	c.result.Records += out.Records
	c.result.Bytes += out.Size
	return out.Finish()
}
