package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

// TimeLayout shows a shipment's time exactly, so that it can be given back as the time to restore.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// Restored says which shipment a store was made of, and what it holds.
type Restored struct {
	backup.Result
	Seq  int64
	Time time.Time
}

// A restorer takes one directory from shipment to shipment.
type restorer struct {
	archive  *Archive
	dir      string
	receiver *standby.Receiver
}

func (a *Archive) newRestorer(dir string, logger hclog.Logger, resume bool) (*restorer, error) {
	if err := backup.CheckDestination(dir); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	receiver, err := standby.Open(a.env, logger, dir, resume)
	return &restorer{archive: a, dir: dir, receiver: receiver}, err
}

// Restore makes a store in the empty or missing dir, of the last shipment at or before a time, or with
// the zero time of the newest. After an error it removes what it wrote, and whatever it cannot remove
// refuses to open.
func (a *Archive) Restore(ctx context.Context, dir string, at time.Time) (_ Restored, err error) {
	if _, _, err := a.readHead(ctx); err != nil { // A wrong URL then makes no directory.
		return Restored{}, err
	}
	r, err := a.newRestorer(dir, hclog.NewNullLogger(), false)
	if err != nil {
		return Restored{}, err
	}
	defer func() { err = cmp.Or(err, r.receiver.Close()) }()
	if err := r.catchUp(ctx, at); err != nil {
		return Restored{}, err
	}
	restored, err := r.measure()
	if err != nil {
		return Restored{}, err
	}
	if err := r.receiver.Publish(); err != nil {
		return Restored{}, err
	}
	return restored, r.receiver.Detach()
}

// catchUp is advance by the present head. It tries again if pruning has overtaken it, since an object that is
// missing is then no damage.
func (r *restorer) catchUp(ctx context.Context, at time.Time) error {
	a := r.archive
	var failed error
	for oldest := int64(-1); ; {
		h, _, err := a.readHead(ctx)
		if err != nil {
			return err
		}
		if h.Oldest.Seq == oldest {
			return failed
		}
		if has := r.receiver.Position(); has.Seq > 0 && (has.Archive != h.Archive || has.Seq > h.Seq+1) {
			return refuse("the standby in %s was not made from what %s now holds; restore into an empty directory", r.dir, a.url)
		}
		oldest, failed = h.Oldest.Seq, r.advance(ctx, &h, at)
		if !errors.Is(failed, errs.ErrCorrupt) {
			return failed
		}
	}
}

// advance applies the shipments up to a time, which is zero for all. It starts from a base if the
// directory has nothing, or if the shipment after its last has been pruned.
func (r *restorer) advance(ctx context.Context, h *head, at time.Time) error {
	a := r.archive
	inTime := func(ms int64) bool { return at.IsZero() || ms <= at.UnixMilli() }
	if seq := r.receiver.Position().Seq; seq == 0 || seq < h.Oldest.Seq {
		b := h.Base
		if !inTime(b.Time) {
			bases, err := a.listBases(ctx, h)
			if err != nil {
				return err
			}
			b = lastInTime(bases, inTime)
		}
		if b.Seq == 0 && h.Oldest.Seq > 0 {
			return a.errNoShipment(ctx, h, at)
		}
		if err := r.applyBase(ctx, h, b); err != nil {
			return err
		}
	}
	// If the time is that of a shipment, what follows it need not even be there.
	exact := func(ms int64) bool { return !at.IsZero() && ms == at.UnixMilli() }
	if reached := r.receiver.Position(); reached.Seq > 0 && exact(reached.Time) {
		return nil
	}
	err := a.eachShipment(ctx, h, r.receiver.Position(), func(o *object) (bool, error) {
		if !inTime(o.Time) {
			return false, nil
		}
		return !exact(o.Time), r.apply(ctx, o, false)
	})
	if err == nil && r.receiver.Position().Seq == 0 {
		return a.errNoShipment(ctx, h, at)
	}
	return err
}

func lastInTime(bases []base, inTime func(ms int64) bool) (last base) {
	for _, b := range bases {
		if inTime(b.Time) {
			last = b
		}
	}
	return last
}

// applyBase does nothing for the zero base, since the first shipment starts from an empty store.
func (r *restorer) applyBase(ctx context.Context, h *head, b base) error {
	if b.Seq == 0 {
		return nil
	}
	o, err := r.archive.requireObject(ctx, b.name(), h.Archive)
	if err != nil {
		return err
	}
	return r.apply(ctx, o, true)
}

// A storeFailure is a shipment that arrived, and could not be applied.
type storeFailure struct{ error }

func (f storeFailure) Unwrap() error { return f.error }

func (r *restorer) apply(ctx context.Context, o *object, whole bool) error {
	return r.archive.withStream(ctx, o, func(stream io.Reader) error {
		in := &watchedReader{r: stream}
		err := r.receiver.Apply(o.position(), whole, in)
		if err != nil && in.failed == nil {
			return storeFailure{fmt.Errorf("applying %s: %w", r.archive.where(o.name), err)}
		}
		return err
	})
}

// A watchedReader remembers that a read has failed.
type watchedReader struct {
	r      io.Reader
	failed error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.r.Read(p)
	if err != nil && err != io.EOF { // A wrapped one is a connection that broke.
		w.failed = err
	}
	return n, err
}

func (r *restorer) measure() (Restored, error) {
	entries, _, err := r.receiver.Rest()
	at := r.receiver.Position()
	restored := Restored{Result: backup.Result{Partitions: len(entries)}, Seq: at.Seq, Time: time.UnixMilli(at.Time).UTC()}
	for _, entry := range entries {
		err = cmp.Or(err, r.measureLog(entry.Dir(r.dir), &restored.Result))
	}
	return restored, err
}

func (r *restorer) measureLog(dir string, result *backup.Result) error {
	follower, err := partition.Follow(standby.Bounded(r.archive.env).FS, dir)
	if err != nil {
		return err
	}
	defer follower.Close()
	log, err := follower.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	for _, sum := range log.Summaries() {
		result.Records += sum.Records
		result.Bytes += sum.Size
	}
	return nil
}

// errNoShipment lists what the archive has.
func (a *Archive) errNoShipment(ctx context.Context, h *head, at time.Time) error {
	if h.Seq == 0 {
		return fmt.Errorf("%w: %w at %s yet, since its first shipment is not whole", errs.ErrNotFound, errNoArchive, a.url)
	}
	stamp := func(ms int64) string { return time.UnixMilli(ms).UTC().Format(TimeLayout) }
	bases, err := a.listBases(ctx, h)
	timeOf := func(seq int64) string {
		for _, b := range bases {
			if b.Seq == seq {
				return stamp(b.Time)
			}
		}
		o, readErr := a.requireObject(ctx, logName(seq), h.Archive)
		if readErr != nil {
			err = errors.Join(err, readErr)
			return ""
		}
		return stamp(o.Time)
	}
	first := max(h.Oldest.Seq, 1)
	has := fmt.Sprintf("shipments %d to %d, from %s to %s", first, h.Seq, timeOf(first), timeOf(h.Seq))
	const mostBases = 10
	var times []string
	for _, b := range bases[:min(len(bases), mostBases)] {
		times = append(times, stamp(b.Time))
	}
	if len(bases) > mostBases {
		times = append(times, "and more")
	}
	if len(times) > 0 {
		has += ", with bases at " + strings.Join(times, ", ")
	}
	return cmp.Or(err, fmt.Errorf("%w: %s has no shipment at or before %s; it has %s", errs.ErrNotFound, a.url, at.UTC().Format(TimeLayout), has))
}
