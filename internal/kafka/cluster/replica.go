package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// closeGrace is how long Close lets a commit finish, whose outcome would otherwise be unknown.
const closeGrace = 2 * time.Second

// Replica ties a table to one Kafka partition. It implements table.Remote.
//
// It is a handle on two halves. The fetcher copies the partition's committed records into the table,
// and is the only way in for any record, this process's own too. The writer sends the table's writes
// to the partition, and waits for the fetcher to bring them back. So the table never shows what the
// partition does not have. The halves meet in two small types: progress says how far the fetcher has
// come, and ownership says whose transactions it has seen.
type Replica struct {
	*writer
	cancel   context.CancelCauseFunc
	fetching sync.WaitGroup
	closing  sync.Once
}

// core is what the parts of a Replica share. Its fields do not change once Start has set them.
type core struct {
	cluster  *Cluster
	key      manifest.Key
	life     context.Context // It ends when the replica closes.
	feed     *table.Feed
	leader   *leaderClient
	progress *progress
}

// Remote implements manager.Cluster.
func (c *Cluster) Remote(key manifest.Key) table.Remote {
	life, cancel := context.WithCancelCause(context.Background())
	shared := &core{
		cluster: c, key: key, life: life,
		leader: &leaderClient{cluster: c, key: key}, progress: &progress{cluster: c, key: key},
	}
	return &Replica{writer: newWriter(shared, &topicConfig{core: shared}), cancel: cancel}
}

// Start implements table.Remote. It catches up, unless the cluster is down and the replica can
// be read as it is.
func (r *Replica) Start(feed *table.Feed) error {
	r.feed = feed
	state := feed.States().Last()
	meta := state.Set.Meta
	complete := meta.Replica.Fill == logmeta.Complete
	r.progress.begin(watermarks{complete: complete, start: meta.Start, end: state.End})
	if err := r.leader.connect(meta.Replica.TopicID, logmeta.LeaderEpoch(meta.Lineage.At(state.End))); err != nil {
		return err
	}
	var err error
	if complete {
		err = r.cluster.probe(r.config.refresh)
	} else {
		err = r.cluster.retry(r.cluster.life, r.config.refresh)
	}
	offline := complete && errors.Is(err, errTimeout)
	if err != nil && !offline {
		return err
	}

	f := newFetcher(r.core, r.config, r.ownership, state)
	if offline {
		r.openToReaders(err) // It is complete, and no fetcher runs yet that could change that.
		r.fetching.Go(f.run)
		return nil
	}
	f.refreshedAt = time.Now()
	r.fetching.Go(f.run)
	return r.catchUpAndOpen()
}

// catchUpAndOpen also opens a complete replica that could not catch up in time.
func (r *Replica) catchUpAndOpen() error {
	for {
		// An acknowledged write of ours is below any open transaction, so none need be waited for.
		_, err := r.reachEnd(r.cluster.life, readCommitted)
		if err != nil && !errors.Is(err, errTimeout) {
			return err
		}
		opened := r.openToReaders(err)
		if opened {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// openToReaders reports whether the replica is complete, and so may be read. behind, if not nil, is
// why it has not caught up.
func (r *Replica) openToReaders(behind error) bool {
	opened := r.progress.openToReaders(behind)
	if opened && behind != nil {
		r.feed.Logger().Warn("opening the replica without its cluster", "error", behind)
	}
	return opened
}

// Status implements table.Remote.
func (r *Replica) Status() (lag int64, err error) { return r.progress.status() }

// CatchUp implements table.Remote.
func (r *Replica) CatchUp(ctx context.Context) error {
	if err := r.feed.States().Closed(); err != nil {
		return err
	}
	ctx, cancel := r.untilClosed(ctx)
	defer cancel()
	// The last stable offset lags a commit, and the high watermark does not.
	if _, err := r.reachEnd(ctx, readUncommitted); err != nil {
		return err
	}
	var start int64
	err := r.cluster.retry(ctx, func(ctx context.Context) (err error) {
		start, err = r.leader.start(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return r.progress.awaitStart(ctx, start)
}

// Configure implements table.Remote.
func (r *Replica) Configure(s settings.Settings) error { return r.config.set(s) }

// Close implements table.Remote.
func (r *Replica) Close() {
	r.closing.Do(func() {
		r.betweenCommits(closeGrace, func() {
			r.cancel(errs.ErrClosed)
			r.fetching.Wait()
			r.leader.close()
		})
	})
}

// settings returns the replica's settings, with defaults.
func (c *core) settings() *settings.Settings { return &c.feed.States().Last().Set.Settings }

// untilClosed returns a context that also ends when the replica closes.
func (c *core) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(c.life, func() { cancel(errs.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// reachEnd returns the partition's end, once the table shows all before it.
func (c *core) reachEnd(ctx context.Context, isolation int8) (end int64, err error) {
	err = c.cluster.retry(ctx, func(ctx context.Context) (err error) {
		end, err = c.leader.end(ctx, isolation)
		if err != nil {
			return err
		}
		// That request goes by name. A topic that was made anew must not answer for ours.
		return c.leader.checkTopic(ctx)
	})
	if err != nil {
		return 0, err
	}
	return end, c.progress.awaitEnd(ctx, end)
}
