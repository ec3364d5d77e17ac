package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/shipment"
	"github.com/foldlog/foldlog/internal/storage/standby"
)

// Options has the fields of store/archive's Options, which documents them, so that each converts to the other.
type Options struct {
	Every     time.Duration
	BaseEvery time.Duration
	Keep      time.Duration
	Logger    hclog.Logger
}

func (o *Options) complete() error {
	if o.Every < 0 || o.BaseEvery < 0 || o.Keep < 0 {
		return fmt.Errorf("%w: one of the archive's intervals is negative; leave it zero for the default", errs.ErrInvalid)
	}
	const day = 24 * time.Hour
	o.Every = cmp.Or(o.Every, time.Second)
	o.BaseEvery = cmp.Or(o.BaseEvery, min(cmp.Or(o.Keep, day), day))
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	return nil
}

// Shipped says what an archiver has done.
type Shipped struct {
	// Seq and Time are those of the archive's newest shipment.
	Seq  int64
	Time time.Time
	// Bytes is the size of the shipments that it made, without any base.
	Bytes int64
}

// A shipper continues one archive from one store. One goroutine calls it.
type shipper struct {
	archive *Archive
	source  Source
	opts    Options
	chores  *chores

	// tip is nil where it is not known how the archive ends: at first, and after a request that failed.
	tip      *tip
	identity standby.Identity
	place    uint64
	// joined is the archive that the shipper has been admitted to, and wrote says that it has shipped there.
	joined uint64
	wrote  bool

	levelAt time.Time // This is the last instant that the archive is known to have.
	shipped Shipped
	pending pending
}

// pending is a shipment that counts as this shipper's once it is seen at the tip.
type pending struct {
	id    uint64
	bytes int64
}

// newShipper returns a shipper whose chores end with ctx. The caller must close it.
func newShipper(ctx context.Context, a *Archive, source Source, opts Options) (*shipper, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	opts.Logger = opts.Logger.With("archive", a.url)
	return &shipper{archive: a, source: source, opts: opts, chores: newChores(ctx, a, opts)}, nil
}

func (s *shipper) close() { s.chores.stop() }

// step ships what has changed, and starts the chore that is due. If another archiver has moved the
// tip, it looks at what that one did and tries again.
func (s *shipper) step(ctx context.Context) (err error) {
	const races = 5
	for range races {
		err = s.tryStep(ctx)
		if !errors.Is(err, fs.ErrExist) {
			break
		}
	}
	return err
}

