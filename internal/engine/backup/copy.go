package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

func checkComplete(log partition.Extent) error {
	if log.Meta.Replica.Fill == logmeta.Complete {
		return nil
	}
	return fmt.Errorf("%w: the replica in %s is catching up, and holds no state that its topic had; try again later", errs.ErrConflict, log.Dir)
}

// portableMeta returns a log's metadata as of its end, without what describes its present files.
func portableMeta(s *state.State) (_ *logmeta.Meta, err error) {
	log := s.Log()
	meta := log.Meta.Clone()
	meta.Version, meta.Generation = 0, 0
	meta.Closed, meta.Active, meta.Gaps = nil, 0, false
	meta.Replica = logmeta.Replica{} // The copy is a store of its own.
	// The copy's next epoch begins at its end, and none may begin after that one.
	later := slices.DeleteFunc(meta.Lineage[1:], func(e logmeta.Epoch) bool { return e.First > log.End })
	meta.Lineage = meta.Lineage[:1+len(later)]
	meta.ForgetProduced(log.End, meta.ProducersEnd)
	meta.ProducersEnd = min(meta.ProducersEnd, log.End)
	meta.Expiry = logmeta.Expiry{Used: meta.Expiry.Used}
	if !meta.Expiry.Used {
		// Only an embedded writer notes that, and the log may be a replica or a broker's.
		meta.Expiry.Used, err = s.HasDeadlines()
	}
	return meta, err
}

// metaFor returns the copy's metadata, without its segments.
func (b *backup) metaFor(s *state.State) (*logmeta.Meta, error) {
	meta, err := portableMeta(s)
	meta.CopyID, meta.Active = b.env.NewID(), s.End
	if b.fromBroker {
		// The topic's settings are not in its directory, and these can lose nothing.
		meta.Settings = settings.Settings{KeepHistory: true}
	}
	return meta, err
}

// A segmentSource gives the committed batches of one segment of a pinned log, as often as it is asked.
type segmentSource struct {
	*backup
	log   partition.Extent
	meta  *logmeta.Meta // of the copy
	index int
}

// each calls visit with every batch as the copy is to have it.
func (s *segmentSource) each(ctx context.Context, visit func(batch.Batch) error) error {
	part := s.log
	if next := s.index + 1; next < len(part.Segments) {
		part.End = min(part.End, part.Segments[next].Base)
	}
	return eachBatch(ctx, part, part.Segments[s.index].Base, func(b batch.Batch) error {
		b.SetBaseOffset(b.BaseOffset())
		if b.Transactional() || s.fromBroker {
			// The markers stay behind, and so does the cluster that gave out the producer's id.
			b.Rebrand(batch.NoProducer, false)
		}
		return visit(b)
	})
}

// tracker returns the empty tracker of the copy, given its first batch.
func (s *segmentSource) tracker(first batch.Batch) segment.Tracker {
	sum := s.log.Segments[s.index].Summary()
	base := max(sum.Base, min(s.meta.Start, first.BaseOffset())) // Batches below the start stay behind.
	t := segment.NewTracker(base, 0, cmp.Or(sum.Interval, s.meta.Settings.WithDefaults().IndexInterval))
	t.Born = cmp.Or(sum.Born, first.MaxTime())
	return t
}

// eachBatch calls visit with a checked copy of every committed batch that ends after an offset, and
// after the log's start.
func eachBatch(ctx context.Context, log partition.Extent, from int64, visit func(batch.Batch) error) error {
	for r := partition.NewReader(from); ; {
		more, err := r.Fill(log)
		if !more {
			return err
		}
		for r.NextBatch() {
			if err := visit(r.Batch); err != nil {
				return err
			}
		}
		if err := cmp.Or(r.Err(), ctx.Err()); err != nil {
			return err
		}
	}
}
