package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// refreshInterval is how soon a replica learns of settings that were changed elsewhere.
const refreshInterval = 10 * time.Second

// fetcher is the goroutine that copies a partition into its replica. Nothing else adds records, so it
// needs no lock. Each step
//
//  1. fetches from the replica's end, with the leader epoch of its last record, which lets the leader
//     tell whether its log still continues ours,
//  2. decides whether any holes can be lived with (holes.go),
//  3. stores the new epochs, and shows the transactions to ownership,
//  4. appends the records, and then tells progress.
//
// Where the partition cannot continue the replica, it rebuilds: it empties the replica and loads it
// again. A step that fails is simply repeated, as each starts from what the local log has.
type fetcher struct {
	*core
	config    *topicConfig
	ownership *ownership

	refreshedAt time.Time // It is when the topic's settings were last read.
	load        load
	caughtUpAt  int64 // It is as in logmeta.Replica, which has an older value.
	mustRebuild bool  // A rebuild has failed, and nothing may be added to what it left.
	idle        bool  // The next fetch may wait for records. One that a caller may be waiting for must not.

	ahead    chan fetched // It gets the next fetch, if that is under way.
	fetching sync.WaitGroup
}

// newFetcher returns a fetcher for a replica that has just been opened in the state s.
func newFetcher(c *core, config *topicConfig, o *ownership, s *state.State) *fetcher {
	meta := s.Set.Meta
	f := &fetcher{core: c, config: config, ownership: o, caughtUpAt: meta.Replica.CaughtUpAt, load: load{goal: -1}}
	if meta.Replica.Fill == logmeta.Loading && s.End == meta.Start {
		f.beginLoad()
	}
	return f
}

type fetched struct {
	*chunk
	err error
}

func (f *fetcher) run() {
	defer f.fetching.Wait()
	for pause := firstPause; f.life.Err() == nil; {
		err := f.step(f.life)
		if f.life.Err() != nil {
			return
		}
		if err == nil {
			pause = firstPause
			continue
		}
		first := f.progress.noteFailure(err)
		if first {
			f.feed.Logger().Debug("the replica cannot follow its topic, and will try again", "error", err)
		}
		sleep(f.life, pause)
		f.idle = false
		pause = min(2*pause, longPause)
	}
}

func (f *fetcher) step(ctx context.Context) error {
	meta, err := f.feed.Meta()
	if err != nil {
		return err
	}
	if f.mustRebuild || meta.Replica.Fill == logmeta.Resetting {
		return f.rebuild(ctx, "an earlier rebuild was cut short")
	}
	if time.Since(f.refreshedAt) > refreshInterval {
		if err := f.config.refresh(ctx); err != nil {
			return err
		}
		f.refreshedAt = time.Now()
	}
	from := position{f.feed.End(), noEpoch}
	if from.offset > meta.Start {
		from.epoch = logmeta.LeaderEpoch(meta.Lineage.At(from.offset))
	}
	c, err := f.next(ctx, from)
	if errors.Is(err, errDiverged) {
		return f.rebuild(ctx, err.Error())
	}
	if err != nil {
		return err
	}
	return f.apply(ctx, c)
}

// next fetches, and while there is more, starts on the fetch after, so that it overlaps applying.
func (f *fetcher) next(ctx context.Context, from position) (*chunk, error) {
	var got fetched
	if f.ahead != nil {
		got, f.ahead = <-f.ahead, nil
	}
	if got.chunk == nil || got.from != from {
		got.chunk, got.err = f.leader.fetch(ctx, from, f.idle)
	}
	if got.err == nil && from.offset < got.to.offset && got.to.offset < got.stable {
		ahead := make(chan fetched, 1)
		f.ahead = ahead
		f.fetching.Go(func() {
			c, err := f.leader.fetch(ctx, got.to, false)
			ahead <- fetched{c, err}
		})
	}
	return got.chunk, got.err
}

func (f *fetcher) apply(ctx context.Context, c *chunk) error {
	if c.missing > 0 {
		trusted, err := f.checkHoles(ctx, c)
		if !trusted || err != nil {
			return err
		}
	}
	if err := f.extendLineage(ctx, c.epochs); err != nil {
		return err
	}
	f.ownership.observe(c.transactions)
	if c.to.offset > c.from.offset {
		if err := f.feed.Append(c.entries, c.to.offset); err != nil {
			return err
		}
	}
	meta, err := f.feed.Meta()
	if err != nil {
		return err
	}
	if start := min(c.start, c.to.offset); start > meta.Start {
		if err := f.feed.MoveStart(start); err != nil {
			return err
		}
	}
	f.idle = true
	complete, err := f.tryComplete(ctx, c, meta)
	if err != nil {
		return err
	}
	shown := f.feed.States().Last()
	f.progress.noteFetch(watermarks{complete: complete, start: shown.Start(), end: shown.End, stable: c.stable, high: c.high},
		c.to.offset > c.from.offset && f.load.repeats < maxRepeats)
	return nil
}

// extendLineage commits the epochs that begin in a chunk, before any of their records.
func (f *fetcher) extendLineage(ctx context.Context, changes []epochChange) error {
	if len(changes) == 0 {
		return nil
	}
	var epochs []logmeta.Epoch
	for _, change := range changes {
		found, err := f.epochsOf(ctx, change)
		if err != nil {
			return err
		}
		epochs = append(epochs, found...)
	}
	return f.feed.AddEpochs(changes[0].after, epochs)
}

// epochsOf asks the leader which epochs began inside a hole, and where. Every replica then has the
// same lineage, whatever was compacted before it came, and accepts the others' positions.
func (f *fetcher) epochsOf(ctx context.Context, change epochChange) (epochs []logmeta.Epoch, err error) {
	for epoch, first := change.epoch, change.first; ; {
		earlier, began := int32(noEpoch), change.after
		if first > change.after && epoch > 0 {
			earlier, began, err = f.leader.epochEnd(ctx, epoch-1)
			if err != nil {
				return nil, err
			}
		}
		first = min(max(began, change.after), first)
		epochs = append(epochs, logmeta.Epoch{ID: lineageID(f.leader.topicID, f.key, epoch), First: first})
		if first == change.after || earlier < 0 || earlier >= epoch {
			slices.Reverse(epochs)
			return epochs, nil
		}
		epoch = earlier
	}
}