func (s *shipper) tryStep(ctx context.Context) error {
	if s.tip == nil {
		if err := s.join(ctx); err != nil {
			return err
		}
	}
	s.chores.collect(s.tip)
	s.chores.moveOldest(ctx, s.tip)
	instant, err := s.source.TakeInstant(ctx)
	if err != nil {
		return err
	}
	release := instant.Close
	defer func() { release() }()
	forBase := s.chores.baseDue(s.tip, instant.Time())
	if err := s.ship(ctx, instant, forBase); err != nil {
		return err
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	s.levelAt = instant.Time()
	if forBase && s.chores.startBase(s.tip, instant) {
		release = func() {}
	}
	s.chores.startPruning(s.tip)
	return nil
}

// join finds the archive's tip, or makes the archive, and checks that this store may continue it.
func (s *shipper) join(ctx context.Context) (err error) {
	a, dir := s.archive, s.source.Dir()
	s.identity, err = standby.Identify(a.env, dir)
	if err != nil {
		return err
	}
	t, err := a.findTip(ctx)
	if errors.Is(err, errNoArchive) && s.joined == 0 {
		t, err = a.found(ctx, s.identity.Store)
	}
	if err != nil {
		return err
	}
	if err := a.admit(t, s.identity, dir); err != nil {
		return err
	}
	place := s.locate()
	if s.wrote && place == s.place && t.last.Place != place {
		return refuse("a copy of the store in %s ships to %s too; stop that one, and remove its %s", dir, a.url, standby.IdentityFile)
	}
	if t.last.Seq == 0 {
		if err := a.checkConditions(ctx, t); err != nil {
			return err
		}
	}
	if t.head.Archive != s.joined {
		s.chores.forget()
	}
	s.tip, s.place, s.joined = t, place, t.head.Archive
	return s.settle(ctx) // The head may be one behind, and must never be two.
}

// locate returns a number that two archivers of one directory share, and those of its copies do not.
func (s *shipper) locate() uint64 {
	// What cannot be learned is the same for both.
	host, _ := os.Hostname()
	info, _ := s.archive.env.FS.Stat(filepath.Join(s.source.Dir(), standby.IdentityFile))
	return xxhash.Sum64String(fmt.Sprint(host, info.ID))
}

// ship commits the changes up to an instant, if there are any. With keep, the instant stays pinned.
func (s *shipper) ship(ctx context.Context, instant Instant, keep bool) error {
	a, t := s.archive, s.tip
	up := a.newUpload(ctx, t.head.Archive, t.last.Seq+1, false)
	summary, err := instant.WriteChanges(ctx, t.marks, !keep, up)
	// A store's first shipment is due even if it is empty, since that is how it takes the archive.
	if err == nil && summary.IsZero() && t.last.Seq > 0 && t.last.Store == s.identity.Store {
		return nil
	}
	if err == nil {
		err = s.checkIdentity()
	}
	if errors.Is(err, errs.ErrGap) {
		err = refuse("the store in %s is not the one that shipped to %s, but a copy that went its own way; give it a new URL (%v)",
			s.source.Dir(), a.url, err)
	}
	if err != nil {
		instant.Close()
		up.abandon()
		return err
	}
	return s.commit(up, instant.Time(), summary)
}

// checkIdentity notices a directory that has been replaced while the archiver ran.
func (s *shipper) checkIdentity() error {
	id, err := standby.ReadIdentity(s.archive.env.FS, s.source.Dir())
	if err == nil && id != s.identity {
		err = errors.New("it has changed")
	}
	if err != nil {
		s.tip = nil
		return fmt.Errorf("looking again at which store is in %s: %s", s.source.Dir(), err.Error())
	}
	return nil
}

func (s *shipper) commit(up *upload, at time.Time, summary shipment.Summary) error {
	t := s.tip
	h := header{
		Archive: t.head.Archive, Seq: t.last.Seq + 1, ID: s.archive.env.NewID(), Prev: t.last.ID,
		Time: at.UnixMilli(), Store: s.identity.Store, Place: s.place,
	}
	if behind := t.last.Time - h.Time; behind >= 0 && behind < time.Second.Milliseconds() {
		h.Time = t.last.Time + 1 // A time names one shipment.
	}
	t.marks.Add(summary)
	if t.listDue(up.size()) {
		h.Listed, h.Marks = true, t.marks.List()
	}
	s.pending = pending{h.ID, up.size()}
	if err := up.commit(logName(h.Seq), h); err != nil {
		s.tip = nil // The object may be there, or another may.
		return err
	}
	t.advance(h, up.size())
	return nil
}

// settle saves the head, which also proves that no one else has shipped.
func (s *shipper) settle(ctx context.Context) error {
	t := s.tip
	if t.last.Seq > 0 && t.last.ID == s.pending.id {
		s.wrote, s.shipped.Bytes, s.pending = true, s.shipped.Bytes+s.pending.bytes, pending{}
	}
	if err := s.archive.saveHead(ctx, t); err != nil {
		s.tip = nil
		return err
	}
	s.shipped.Seq, s.shipped.Time = t.last.Seq, time.UnixMilli(t.last.Time).UTC()
	return nil
}

// finishChores waits for the chore that runs, and for the pruning that it makes due.
func (s *shipper) finishChores(ctx context.Context) error {
	for s.chores.await() {
		s.chores.collect(s.tip)
		s.chores.moveOldest(ctx, s.tip)
		if err := s.settle(ctx); err != nil {
			return err
		}
		s.chores.startPruning(s.tip)
	}
	return s.chores.failure
}
