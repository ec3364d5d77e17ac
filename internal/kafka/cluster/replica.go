package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/notify"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// closeGrace is how long Close lets a commit finish, whose outcome would otherwise be unknown.
const closeGrace = 2 * time.Second

// Replica implements table.Remote: it follows one partition, and writes to it once claimed.
type Replica struct {
	cluster *Cluster
	feed    *table.Feed
	states  *state.Machine
	link    *link
	logger  hclog.Logger

	life      context.Context
	cancel    context.CancelCauseFunc
	following sync.WaitGroup
	closing   sync.Once

	turn   chan struct{} // holds a token while writer is in use; taken after the table's write lock
	writer writer

	configuring sync.Mutex // held from reading the topic's settings until they are stored

	mu      sync.Mutex    // guards the rest; the last lock taken, and never held across I/O
	changed notify.Signal // woken when any of it changes
	shown   standing
	rights  rights
	shared  bool  // Start has returned, so the table has readers
	trouble error // why following fails
}

// standing is how far the table's readers have been brought.
type standing struct {
	whole        bool // they see a state that the topic had, and the log has no more
	checked      bool // the last fetch found that the partition continues the replica
	start, end   int64
	stable, high int64 // of the partition
	progress     int64 // counts the fetches that brought something
}

// Remote implements manager.Cluster.
func (c *Cluster) Remote(key manifest.Key) table.Remote {
	r := &Replica{cluster: c, link: &link{cluster: c, key: key}, turn: make(chan struct{}, 1)}
	r.life, r.cancel = context.WithCancelCause(context.Background())
	r.writer.session = session{link: r.link, id: fmt.Sprintf("%s%s/%d", c.opts.WriterPrefix, key.Name, key.Partition)}
	r.logger = hclog.NewNullLogger()
	if c.opts.Store.Logger != nil {
		r.logger = c.opts.Store.Logger.With("table", key.String())
	}
	return r
}

