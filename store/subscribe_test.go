package store_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// sketch writes each event as its kind, its key, and a + if More.
func sketch(events []store.Event) (lines []string) {
	for _, e := range events {
		line := e.Kind.String()
		if e.Kind == store.KindTrim {
			line += fmt.Sprint(" ", e.Offset)
		} else if e.Key != "" {
			line += " " + e.Key
		}
		if e.More {
			line += "+"
		}
		lines = append(lines, line)
	}
	return lines
}

func pull(t *testing.T, events iter.Seq2[store.Event, error]) func() store.Event {
	next, stop := iter.Pull2(events)
	t.Cleanup(stop)
	return func() store.Event {
		t.Helper()
		e, err, ok := next()
		require.True(t, ok)
		require.NoError(t, err)
		return e
	}
}

func TestEveryKindOfPositionStartsWhereItSays(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("expired", "")
	r.write(func(b *store.Batch) { b.Put("a/1", nil); b.Put("a/2", nil); b.Put("b", nil) })
	r.wait(time.Second)
	later := r.now()
	r.delete("a/1")
	r.put("a/2", "")
	require.NoError(t, r.TrimBefore(background, 1))

	for _, c := range []struct {
		from   store.Position
		prefix string
		want   []string
	}{
		{store.Oldest(), "", []string{"trim 1", "put a/1+", "put a/2+", "put b", "delete a/1", "put a/2", "caught-up"}},
		{store.Oldest(), "a/", []string{"trim 1", "put a/1+", "put a/2", "delete a/1", "put a/2", "caught-up"}},
		{store.Current(), "", []string{"reset", "trim 1", "put b", "put a/2", "caught-up"}},
		{store.Newest(), "", []string{"trim 1", "caught-up"}},
		{store.AtOffset(3), "", []string{"trim 1", "put b", "delete a/1", "put a/2", "caught-up"}},
		{store.AtTime(later), "", []string{"trim 1", "delete a/1", "put a/2", "caught-up"}},
		{store.AtTime(later.Add(time.Nanosecond)), "", []string{"trim 1", "caught-up"}},
	} {
		events, err := untilCaughtUp(r.Table, c.prefix, c.from)
		require.NoError(t, err)
		require.Equal(t, c.want, sketch(events), c.from)
		for i, e := range events[1:] {
			var next store.Position
			require.NoError(t, next.UnmarshalText([]byte(e.Next.String())))
			require.Equal(t, e.Next, next)
			rest, err := untilCaughtUp(r.Table, c.prefix, next)
			require.NoError(t, err)
			require.Equal(t, c.want[min(i+2, len(c.want)-1):], sketch(rest[1:]), "resuming %v after event %d", c.from, i+1)
		}
	}
	for from, want := range map[store.Position]error{
		store.AtOffset(0): store.ErrGap, store.AtOffset(7): store.ErrGap, store.AtOffset(-1): store.ErrInvalid,
	} {
		_, err := untilCaughtUp(r.Table, "", from)
		require.ErrorIs(t, err, want)
	}
}

func TestNewestCountsFromTheCallToSubscribe(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("before", "")
	events := r.Subscribe(background, "", store.Newest())
	r.put("after", "")
	require.Equal(t, "after", pull(t, events)().Key)
}

func TestProgressPassesOtherKeysAtMostOnceASecond(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	next := pull(t, r.Subscribe(background, "mine/", store.Oldest()))
	require.Equal(t, store.KindCaughtUp, next().Kind)
	r.put("other", "")
	r.wait(time.Second)
	e := next()
	require.Equal(t, store.KindProgress, e.Kind)
	require.EqualValues(t, 1, e.Next.Offset())
	r.put("mine/1", "")
	r.put("other", "")
	require.Equal(t, "mine/1", next().Key)
	r.put("mine/2", "")
	require.Equal(t, "mine/2", next().Key, "no second has passed")
}

func TestAPositionOfAnotherTableIsAGap(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	var m replica
	require.NoError(t, m.catchUp(r.Table))
	require.NoError(t, r.db.Drop("t"))
	r.reopen()
	require.ErrorIs(t, m.catchUp(r.Table), store.ErrGap)
}

func TestWhoeverSawAKeyGetsItsDeleteOrAGap(t *testing.T) {
	r := newRig(t, store.Config{TombstoneRetention: time.Minute}, store.Options{})
	var mirrors []replica
	stopAfterEachEvent := func() {
		for _, from := range []store.Position{store.Oldest(), store.Current()} {
			events, err := untilCaughtUp(r.Table, "", from)
			require.NoError(t, err)
			for i := range events {
				var m replica
				for _, e := range events[:i+1] {
					m.apply(e)
				}
				mirrors = append(mirrors, m)
			}
		}
	}
	r.put("k", "")
	stopAfterEachEvent()
	r.delete("k")
	r.put("j", "")
	stopAfterEachEvent()
	r.compact()
	stopAfterEachEvent()
	r.wait(time.Minute)
	r.compact()
	require.Equal(t, []int64{2}, r.offsets())
	r.reopen()
	stopAfterEachEvent()

	gaps := 0
	for _, m := range mirrors {
		passed := m.next.Offset() > 1
		if err := m.catchUp(r.Table); errors.Is(err, store.ErrGap) {
			require.False(t, passed, "a reader past the tombstone has no gap")
			gaps++
		} else {
			require.NoError(t, err)
			require.Equal(t, map[string]string{"j": ""}, m.values())
		}
	}
	require.Positive(t, gaps)
}

