package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/logqueue"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/standby"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

const (
	// A standby tends the tables that have changed every upkeepInterval, and the others, whose
	// deadlines still pass, every fullUpkeepInterval.
	upkeepInterval     = time.Minute
	fullUpkeepInterval = time.Hour
)

// upkeep cleans a standby's tables and saves their key indexes. Without it the logs would keep every
// record that was ever shipped, and each reader and the promotion would replay them all.
//
// It opens one table at a time between two shipments, and runs only the steps that add no record.
// Retention and the tombstones of expired keys are the sender's, and arrive with the shipments.
type upkeep struct {
	restorer *restorer
	logger   hclog.Logger
	cleaner  *cleaner.Cleaner
	cache    partition.Cache

	ranAt, ranForAllAt time.Time
}

func newUpkeep(r *restorer, logger hclog.Logger) *upkeep {
	return &upkeep{restorer: r, logger: logger, cleaner: cleaner.New(r.archive.env.Clock, cleaner.DefaultMemory, 1, 0)}
}

func (u *upkeep) now() time.Time { return u.restorer.archive.env.Clock.Now() }

func (u *upkeep) runIfDue(ctx context.Context) error {
	if !u.restorer.receiver.Published() || u.now().Sub(u.ranAt).Abs() < upkeepInterval {
		return nil
	}
	all, entries, err := u.restorer.receiver.Rest()
	if err != nil {
		return err
	}
	if u.now().Sub(u.ranForAllAt).Abs() >= fullUpkeepInterval {
		entries, u.ranForAllAt = all, u.now()
	}
	for _, entry := range entries {
		if tendErr := u.tend(ctx, entry); ctx.Err() != nil {
			return nil
		} else if tendErr != nil {
			err = errors.Join(err, fmt.Errorf("tending table %s: %w", entry.Key, tendErr))
		}
	}
	u.ranAt = u.now()
	return err
}

func (u *upkeep) tend(ctx context.Context, entry manifest.Entry) (err error) {
	dir := u.restorer.dir
	env, err := storedir.KeepOwner(u.restorer.archive.env, dir)
	if err != nil {
		return err
	}
	env = standby.Bounded(env)
	t, err := table.Open(entry.Dir(dir), table.Options{
		Name: entry.String(), Env: env, Logger: u.logger.With("table", entry.String()), Lines: new(logqueue.Queue),
		Cache: &u.cache, CheckInterval: upkeepInterval,
		Cleaner: u.cleaner, Reserve: storedir.NewReserve(env.FS, dir), Wake: func(table.Job) {}, Manual: true,
	})
	if err != nil {
		return err
	}
	// Closing is how a cleaning is stopped. A second Close waits for the first.
	stop := context.AfterFunc(ctx, func() { _ = t.Close() })
	defer stop()
	defer func() { err = cmp.Or(err, t.Close()) }()
	s := t.States().Last()
	active, settings := s.Set.Active().Summary(), &s.Set.Settings
	if cleaner.PastDeadline(&active, settings, u.now().UnixMilli()) && (!settings.KeepHistory || s.ErasurePending()) {
		if err := t.Roll(); err != nil {
			return err
		}
	}
	return errors.Join(t.Step(table.JobClean), t.Step(table.JobIndex), t.Step(table.JobMerge), t.Step(table.JobSweep))
}
