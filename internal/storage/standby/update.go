package standby

import (
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// An update is one change on its way into one log. Each of its methods can be run again after a crash.
type update struct {
	log    *partition.Log
	change *shipment.Change
	meta   *logmeta.Meta // It is nil if the change has none.
	in     *shipment.Reader
}

// extend adds to the log. The settings and the lineage go first, since the batches were written under
// them. The start and the producers go last, since they count on the batches being there.
//
// The log keeps its own cleaner's marks, because it still has the records that the sender has cleaned
// away. With the sender's, its cleaner would drop a tombstone and leave the value under it.
func (u update) extend() error {
	c := u.change
	if end := u.log.End(); end < c.From || end > c.End {
		return fmt.Errorf("%w: table %s ends at offset %d, and a shipment continues it from %d to %d", errs.ErrCorrupt, c.Key(), end, c.From, c.End)
	}
	if u.meta == nil {
		return u.append()
	}
	var behind bool
	err := u.log.UpdateMeta(func(m *logmeta.Meta) {
		own := *m
		adopt(m, u.meta)
		m.Start, m.Trims, m.Cleaning = own.Start, own.Trims, own.Cleaning
		m.Producers, m.ProducersEnd = own.Producers, own.ProducersEnd
		if u.meta.Cleaning.ExactFrom() > c.From {
			m.Cleaning.AssumeOverwritesOf(&u.meta.Cleaning)
		}
		behind = u.meta.Start > m.Start || u.meta.ProducersEnd > m.ProducersEnd || !slices.Equal(u.meta.Trims, m.Trims)
	})
	if err != nil {
		return err
	}
	if err := u.append(); err != nil || !behind {
		return err
	}
	return u.catchUp()
}

// catchUp takes the shipped start and producers.
func (u update) catchUp() error {
	if err := u.log.Sync(); err != nil {
		return err
	}
	err := u.log.UpdateMeta(func(m *logmeta.Meta) {
		// What a trimmed erasure covers may still be in this log's files.
		if u.meta.Start > m.Start && m.Cleaning.ForgetsErasures(u.meta.Start) {
			m.Cleaning.NoteErasuresTrimmed(u.meta.Start)
		}
		if u.meta.ProducersEnd > m.ProducersEnd {
			m.Producers, m.ProducersEnd = u.meta.Producers, u.meta.ProducersEnd
		}
	})
	if err != nil {
		return err
	}
	if err := u.log.Trim(u.meta.Start); err != nil {
		return err
	}
	defer u.log.SweepOrLater()
	return u.log.UpdateMeta(func(m *logmeta.Meta) { m.Trims = u.meta.Trims })
}

// replace empties the log and fills it again, as a replica does. Readers keep their last state meanwhile.
func (u update) replace() error {
	if err := u.log.BeginReset(); err != nil {
		return err
	}
	err := u.log.FinishReset(u.change.From, func(m *logmeta.Meta) {
		m.Settings, m.Lineage, m.Replica.Fill = u.meta.Settings, u.meta.Lineage, logmeta.Loading
	})
	if err != nil {
		return err
	}
	return u.fill()
}

// fill gives an empty log all of the sender's, with its marks. It closes the last segment, since the
// marks may say that the cleaner has been through it.
func (u update) fill() error {
	if err := u.append(); err != nil {
		return err
	}
	if err := u.log.Roll(); err != nil {
		return err
	}
	if err := u.log.Sync(); err != nil {
		return err
	}
	return u.log.UpdateMeta(func(m *logmeta.Meta) { adopt(m, u.meta) })
}

// adopt replaces m by shipped metadata, except for what describes m's own files.
func adopt(m, shipped *logmeta.Meta) {
	own := *m
	*m = *shipped
	m.CopyID, m.Version, m.Generation = own.CopyID, own.Version, own.Generation
	m.Closed, m.Active, m.JitterSeed, m.Gaps = own.Closed, own.Active, own.JitterSeed, own.Gaps
}

// append writes those of the change's batches that the log lacks, and takes it to the change's end.
func (u update) append() error {
	var entries []partition.Entry
	err := u.in.Batches(func(run []batch.Batch) (err error) {
		entries = entries[:0]
		next, gaps := u.log.End(), false
		for _, b := range run {
			if b.NextOffset() > u.change.End {
				return fmt.Errorf("%w: a shipment has a batch of table %s beyond its end", errs.ErrCorrupt, u.change.Key())
			}
			if b.NextOffset() > u.log.End() {
				entries, gaps, next = append(entries, partition.Entry{Batch: b}), gaps || b.BaseOffset() != next, b.NextOffset()
			}
		}
		if gaps {
			_, err = u.log.AppendAt(entries, next)
		} else {
			_, err = u.log.Append(entries) // This does not mark the log as one that may skip offsets.
		}
		return err
	})
	if err == nil && u.log.End() < u.change.End {
		_, err = u.log.AppendAt(nil, u.change.End)
	}
	return err
}
