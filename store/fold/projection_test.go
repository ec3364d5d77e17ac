package fold_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func TestZeroTxIsAnEmptyTableThatCopiesValues(t *testing.T) {
	var tx fold.Tx
	_, err := tx.Get("k")
	require.ErrorIs(t, err, store.ErrNotFound)

	value := []byte("one")
	tx.Put("k", value)
	value[0] = 'x'
	for range 2 {
		got, err := tx.Get("k")
		require.NoError(t, err)
		require.Equal(t, "one", string(got))
		got[0] = 'y'
	}

	tx.Put("k", nil)
	got, err := tx.Get("k")
	require.NoError(t, err)
	require.Empty(t, got)
	tx.Delete("k")
	_, err = tx.Get("k")
	require.ErrorIs(t, err, store.ErrNotFound)
}

func TestApplyGetsOnlyPutsAndDeletesUnderPrefixOnce(t *testing.T) {
	ctx, p := testContext(t), newCounter(t, newStore(t))
	var seen []string
	p.Prefix = "a/"
	p.Apply = func(_ *fold.Tx, ev store.Event) error {
		seen = append(seen, fmt.Sprint(ev.Key, " ", ev.Kind == store.KindDelete))
		return nil
	}
	require.NoError(t, p.CatchUp(ctx))
	require.Zero(t, p.Target.Stats().EndOffset)

	putKeys(t, p.Source, "a/expired")
	require.NoError(t, p.Source.TrimBefore(ctx, 1))
	putKeys(t, p.Source, "a/1", "b/1")
	write(t, p.Source, func(b *store.Batch) { b.Delete("a/1") })
	require.NoError(t, p.CatchUp(ctx))
	end := p.Target.Stats().EndOffset
	require.NoError(t, p.CatchUp(ctx))
	require.Equal(t, []string{"a/1 false", "a/1 true"}, seen)
	require.Equal(t, end, p.Target.Stats().EndOffset)
}

func TestBacklogIsCommittedInFewWrites(t *testing.T) {
	p := newCounter(t, newStore(t))
	for range 100 {
		putKeys(t, p.Source, slices.Repeat([]string{"k"}, 100)...)
	}
	require.NoError(t, p.CatchUp(testContext(t)))
	require.Equal(t, map[string]int{"k": 10_000}, counts(t, p.Target, ""))
	require.Less(t, p.Target.Stats().EndOffset, int64(40))
}

func TestCatchUpEndsThoughSourceKeepsGrowing(t *testing.T) {
	p := newCounter(t, newStore(t))
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		putKeys(t, p.Source, "later")
		return countByKey(tx, ev)
	}
	putKeys(t, p.Source, "k", "k")
	require.NoError(t, p.CatchUp(testContext(t)))
	require.Equal(t, map[string]int{"k": 2}, counts(t, p.Target, ""))
}

func TestFailingEventLeavesNothingBehindAndCanBeRetried(t *testing.T) {
	cause := errors.New("no")
	for name, fail := range map[string]func(tx *fold.Tx) error{
		"error":     func(*fold.Tx) error { return cause },
		"panic":     func(*fold.Tx) error { panic(cause) },
		"empty key": func(tx *fold.Tx) error { tx.Put("", nil); return nil },
		"too large": func(tx *fold.Tx) error { tx.Put("big", make([]byte, 5000)); return nil },
	} {
		for _, keepHistory := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/history=", keepHistory), func(t *testing.T) {
				ctx, p := testContext(t), newCounter(t, newStore(t))
				require.NoError(t, p.Target.Configure(store.Config{KeepHistory: keepHistory, MaxBatchBytes: 4096}))
				p.Apply = func(tx *fold.Tx, ev store.Event) error {
					if ev.Key != "bad" {
						return countByKey(tx, ev)
					}
					require.NoError(t, errors.Join(increment(tx, "a"), increment(tx, "a"), increment(tx, "new")))
					tx.Delete("b")
					return fail(tx)
				}
				putKeys(t, p.Source, "a")
				putKeys(t, p.Source, "b", "a", "bad", "c")

				want := map[string]error{"empty key": store.ErrInvalid, "too large": store.ErrTooLarge}[name]
				if want == nil {
					want = cause
				}
				for range 2 {
					require.ErrorIs(t, p.CatchUp(ctx), want)
					require.Equal(t, map[string]int{"a": 2, "b": 1}, counts(t, p.Target, ""))
					require.EqualValues(t, 3, cursorOffset(t, p))
				}

				p.Apply = countByKey
				require.NoError(t, p.CatchUp(ctx))
				require.Equal(t, map[string]int{"a": 2, "b": 1, "bad": 1, "c": 1}, counts(t, p.Target, ""))
			})
		}
	}
}

