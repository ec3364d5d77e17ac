package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

const (
	// refreshInterval is how soon a replica learns of settings that were changed elsewhere.
	refreshInterval = 10 * time.Second
)

// A follower is the goroutine that copies a partition into its replica, and what only it knows.
type follower struct {
	*Replica
	refreshedAt time.Time
	load        load
	caughtUpAt  int64 // as in logmeta.Replica, which has an older value
	condemned   bool  // a rebuild has failed, and nothing may be added to what it left
	idle        bool  // the next fetch may wait for records; one that a caller may be waiting for must not

	ahead    chan fetched // the next fetch, if it is under way
	fetching sync.WaitGroup
}

type fetched struct {
	*chunk
	err error
}

func (f *follower) run() {
	defer f.fetching.Wait()
	for pause := firstPause; f.life.Err() == nil; {
		err := f.step(f.life)
		if f.life.Err() != nil {
			return
		}
		f.report(err)
		if err == nil {
			pause = firstPause
			continue
		}
		sleep(f.life, pause)
		f.idle = false
		pause = min(2*pause, longPause)
	}
}

func (f *follower) step(ctx context.Context) error {
	meta, err := f.feed.Meta()
	if err != nil {
		return err
	}
	if f.condemned || meta.Replica.Fill == logmeta.Resetting {
		return f.rebuild(ctx, "an earlier rebuild was cut short")
	}
	if time.Since(f.refreshedAt) > refreshInterval {
		if err := f.refresh(ctx); err != nil {
			return err
		}
		f.refreshedAt = time.Now()
	}
	from := place{f.feed.End(), noEpoch}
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
func (f *follower) next(ctx context.Context, from place) (*chunk, error) {
	var got fetched
	if f.ahead != nil {
		got, f.ahead = <-f.ahead, nil
	}
	if got.chunk == nil || got.from != from {
		got.chunk, got.err = f.link.fetch(ctx, from, f.idle)
	}
	if got.err == nil && from.offset < got.to.offset && got.to.offset < got.stable {
		ahead := make(chan fetched, 1)
		f.ahead = ahead
		f.fetching.Go(func() {
			c, err := f.link.fetch(ctx, got.to, false)
			ahead <- fetched{c, err}
		})
	}
	return got.chunk, got.err
}

func (f *follower) apply(ctx context.Context, c *chunk) error {
	if c.missing > 0 {
		if trusted, err := f.meetHole(ctx, c); !trusted || err != nil {
			return err
		}
	}
	if err := f.extendLineage(ctx, c.epochs); err != nil {
		return err
	}
	f.witness(c.transactions)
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
	whole, err := f.settle(ctx, c, meta)
	if err != nil {
		return err
	}
	f.advance(c, whole, f.load.repeats < maxRepeats)
	if !whole {
		f.feed.SaveIndexIfLarge()
	}
	return nil
}

// extendLineage commits the epochs that begin in a chunk, before any of their records.
func (f *follower) extendLineage(ctx context.Context, changes []epochChange) error {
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
func (f *follower) epochsOf(ctx context.Context, change epochChange) (epochs []logmeta.Epoch, err error) {
	for epoch, first := change.epoch, change.first; ; {
		earlier, began := int32(noEpoch), change.after
		if first > change.after && epoch > 0 {
			earlier, began, err = f.link.epochEnd(ctx, epoch-1)
			if err != nil {
				return nil, err
			}
		}
		first = min(max(began, change.after), first)
		epochs = append(epochs, logmeta.Epoch{ID: lineageID(f.link.topicID, f.link.key, epoch), First: first})
		if first == change.after || earlier < 0 || earlier >= epoch {
			slices.Reverse(epochs)
			return epochs, nil
		}
		epoch = earlier
	}
}
