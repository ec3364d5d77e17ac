package archive

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// Follow keeps dir level with the archive until ctx ends, and then looks once more. dir is empty,
// missing, or a standby of this archive. It outlasts an archive that cannot be reached or is not there
// yet, and returns which shipment dir has.
func (a *Archive) Follow(ctx context.Context, dir string, opts Options) (_ Restored, err error) {
	if err := opts.complete(); err != nil {
		return Restored{}, err
	}
	opts.Logger = opts.Logger.With("archive", a.url)
	r, err := a.newRestorer(dir, opts.Logger, true)
	if err != nil {
		return Restored{}, err
	}
	defer func() { err = cmp.Or(err, r.receiver.Close()) }()
	upkeep := newUpkeep(r, opts.Logger)
	for rounds := newRounds(a, opts, "following"); rounds.next(ctx); {
		err := r.follow(ctx, opts.Logger)
		_, unapplied := errors.AsType[storeFailure](err)
		if unapplied || final(err) || errors.Is(err, errs.ErrCorrupt) {
			return Restored{}, err
		}
		if ctx.Err() != nil {
			break
		}
		rounds.finish(err, upkeep.runIfDue(ctx))
	}
	if !r.receiver.Published() {
		return Restored{}, ctx.Err()
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastRoundLimit)
	defer cancel()
	if err := r.follow(last, opts.Logger); err != nil {
		opts.Logger.Warn("the standby may lack the archive's newest shipments", "error", err)
	}
	return r.measure()
}

// follow applies what is new, and lets readers in once the directory has been level for the first time.
func (r *restorer) follow(ctx context.Context, logger hclog.Logger) error {
	if err := r.catchUp(ctx, time.Time{}); err != nil || r.receiver.Published() {
		return err
	}
	if err := r.receiver.Publish(); err != nil {
		return storeFailure{err}
	}
	logger.Info("the standby is level, and can be read", "shipment", r.receiver.Position().Seq)
	return nil
}
