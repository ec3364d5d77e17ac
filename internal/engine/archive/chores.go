package archive

import (
	"context"
	"errors"
	"io/fs"
	"time"
)

const (
	// choreRetry is the pause after a chore that failed.
	choreRetry = 30 * time.Second
	// removeBatch is the most that S3 removes in one request.
	removeBatch = 1000
)

// chores are an archiver's long work: bases and pruning. One at a time runs in a goroutine of its
// own, so that shipments go on. That goroutine touches only the bucket; the methods here belong to the
// shipper's.
type chores struct {
	archive *Archive
	opts    Options
	ctx     context.Context
	cancel  context.CancelFunc

	running chan outcome // It is nil while none runs.
	failure error        // This is how the last one failed.
	retryAt time.Time
	basing  bool // The last one was a base.

	based  outcome // This is the last base. It is kept in case the head that names it cannot be saved at once.
	bases  []base  // from the head's oldest to its newest; nil until they are needed
	pruned int64   // All before this base is known to be gone.
}

// An outcome is what a chore has done: a base that it began at a time, or a pruning up to a base.
type outcome struct {
	archive uint64
	base    base
	basedAt int64
	pruned  int64
	err     error
	took    time.Duration
}

func newChores(ctx context.Context, a *Archive, opts Options) *chores {
	c := &chores{archive: a, opts: opts}
	c.ctx, c.cancel = context.WithCancel(ctx)
	return c
}

func (c *chores) now() time.Time { return c.archive.env.Clock.Now() }

func (c *chores) stop() {
	c.cancel()
	c.await()
}

// await returns once no chore runs, and reports whether there is an outcome for collect.
func (c *chores) await() bool {
	if c.running == nil {
		return false
	}
	c.running <- <-c.running
	return true
}

// forget is for a shipper that has joined another archive.
func (c *chores) forget() { c.bases, c.pruned = nil, 0 }

func (c *chores) start(archive uint64, work func() outcome) {
	done := make(chan outcome, 1)
	c.running = done
	go func() {
		began := c.now()
		o := work()
		o.archive, o.took = archive, c.now().Sub(began)
		done <- o
	}()
}

// collect notes in the tip what the chores have done.
func (c *chores) collect(t *tip) {
	select {
	case o := <-c.running:
		c.running, c.failure = nil, o.err
		switch {
		case o.err != nil:
			c.pause(o.took)
		case o.base.Seq > 0:
			c.based = o
			c.opts.Logger.Info("stored a base", "shipment", o.base.Seq, "took", o.took)
		case o.archive == t.head.Archive:
			c.pruned = max(c.pruned, o.pruned)
		}
	default:
	}
	if o := c.based; o.archive == t.head.Archive && o.base.Seq > t.head.Base.Seq {
		t.head.Base, t.head.BasedAt, t.stale = o.base, o.basedAt, true
	}
}

// pause follows a failure, and lasts at least as long as the work that it cost.
func (c *chores) pause(took time.Duration) {
	c.retryAt = c.now().Add(max(min(choreRetry, c.opts.BaseEvery), took))
}

func (c *chores) idle() bool { return c.running == nil && !c.now().Before(c.retryAt) }

// baseDue leaves it to startBase to see whether anything has changed. A clock that has been set far back
// makes a base due, or none would come until it had caught up.
func (c *chores) baseDue(t *tip, now time.Time) bool {
	if c.basing && t.head.Oldest.Seq > c.pruned {
		return false // The two chores take turns, or bases that are always due would fill the bucket.
	}
	return c.idle() && t.last.Seq > 0 && now.Sub(time.UnixMilli(t.head.BasedAt)).Abs() >= c.opts.BaseEvery
}

// startBase stores the instant of the tip's last shipment, and then closes it. It reports false, and
// does neither, if the last base has that shipment already.
func (c *chores) startBase(t *tip, instant Instant) bool {
	if t.last.Seq <= max(t.head.Base.Seq, 1) {
		return false
	}
	c.basing = true
	h := t.last
	h.Listed, h.Marks = true, t.marks.List()
	c.start(h.Archive, func() outcome {
		b := base{Seq: h.Seq, Time: h.Time}
		return outcome{base: b, basedAt: instant.Time().UnixMilli(), err: c.archive.storeBase(c.ctx, b, h, instant)}
	})
	return true
}

func (a *Archive) storeBase(ctx context.Context, b base, h header, instant Instant) error {
	up := a.newUpload(ctx, h.Archive, h.Seq, true)
	_, err := instant.WriteChanges(ctx, nil, true, up)
	instant.Close()
	if err != nil {
		up.abandon()
		return err
	}
	err = up.commit(b.name(), h)
	if errors.Is(err, fs.ErrExist) {
		return nil // An earlier attempt has stored the same state.
	}
	return err
}

// moveOldest makes the tip begin at the newest base that is older than Keep. Every time within Keep can
// then still be restored.
func (c *chores) moveOldest(ctx context.Context, t *tip) {
	if c.opts.Keep == 0 || t.head.Base.Seq == 0 || !c.idle() {
		return
	}
	if len(c.bases) == 0 || c.bases[len(c.bases)-1] != t.head.Base {
		ctx, cancel := limited(ctx, 0) // Shipments wait for this.
		defer cancel()
		c.bases, c.failure = c.archive.listBases(ctx, &t.head)
		if c.failure != nil {
			c.bases = nil
			c.pause(0)
		}
	}
	limit := c.now().Add(-c.opts.Keep).UnixMilli()
	for _, b := range c.bases {
		if b.Time <= limit && b.Seq > t.head.Oldest.Seq {
			t.head.Oldest, t.stale = b, true
		}
	}
}

// startPruning removes what lies before the tip's oldest base, whose head must have been saved.
func (c *chores) startPruning(t *tip) {
	oldest := t.head.Oldest.Seq
	if !c.idle() || oldest <= c.pruned {
		return
	}
	c.basing = false
	c.start(t.head.Archive, func() outcome { return outcome{pruned: oldest, err: c.archive.pruneBefore(c.ctx, oldest)} })
}

// pruneBefore also removes the base's own shipment, which may hold a value that the base does not.
func (a *Archive) pruneBefore(ctx context.Context, base int64) error {
	return errors.Join(
		a.removeBelow(ctx, basePrefix, base),
		a.removeBelow(ctx, basePartsPrefix, base),
		a.removeBelow(ctx, logPrefix, base+1),
	)
}

// removeBelow removes the objects under a prefix that belong to the shipments below end.
func (a *Archive) removeBelow(ctx context.Context, prefix string, end int64) error {
	var names []string
	var removeErr error
	flush := func() {
		if len(names) > 0 {
			removeErr, names = a.remove(ctx, names), nil
		}
	}
	err := a.list(ctx, prefix, func(name string) bool {
		seq, ours := seqOf(name)
		if ours && seq < end {
			names = append(names, name)
		}
		if len(names) == removeBatch {
			flush()
		}
		return removeErr == nil && (!ours || seq < end)
	})
	if err == nil && removeErr == nil {
		flush()
	}
	return errors.Join(err, removeErr)
}