func TestAnExpiredErasureHidesNoLaterGap(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, TombstoneRetention: time.Minute}, store.Options{})
	expire := func() {
		r.compact()
		r.wait(time.Minute)
		r.compact()
	}
	r.put("k", "")
	r.delete("k")
	r.write(func(b *store.Batch) { b.Erase("other") })
	expire()
	var m replica
	m.apply(pull(t, r.Subscribe(background, "", store.Oldest()))())
	require.Contains(t, m.values(), "k")
	require.NoError(t, r.Configure(store.Config{TombstoneRetention: time.Minute}))
	expire()
	require.NoError(t, m.catchUp(r.Table))
	require.Empty(t, m.values())
}

func TestMirrorsFollowRetention(t *testing.T) {
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
	r.put("expires", "")
	r.roll()
	r.wait(time.Hour)
	r.put("stays", "")
	var live, resumed replica
	require.NoError(t, resumed.catchUp(r.Table))
	next := pull(t, r.Subscribe(background, "", store.Oldest()))
	for range 3 {
		live.apply(next())
	}
	require.Len(t, live.values(), 2)

	r.wait(time.Second)
	r.checkOnce()
	live.apply(next())
	require.NoError(t, resumed.catchUp(r.Table))
	require.Equal(t, map[string]string{"stays": ""}, r.state())
	require.Equal(t, r.state(), live.values())
	require.Equal(t, r.state(), resumed.values())
}

func TestAStalledSubscriberHoldsNothingAndEndsOnCancelOrClose(t *testing.T) {
	db, table, dir := onRealDisk(t, &store.Config{SegmentBytes: 4 << 20}, nil)
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	stalled, release, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	for _, ctx := range []context.Context{ctx, background} {
		go func() {
			var last error
			for e, err := range table.Subscribe(ctx, "", store.Oldest()) {
				if last = err; e.Kind == store.KindCaughtUp {
					stalled <- struct{}{}
					<-release
				}
			}
			ended <- last
		}()
		<-stalled
	}
	var b store.Batch
	for i := range 1000 {
		b.Put(fmt.Sprint("key-", i), make([]byte, 50))
	}
	heapAfter := func(batches int) float64 {
		for range batches {
			_, err := table.Write(background, &b)
			require.NoError(t, err)
		}
		require.NoError(t, table.Compact(background))
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	first := heapAfter(100)
	require.Less(t, heapAfter(900), first+8<<20, "a queue would hold 50 MB")
	require.EqualValues(t, 1_000_000, table.Stats().SubscriberLag)
	require.Empty(t, deletedButHeld(dir))

	cancel()
	require.NoError(t, db.Close())
	close(release)
	err := errors.Join(<-ended, <-ended)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, store.ErrClosed)
}

func TestALoopBodyMayCloseTheStore(t *testing.T) {
	for name, read := range map[string]func(*store.Table) iter.Seq2[store.Record, error]{
		"scan":    func(t *store.Table) iter.Seq2[store.Record, error] { return t.Scan("") },
		"history": func(t *store.Table) iter.Seq2[store.Record, error] { return t.History("a", 0) },
	} {
		db, table, _ := onRealDisk(t, nil, nil)
		for _, key := range []string{"a", "a", "b"} {
			_, err := table.Put(background, key, []byte("kept"))
			require.NoError(t, err)
		}
		var errs []error
		for r, err := range read(table) {
			require.NoError(t, db.Close())
			if errs = append(errs, err); err == nil {
				require.Equal(t, "kept", string(r.Value))
			}
		}
		require.Len(t, errs, 2, name)
		require.ErrorIs(t, errs[1], store.ErrClosed)
	}
}

func TestSubscribersThatSleepThroughOtherKeysMissNoneOfTheirOwn(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	_, table, _ := onRealDisk(t, &store.Config{KeepHistory: true, SegmentBytes: 64 << 10, FlushInterval: time.Second}, nil)
	prefixes := []string{"a", "a", "ab", "abc", "b", "cc", "ddd"}
	got, want := make([][]int64, len(prefixes)), make([][]int64, len(prefixes))
	var readers sync.WaitGroup
	for i, prefix := range prefixes {
		events := table.Subscribe(background, prefix, store.Newest())
		readers.Go(func() {
			for e, err := range events {
				if !assert.NoError(t, err) || e.Kind == store.KindDelete {
					return
				}
				if e.Kind == store.KindPut {
					got[i] = append(got[i], e.Offset)
				}
			}
		})
	}
	for n := range 5000 {
		key := make([]byte, 1+random.IntN(3))
		for i := range key {
			key[i] = "abcd"[random.IntN(4)]
		}
		offset, err := table.Put(background, string(key), nil)
		require.NoError(t, err)
		for i, prefix := range prefixes {
			if strings.HasPrefix(string(key), prefix) {
				want[i] = append(want[i], offset)
			}
		}
		if n%10 == 0 {
			time.Sleep(50 * time.Microsecond) // so that they catch up, and sleep
		}
	}
	for _, prefix := range []string{"abc", "b", "cc", "ddd"} {
		_, err := table.Delete(background, prefix)
		require.NoError(t, err)
	}
	readers.Wait()
	require.Equal(t, want, got)
}