func TestFailureOfTheFirstEventNamesIt(t *testing.T) {
	p := newCounter(t, newStore(t))
	p.Apply = func(*fold.Tx, store.Event) error { return errors.New("no") }
	putKeys(t, p.Source, "k")
	require.EqualError(t, p.CatchUp(testContext(t)), `projection "counter": applying key "k" at offset 0: no`)
	require.Zero(t, p.Target.Stats().EndOffset)
}

func TestWritesLargerThanOneBatchAreSplit(t *testing.T) {
	for name, cfg := range map[string]store.Config{"batch": {MaxBatchBytes: 2048}, "segment": {SegmentBytes: 2048}} {
		t.Run(name, func(t *testing.T) {
			p := newCounter(t, newStore(t))
			require.NoError(t, p.Target.Configure(cfg))
			p.Apply = func(tx *fold.Tx, ev store.Event) error {
				tx.Put(fmt.Sprint("copy/", ev.Offset), make([]byte, 100+ev.Offset%4*500))
				return countByKey(tx, ev)
			}
			putKeys(t, p.Source, slices.Repeat([]string{"k"}, 40)...)
			for range 20 {
				putKeys(t, p.Source, "k")
			}
			require.NoError(t, p.CatchUp(testContext(t)))
			require.Equal(t, map[string]int{"k": 60}, counts(t, p.Target, "k"))
			require.EqualValues(t, 61, p.Target.Stats().Keys)
		})
	}
}

func TestABatchOfSourceTakesEffectWhole(t *testing.T) {
	const batchLen = 7
	p := newCounter(t, newStore(t))
	observed := make(map[int]bool)
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		observed[counts(t, p.Target, "")["k"]] = true
		return countByKey(tx, ev)
	}
	for range 120 {
		putKeys(t, p.Source, slices.Repeat([]string{"k"}, batchLen)...)
	}
	require.NoError(t, p.CatchUp(testContext(t)))
	require.Greater(t, len(observed), 1)
	for count := range observed {
		require.Zero(t, count%batchLen, "Target showed a count of %d", count)
	}
}

func TestTargetThatKeepsHistoryGetsEveryWrite(t *testing.T) {
	p := newCounter(t, newStore(t))
	require.NoError(t, p.Target.Configure(*history))
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		tx.Put("all", ev.Value)
		return nil
	}
	putKeys(t, p.Source, "a", "b", "c")
	require.NoError(t, p.CatchUp(testContext(t)))
	var got []string
	for r, err := range p.Target.History("all", 0) {
		require.NoError(t, err)
		got = append(got, string(r.Value))
	}
	require.Equal(t, []string{"a", "b", "c"}, got)
}

func TestRunnerThatLosesARaceDropsItsWorkAndItsError(t *testing.T) {
	for _, rivalName := range []string{"counter", "another"} {
		t.Run(rivalName, func(t *testing.T) {
			ctx, db := testContext(t), newStore(t)
			p, rival := newCounter(t, db), newCounter(t, db)
			rival.Name = rivalName
			putKeys(t, p.Source, "a", "b", "a")
			raced := false
			p.Apply = func(tx *fold.Tx, ev store.Event) error {
				if ev.Key == "b" && !raced {
					raced = true
					require.NoError(t, rival.CatchUp(ctx))
					return errors.New("b is already counted")
				}
				return countByKey(tx, ev)
			}
			require.NoError(t, p.CatchUp(ctx))
			times := map[string]int{"counter": 1, "another": 2}[rivalName]
			require.Equal(t, map[string]int{"a": 2 * times, "b": times}, counts(t, p.Target, ""))
		})
	}
}

func TestFirstEventThatFailsBecauseARivalAppliedItIsNoFailure(t *testing.T) {
	ctx, db := testContext(t), newStore(t)
	p, rival := newCounter(t, db), newCounter(t, db)
	putKeys(t, p.Source, "k")
	p.Apply = func(*fold.Tx, store.Event) error {
		require.NoError(t, rival.CatchUp(ctx))
		return errors.New("k is already counted")
	}
	require.NoError(t, p.CatchUp(ctx))
	require.Equal(t, map[string]int{"k": 1}, counts(t, p.Target, ""))
}

