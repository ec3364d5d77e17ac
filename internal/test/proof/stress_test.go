package proof

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// TestEverythingAtOnce calls every method from many goroutines, and closes the store under them.
// It is meant for the race detector.
func TestEverythingAtOnce(t *testing.T) {
	w := &world{dir: t.TempDir(), scratch: t.TempDir(), seed: testutil.Seed(t)}
	random, length := rand.New(rand.NewPCG(w.seed, 0)), soak(t, 2*time.Second)
	lives := 0
	for began := time.Now(); !t.Failed() && (lives < 3 || time.Since(began) < length); lives++ {
		w.live(t, random)
		require.Empty(t, filesInUse(t, w.dir), "after Close")
	}
	t.Logf("%d openings, %d rounds of calls", lives, w.rounds.Load())
}

// A world is one store, a read-only store on the same directory, and what writers were told.
type world struct {
	dir, scratch string
	seed         uint64
	acked        [ledgerWriters]atomic.Int64
	rounds       atomic.Int64
	closing      atomic.Bool
}

// An actor is called over and over, until it fails.
type actor func(ctx context.Context, random *rand.Rand) error

func (w *world) live(t *testing.T, random *rand.Rand) {
	w.closing.Store(false)
	s := openStore(t, w.dir, busy())
	ledgers := openTable(t, s, "ledgers", churning(0))
	follower := openStore(t, w.dir, &store.Options{ReadOnly: true, CheckInterval: 5 * time.Millisecond})
	actors := []actor{w.maintain(ledgers), w.backUp(s), dropAndCreate(s), useDoomed(s), useDoomed(s), useDoomed(follower)}
	for writer := range ledgerWriters {
		actors = append(actors, w.write(ledgers, writer))
	}
	for _, table := range []*store.Table{ledgers, openTable(t, follower, "ledgers", nil)} {
		actors = append(actors, w.scan(table), w.view(table), func(ctx context.Context, _ *rand.Rand) error {
			return new(mirror).run(ctx, table, "")
		})
	}

	var running sync.WaitGroup
	for _, act := range actors {
		own := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() {
			var err error
			for ; err == nil && !t.Failed(); w.rounds.Add(1) {
				err = act(t.Context(), own)
			}
			if w.closing.Load() {
				err = except(err, store.ErrClosed)
			}
			assert.NoError(t, err)
		})
	}
	time.Sleep(time.Duration(50+random.IntN(500)) * time.Millisecond)
	w.closing.Store(true)
	for _, closer := range []*store.Store{s, s, follower} {
		running.Go(func() { assert.NoError(t, closer.Close()) })
	}
	running.Wait()
}

// write also checks that a write which failed, as by its context, is not there.
func (w *world) write(table *store.Table, writer int) actor {
	l := newLedger(w.seed, writer)
	return func(ctx context.Context, random *rand.Rand) error {
		acked := int(w.acked[writer].Load())
		if stored, err := l.stored(table); err != nil {
			return err
		} else if stored != acked {
			return fmt.Errorf("writer %d finds step %d after step %d was acknowledged", writer, stored, acked)
		}
		ctx, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(3000))*time.Microsecond)
		defer cancel()
		err := l.write(ctx, table, acked+1)
		if err == nil {
			w.acked[writer].Add(1)
		}
		return except(err, context.DeadlineExceeded)
	}
}

func (w *world) scan(table *store.Table) actor {
	l := newLedger(w.seed, 0)
	return func(context.Context, *rand.Rand) error {
		time.Sleep(time.Millisecond)
		return errors.Join(l.checkTable(table, int(w.acked[0].Load())), table.Stats().Err)
	}
}

// view reads a state after the cleaner has had time to replace its files.
func (w *world) view(table *store.Table) actor {
	l := newLedger(w.seed, 1)
	return func(_ context.Context, random *rand.Rand) error {
		acked := int(w.acked[1].Load())
		v, err := table.View(store.Newest())
		if err != nil {
			return err
		}
		defer v.Close()
		time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		got, err := collect(v.Scan(l.prefix()))
		if err != nil {
			return err
		}
		return l.check(got, acked)
	}
}

