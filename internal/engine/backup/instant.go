package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/shipment"
)

// instantPatience is short, because whoever ships instants tries again, and should say meanwhile that it lags.
const instantPatience = time.Second

// Instant is every table of a store, pinned as of one moment, from which shipments are written.
type Instant struct {
	env      vfs.Env
	cut      cut
	time     time.Time
	followed bool
	synced   bool // A shipment has been written, so every table is durable.
}

// TakeInstant pins the tables of m, until the caller calls Close.
func TakeInstant(ctx context.Context, m *manager.Manager) (*Instant, error) {
	c, err := takeCut(ctx, m, instantPatience)
	if err != nil {
		return nil, err
	}
	env := m.Options().Env
	return &Instant{env: env, cut: c, time: env.Clock.Now(), followed: m.Kind() == manager.Followed}, nil
}

// Time is the clock just after the tables were pinned, so they hold no later write.
func (in *Instant) Time() time.Time { return in.time }

// Close lets go of the tables.
func (in *Instant) Close() { in.cut.release() }

// WriteChanges writes the shipment that leads from since to the instant, and syncs what it ships. With
// last, it lets go of each table once that is written, and may not be called again.
//
// It is ErrGap if a table has another history than the one that was shipped.
func (in *Instant) WriteChanges(ctx context.Context, since shipment.Marks, last bool, w io.Writer) (shipment.Summary, error) {
	if slices.ContainsFunc(in.cut, func(p *pin) bool { return p.state == nil }) {
		return shipment.Summary{}, fmt.Errorf("%w: the instant has been let go", errs.ErrClosed)
	}
	out, summary := shipment.NewWriter(w), shipment.Summary{Dropped: in.dropped(since)}
	for _, key := range summary.Dropped {
		if err := out.Begin(&shipment.Change{Name: key.Name, Partition: key.Partition, Kind: shipment.Dropped}); err != nil {
			return shipment.Summary{}, err
		}
	}
	for _, p := range in.cut {
		change, mark, err := describe(p, since)
		if change != nil && err == nil {
			err = in.writeTable(ctx, p, change, out)
			summary.Changed = append(summary.Changed, mark)
		}
		if err != nil {
			return shipment.Summary{}, err
		}
		if last {
			p.release()
		}
	}
	in.synced = true
	return summary, out.Finish()
}

func (in *Instant) dropped(since shipment.Marks) (keys []manifest.Key) {
	present := make(map[manifest.Key]bool, len(in.cut))
	for _, p := range in.cut {
		present[p.entry.Key] = true
	}
	for key := range since {
		if !present[key] {
			keys = append(keys, key)
		}
	}
	return keys
}

// describe returns a table's change, or nil if there is none, and its mark after that.
func describe(p *pin, since shipment.Marks) (*shipment.Change, shipment.Mark, error) {
	key, log := p.entry.Key, p.state.Log()
	meta, err := portableMeta(p.state)
	if err != nil {
		return nil, shipment.Mark{}, err
	}
	meta.Active, meta.JitterSeed = meta.Start, 0
	mark, err := shipment.NewMark(key, meta, log.End)
	old, known := since[key]
	if err != nil || known && mark == old {
		return nil, mark, err
	}
	continues := known && old.ID == meta.ID
	if continues {
		continues, err = leadsTo(old, log)
	}
	if err != nil {
		return nil, mark, err
	}
	c := &shipment.Change{Name: key.Name, Partition: key.Partition, Kind: shipment.Continued, From: old.End, End: log.End}
	if !continues {
		c.Kind, c.From = shipment.Fresh, log.Start()
	}
	// Where the cleaner has been among the new records, the receiver must learn what it took.
	if !continues || mark.Digest != old.Digest || meta.Cleaning.ExactFrom() > old.End {
		c.Meta, err = meta.Encode()
	}
	return c, mark, err
}

// leadsTo reports whether the records of log after a mark, added to those shipped, give its state.
func leadsTo(old shipment.Mark, log partition.Extent) (bool, error) {
	lineage := log.Meta.Lineage
	switch {
	case lineage.Holds(old.Epoch, old.End, log.End):
		return log.Start() <= old.End && (log.End == old.End || !log.Meta.Cleaning.MayMissDelete(old.End)), nil
	case old.CopyID != log.Meta.CopyID:
		return false, nil // It was repaired.
	case old.End <= lineage[0].First:
		return false, nil // The lineage no longer reaches back that far.
	case lineage[len(lineage)-1].ID == old.Epoch:
		// A reader of the files may have seen a write a moment before the writer showed it.
		return false, fmt.Errorf("%w: the log in %s ends at offset %d, and was shipped up to %d; if it is an older copy, give it a new URL",
			errs.ErrConflict, log.Dir, log.End, old.End)
	}
	return false, fmt.Errorf("%w: the log in %s has another history than the one shipped up to offset %d", errs.ErrGap, log.Dir, old.End)
}

func (in *Instant) writeTable(ctx context.Context, p *pin, c *shipment.Change, out *shipment.Writer) error {
	if err := in.sync(p); err != nil {
		return err
	}
	begun, sieve := false, &sieve{state: p.state}
	err := eachBatch(ctx, p.state.Log(), c.From, func(b batch.Batch) error {
		if !begun {
			begun, c.From = true, min(c.From, b.BaseOffset()) // A trim may have left the start inside a batch.
			if err := out.Begin(c); err != nil {
				return err
			}
		}
		b, err := sieve.pass(b)
		if err != nil {
			return err
		}
		return out.Add(b)
	})
	if err != nil || begun {
		return err
	}
	return out.Begin(c)
}

// sync makes a pinned table durable. If a power cut could take a shipped record, the store would give
// its offset to another.
func (in *Instant) sync(p *pin) error {
	log := p.state.Log()
	switch {
	case in.synced, !in.followed && log.Settings.SyncsEveryWrite():
		return nil
	case !in.followed:
		return p.table.Sync()
	}
	data, err := logmeta.ReadRecoveryFile(in.env.FS, log.Dir)
	if err != nil {
		return err
	}
	if point := logmeta.DecodeRecoveryPoint(data[:]); point != nil && point.End >= log.End {
		return nil
	}
	// Any process can sync a file, though on Windows only one that may write it.
	f, err := in.env.FS.Edit(log.Active().Path())
	if err != nil {
		f, err = in.env.FS.Open(log.Active().Path())
	}
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// A sieve takes from batches the records that were erased or trimmed, and are still in the files. An
// archive could not otherwise be rid of them before the store is.
type sieve struct {
	state   *state.State
	records batch.Records
	builder batch.Builder
}

// pass returns b itself, unless it has such a record. The result is valid until the next call.
func (s *sieve) pass(b batch.Batch) (batch.Batch, error) {
	if b.BaseOffset() >= s.state.Start() && !s.state.MayErase(b.BaseOffset(), s.state) {
		return b, nil
	}
	s.builder.Rewrite(b)
	for s.records.Reset(b); s.records.Next(); {
		gone, err := s.state.Removed(&s.records.Record)
		if err != nil {
			return nil, err
		}
		if !gone {
			s.builder.Add(&s.records.Record)
		}
	}
	if err := s.records.Err(); err != nil {
		return nil, fmt.Errorf("%w: the batch at offset %d of table %s: %w", errs.ErrCorrupt, b.BaseOffset(), s.state.Name(), err)
	}
	if s.builder.Len() == int(b.Count()) {
		return b, nil
	}
	return s.builder.Finish()
}