func TestConcurrentRunsCountEachEventOnce(t *testing.T) {
	ctx, db := testContext(t), newStore(t)
	p := newCounter(t, db)
	stops := []func() error{start(t, p), start(t, p), start(t, newCounter(t, db))}
	for n := 1; n <= 100; n++ {
		if n == 50 {
			require.Equal(t, context.Canceled, stops[0]())
		}
		require.NoError(t, p.Wait(ctx, putKeys(t, p.Source, "k")))
		require.Equal(t, n, counts(t, p.Target, "")["k"])
	}
	for _, stop := range stops {
		require.Equal(t, context.Canceled, stop())
	}
	require.Equal(t, 100, counts(t, p.Target, "")["k"])
}

func TestProjectionIntoItsOwnSourceSettles(t *testing.T) {
	ctx, table := testContext(t), openTable(t, newStore(t), "both", history)
	p := &fold.Projection{Name: "own", Source: table, Target: table, Prefix: "in/",
		Apply: func(tx *fold.Tx, ev store.Event) error { return increment(tx, "out/"+ev.Key) }}
	stop := start(t, p)
	for n := 1; n <= 5; n++ {
		require.NoError(t, p.Wait(ctx, putKeys(t, table, "in/k")))
		require.Equal(t, map[string]int{"out/in/k": n}, counts(t, table, "out/"))
	}
	require.NoError(t, p.Wait(ctx, table.Stats().EndOffset-1))
	require.Equal(t, context.Canceled, stop())

	require.NoError(t, p.CatchUp(ctx))
	settled := table.Stats().EndOffset
	require.NoError(t, p.CatchUp(ctx))
	require.Equal(t, settled, table.Stats().EndOffset)

	p.Apply = func(tx *fold.Tx, ev store.Event) error { tx.Delete(ev.Key); return nil }
	putKeys(t, table, "in/new")
	require.ErrorIs(t, p.CatchUp(ctx), store.ErrInvalid)
	r, err := table.Get("in/new")
	require.NoError(t, err)
	require.Equal(t, "in/new", string(r.Value))
}

func TestGapStopsAProjectionUntilTargetIsDropped(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *store.Store, *fold.Projection){
		"trimmed": func(t *testing.T, _ *store.Store, p *fold.Projection) {
			require.NoError(t, p.Source.TrimBefore(t.Context(), putKeys(t, p.Source, "missed")+1))
		},
		"remade": func(t *testing.T, db *store.Store, p *fold.Projection) {
			require.NoError(t, db.Drop("source"))
			p.Source = openTable(t, db, "source", history)
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, db := testContext(t), newStore(t)
			p := newCounter(t, db)
			putKeys(t, p.Source, "old", "old")
			require.NoError(t, p.CatchUp(ctx))
			lose(t, db, p)
			offset := putKeys(t, p.Source, "new")

			require.ErrorIs(t, p.Wait(ctx, offset), store.ErrGap)
			err := p.Run(ctx)
			require.ErrorIs(t, err, store.ErrGap)
			require.True(t, strings.HasSuffix(err.Error(), "drop Target to rebuild it"), err)
			require.Equal(t, map[string]int{"old": 2}, counts(t, p.Target, ""))

			require.NoError(t, db.Drop("target"))
			p.Target = openTable(t, db, "target", nil)
			require.NoError(t, p.CatchUp(ctx))
			require.NoError(t, p.Wait(ctx, offset))
			require.Equal(t, map[string]int{"new": 1}, counts(t, p.Target, ""))
		})
	}
}

func TestIncompleteProjectionIsInvalid(t *testing.T) {
	ctx, db := testContext(t), newStore(t)
	for _, spoil := range []func(p *fold.Projection){
		func(p *fold.Projection) { p.Name = "" },
		func(p *fold.Projection) { p.Source = nil },
		func(p *fold.Projection) { p.Target = nil },
		func(p *fold.Projection) { p.Apply = nil },
	} {
		p := newCounter(t, db)
		spoil(p)
		require.ErrorIs(t, p.CatchUp(ctx), store.ErrInvalid)
		require.ErrorIs(t, p.Run(ctx), store.ErrInvalid)
		require.ErrorIs(t, p.Wait(ctx, 0), store.ErrInvalid)
	}
}