func (w *world) maintain(table *store.Table) actor {
	return func(ctx context.Context, random *rand.Rand) error {
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		switch random.IntN(3) {
		case 0:
			cfg := churning(time.Duration(random.IntN(2)) * 5 * time.Millisecond)
			cfg.SegmentBytes = 1 << (10 + random.IntN(5))
			cfg.Compression = []string{"none", "snappy", "lz4"}[random.IntN(3)]
			return table.Configure(*cfg)
		case 1:
			ctx, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(50))*time.Millisecond)
			defer cancel()
			return except(table.Compact(ctx), context.DeadlineExceeded)
		}
		return table.Sync()
	}
}

func (w *world) backUp(s *store.Store) actor {
	l, dir := newLedger(w.seed, 2), filepath.Join(w.scratch, "backup")
	return func(ctx context.Context, _ *rand.Rand) error {
		time.Sleep(50 * time.Millisecond)
		acked := int(w.acked[2].Load())
		if err := errors.Join(os.RemoveAll(dir), s.Backup(ctx, dir)); err != nil {
			return err
		}
		restored, err := store.Open(dir, &store.Options{ReadOnly: true})
		if err != nil {
			return err
		}
		defer restored.Close()
		table, err := restored.Table("ledgers", nil)
		if err != nil {
			return err
		}
		return l.checkTable(table, acked)
	}
}

func dropAndCreate(s *store.Store) actor {
	return func(_ context.Context, random *rand.Rand) error {
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		if err := except(s.Drop("doomed"), store.ErrNotFound); err != nil {
			return err
		}
		table, err := s.Table("doomed", nil)
		if err != nil {
			return err
		}
		cfg := churning(time.Millisecond)
		cfg.SegmentBytes, cfg.RetentionBytes, cfg.KeepHistory = 1<<10, 4<<10, random.IntN(2) == 0
		cfg.MaxCompactionLag = 10 * time.Millisecond
		return table.Configure(*cfg)
	}
}

// useDoomed calls a table that is dropped, trimmed and erased under it.
func useDoomed(s *store.Store) actor {
	return func(ctx context.Context, random *rand.Rand) error {
		table, err := s.Table("doomed", nil)
		if err != nil {
			time.Sleep(time.Millisecond)
			return except(err, store.ErrNotFound)
		}
		for i := 0; i < 20 && err == nil; i++ {
			err = except(callAtRandom(ctx, table, random), store.ErrReadOnly, store.ErrNotFound, store.ErrGap, store.ErrConflict)
		}
		return except(err, store.ErrClosed)
	}
}

func callAtRandom(ctx context.Context, table *store.Table, random *rand.Rand) (err error) {
	var b store.Batch
	key := fmt.Sprint("k", random.IntN(20))
	switch random.IntN(20) {
	case 0:
		return table.TrimBefore(ctx, random.Int64N(table.Stats().EndOffset+1))
	case 1:
		return table.Compact(ctx)
	case 2:
		b.Erase(key)
	case 3:
		from, err := table.Cursor("reader")
		if err != nil {
			return err
		}
		b.MoveCursor("reader", from, store.AtOffset(random.Int64N(100)))
	case 4, 5:
		_, err = collect(table.History(key, 0))
		return err
	case 6:
		_, err = collect(table.Range(key, ""))
		return err
	case 7:
		v, err := table.View(store.AtTime(time.Now()))
		if err == nil {
			defer v.Close()
			_, err = collect(v.Scan(""))
		}
		return err
	case 8:
		ctx, cancel := context.WithTimeout(ctx, 2*time.Millisecond)
		defer cancel()
		for _, err = range table.Subscribe(ctx, "k1", store.Oldest()) {
		}
		return except(err, context.DeadlineExceeded)
	default:
		b.Put(key, make([]byte, 100))
	}
	_, err = table.Write(ctx, &b)
	return err
}