// Start implements table.Remote. It catches up, unless the cluster is down and the replica can
// be read as it is.
func (r *Replica) Start(feed *table.Feed) (err error) {
	c, state := r.cluster, feed.States().Last()
	meta := state.Set.Meta
	r.feed, r.states = feed, feed.States()
	r.shown = standing{whole: meta.Replica.Fill == logmeta.Complete, start: meta.Start, end: state.End}
	r.link.topicID, r.link.leastEpoch = meta.Replica.TopicID, logmeta.LeaderEpoch(meta.Lineage.At(state.End))
	r.link.client, err = c.newClient()
	if err != nil {
		return err
	}
	if r.shown.whole {
		err = c.probe(r.refresh)
	} else {
		err = c.persist(c.life, r.refresh)
	}
	if err != nil && (!errors.Is(err, errTimeout) || !r.handOver(err)) {
		return err
	}

	f := &follower{Replica: r, caughtUpAt: meta.Replica.CaughtUpAt, load: load{goal: -1}}
	if meta.Replica.Fill == logmeta.Loading && state.End == meta.Start {
		f.beginLoad()
	}
	if err != nil {
		r.following.Go(f.run)
		return nil
	}
	f.refreshedAt = time.Now()
	r.following.Go(f.run)
	for {
		// An acknowledged write of ours is below any open transaction, so none need be waited for.
		_, err = r.reach(c.life, readCommitted)
		if (err == nil || errors.Is(err, errTimeout)) && r.handOver(err) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// handOver reports whether the table can be given to readers, and if so notes that it is.
func (r *Replica) handOver(trouble error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.shared = r.shown.whole
	if r.shared && trouble != nil {
		r.trouble = trouble
		r.logger.Warn("opening the replica without its cluster", "error", trouble)
	}
	return r.shared
}

// settings returns the replica's settings, with defaults.
func (r *Replica) settings() *settings.Settings { return &r.states.Last().Set.Settings }

// change runs edit under mu, and wakes whoever waits.
func (r *Replica) change(edit func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit()
	r.changed.Wake()
}

// unsettle notes that the state is about to fall behind the log, and reports whether it has readers.
func (r *Replica) unsettle() (shared bool) {
	r.change(func() { r.shown.whole, shared = false, r.shared })
	return shared
}

// advance notes a chunk that has been stored.
func (r *Replica) advance(c *chunk, whole, useful bool) {
	state := r.states.Last()
	r.change(func() {
		r.shown = standing{whole, true, state.Start(), state.End, c.stable, c.high, r.shown.progress}
		r.trouble = nil
		if useful && c.to.offset > c.from.offset {
			r.shown.progress++
		}
	})
}

// report notes why following fails.
func (r *Replica) report(err error) {
	if err == nil {
		return
	}
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		err = fmt.Errorf("%w: %s", errs.ErrReadOnly, err.Error()) // No write of a caller's is in doubt.
	}
	r.change(func() {
		if r.trouble == nil {
			r.logger.Debug("the replica cannot follow its topic, and will try again", "error", err)
		}
		r.trouble, r.shown.checked = r.cluster.explain(err), false
	})
}

// Status implements table.Remote.
func (r *Replica) Status() (lag int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.trouble != nil {
		err = fmt.Errorf("table %s is not following its topic: %w", r.link.key, r.trouble)
	}
	return max(r.shown.high-r.shown.end, 0), err
}

// CatchUp implements table.Remote.
func (r *Replica) CatchUp(ctx context.Context) error {
	if err := r.states.Closed(); err != nil {
		return err
	}
	ctx, cancel := r.bind(ctx)
	defer cancel()
	// The last stable offset lags a commit, and the high watermark does not.
	if _, err := r.reach(ctx, readUncommitted); err != nil {
		return err
	}
	var start int64
	err := r.cluster.persist(ctx, func(ctx context.Context) (err error) {
		start, err = r.link.start(ctx)
		return err
	})
	if err != nil {
		return err
	}
	return r.await(ctx, func(s standing) bool { return s.start >= start })
}

// bind returns a context that also ends when the replica closes.
func (r *Replica) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(r.life, func() { cancel(errs.ErrClosed) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// reach returns the partition's end, once the table shows all before it.
func (r *Replica) reach(ctx context.Context, isolation int8) (end int64, err error) {
	err = r.cluster.persist(ctx, func(ctx context.Context) (err error) {
		end, err = r.link.end(ctx, isolation)
		if err != nil {
			return err
		}
		// That request goes by name. A topic that was made anew must not answer for ours.
		_, err = r.link.locate(ctx)
		return err
	})
	if err != nil {
		return 0, err
	}
	return end, r.awaitEnd(ctx, end)
}

func (r *Replica) awaitEnd(ctx context.Context, end int64) error {
	return r.await(ctx, func(s standing) bool { return s.end >= end })
}

// await returns once the table is whole and done holds, or after a Timeout without progress.
func (r *Replica) await(ctx context.Context, done func(standing) bool) error {
	timer := time.NewTimer(r.cluster.patience)
	defer timer.Stop()
	for progress, late := int64(-1), false; ; {
		r.mu.Lock()
		shown, trouble, changed := r.shown, r.trouble, r.changed.Next()
		r.mu.Unlock()
		switch {
		case shown.whole && shown.checked && done(shown):
			return nil
		case trouble != nil && !passing(trouble):
			return trouble
		case shown.progress != progress:
			progress, late = shown.progress, false
			timer.Reset(r.cluster.patience)
		case late:
			return r.stalled(shown, trouble)
		}
		select {
		case <-changed:
		case <-timer.C:
			late = true
		case <-ctx.Done():
			return r.cluster.interrupted(ctx)
		}
	}
}

func (r *Replica) stalled(shown standing, trouble error) error {
	switch {
	case errors.Is(trouble, errTimeout):
		return trouble
	case trouble != nil:
		return r.cluster.timedOut(trouble)
	case shown.stable < shown.high:
		return fmt.Errorf("%w waiting for the transaction that is open at offset %d of %s; its producer must end it, or it must expire",
			errTimeout, shown.stable, r.link.key)
	}
	return r.cluster.timedOut(errors.New("the partition's leader sends nothing"))
}

// Close implements table.Remote.
func (r *Replica) Close() {
	r.closing.Do(func() {
		grace, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		if r.takeTurn(grace) == nil {
			defer r.endTurn()
		}
		r.cancel(errs.ErrClosed)
		r.following.Wait()
		if r.link.client != nil {
			r.link.client.Close()
		}
	})
}
