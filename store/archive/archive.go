// Package archive ships a store to a directory or an S3 bucket as it changes, and restores it as of
// any shipment. It is what "foldlog archive" and "foldlog restore" do, for use inside an application.
//
// This is shipping, not consensus. A write is acknowledged before it is shipped, so the loss of the
// machine can cost the last seconds. Package store/kafka is for those who cannot afford that.
// docs/operations.md has the costs, and how a standby takes over.
package archive

import (
	"context"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/archive"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
)

// Archive is where one store's shipments are kept. Dir returns one, and so does package
// store/archive/s3, which keeps the S3 client out of programs that do not import it.
type Archive archive.Archive

// Dir returns the archive in a directory, which it needs to itself. It is made by the first shipment.
func Dir(path string) (*Archive, error) {
	a, err := archive.InDirectory(vfs.System(), path)
	return (*Archive)(a), err
}

func (a *Archive) engine() *archive.Archive { return (*archive.Archive)(a) }

// Options are the settings of an archiver or a standby. Nil is the defaults.
type Options struct {
	// Every is the time from one shipment to the next, or between a standby's looks; 1 s, and
	// half of that after a shipment of over 8 MiB.
	Every time.Duration
	// BaseEvery is the time between two copies of the whole store, from which a restore starts; 24 h, or
	// Keep if that is less. A store that has not changed gets none.
	BaseEvery time.Duration
	// Keep is how far back a restore must reach; 0 keeps everything. An erased value leaves the archive
	// within Keep plus BaseEvery. The newest state is never pruned.
	Keep time.Duration
	// Logger hears of failures that are tried again. Nil is the store's, or for a standby, silent.
	Logger hclog.Logger
}

func (o *Options) engine(s *store.Store) archive.Options {
	var opts archive.Options
	if o != nil {
		opts = archive.Options(*o)
	}
	if opts.Logger == nil && s != nil {
		opts.Logger = (*manager.Manager)(s).Options().Logger
	}
	return opts
}

// Run ships the synced records of all tables, as of one instant each time, until ctx ends. It then
// ships once more, and returns the error of that. So that this last shipment has every write, let Run
// return before closing the store; if the store closes first, Run is ErrClosed.
//
// A bucket that cannot be reached never holds up the store. Run tries again, catches up later, and
// meanwhile shows the lag in package store/metrics. It gives up with ErrConflict if the archive belongs
// to another store, or if a standby has taken it over.
//
// The first call writes the file foldlog.archive in the store's directory, also for a ReadOnly store.
func (a *Archive) Run(ctx context.Context, s *store.Store, opts *Options) error {
	m := (*manager.Manager)(s)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-m.Closing():
			cancel()
		case <-ctx.Done():
		}
	}()
	options := opts.engine(s)
	err := a.engine().Run(ctx, archive.Opened(m), options)
	if err != nil && ctx.Err() == nil {
		options.Logger.Error("the store is no longer archived", "error", err) // A go statement drops the error.
	}
	return err
}

// Ship is one round of Run: it returns once the archive has every write acknowledged before the call,
// and any base or pruning that was due. It does not try again.
func (a *Archive) Ship(ctx context.Context, s *store.Store, opts *Options) error {
	_, err := a.engine().Once(ctx, archive.Opened((*manager.Manager)(s)), opts.engine(s))
	return err
}

// Restore makes a store in the empty or missing dir from the last shipment at or before a time, or
// with the zero time from the newest. It returns that shipment's time. If there is none, the error is
// ErrNotFound and says what there is. A missing or damaged object is ErrCorrupt, and is named.
//
// Positions from before the shipment hold in the new store, and later ones are ErrGap. A store that
// was restored from the newest shipment may take the archive over, by shipping to it.
func (a *Archive) Restore(ctx context.Context, dir string, at time.Time) (time.Time, error) {
	restored, err := a.engine().Restore(ctx, dir, at)
	return restored.Time, err
}

// Follow keeps dir level with the archive until ctx ends, as a warm standby. dir is empty or missing,
// or an earlier call's. Once it has been level, it can be opened with ReadOnly. After Follow has
// returned or its process has died, opening dir for writing makes it a store of its own, with every
// table as of one shipment.
func (a *Archive) Follow(ctx context.Context, dir string, opts *Options) error {
	_, err := a.engine().Follow(ctx, dir, opts.engine(nil))
	return err
}
