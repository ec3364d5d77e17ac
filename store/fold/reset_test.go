package fold_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func countUnder(prefix string) func(*fold.Tx, store.Event) error {
	return func(tx *fold.Tx, ev store.Event) error { return increment(tx, prefix+ev.Key) }
}

func TestResetRebuildsOnePrefixUnderARunningProjection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, p := testContext(t), newCounter(t, newStore(t))
		p.Apply = countUnder("n/")
		for _, p.Target = range []*store.Table{p.Target, newRemoteTable(t, store.Config{})} {
			putKeys(t, p.Target, "n/stale!", "other")
			last := putKeys(t, p.Source, "k")
			stop := start(t, p)
			require.NoError(t, p.Wait(ctx, last))
			require.NoError(t, p.Reset(ctx, "n/"))
			require.NoError(t, p.Wait(ctx, last))
			require.Equal(t, map[string]int{"n/k": int(last + 1)}, counts(t, p.Target, "n/"))
			require.EqualValues(t, 2, p.Target.Stats().Keys)
			require.Equal(t, context.Canceled, stop())
		}
	})
}

// endingContext ends once a table has reached an offset.
type endingContext struct {
	context.Context
	table *store.Table
	end   int64
}

func (c endingContext) Err() error {
	if c.table.Stats().EndOffset >= c.end {
		return context.Canceled
	}
	return nil
}

func TestResetThatStopsAfterAnyWriteIsFinishedByTheNextRun(t *testing.T) {
	want := map[string]int{}
	var keys []string
	for n := range 50 {
		keys, want[fmt.Sprint("key", n)] = append(keys, fmt.Sprint("key", n)), 1
	}
	stops := 0
	for written := int64(1); ; stops++ {
		dir := t.TempDir()
		db := openStore(t, dir, nil)
		p := newCounter(t, db)
		require.NoError(t, p.Target.Configure(store.Config{MaxBatchBytes: 1024}))
		last := putKeys(t, p.Source, keys...)
		require.NoError(t, p.CatchUp(t.Context()))
		before := p.Target.Stats().EndOffset
		err := p.Reset(endingContext{t.Context(), p.Target, before + written}, "")
		if err == nil {
			require.Zero(t, p.Target.Stats().Keys)
			require.Zero(t, cursorOffset(t, p))
			break
		}
		require.ErrorIs(t, err, context.Canceled)
		written = p.Target.Stats().EndOffset - before + 1
		require.NoError(t, db.Close())

		p = newCounter(t, openStore(t, dir, nil))
		start(t, p)
		require.NoError(t, p.Wait(testContext(t), last))
		require.Equal(t, want, counts(t, p.Target, ""))
	}
	require.GreaterOrEqual(t, stops, 4)
}

func TestResetNeverTakesTheOnlyCopy(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	table := openTable(t, openStore(t, dir, nil), "t", history)
	followed := openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "t", nil)
	p := &fold.Projection{Name: "counter", Source: table, Target: table, Prefix: "event/", Apply: countUnder("n/")}
	putKeys(t, table, "event/1", "event/2")
	require.NoError(t, p.CatchUp(ctx))
	for _, p.Source = range []*store.Table{followed, table} {
		for _, prefix := range []string{"", "e", "event/", "event/1"} {
			require.ErrorIs(t, p.Reset(ctx, prefix), store.ErrInvalid, prefix)
		}
	}
	require.NoError(t, p.Reset(ctx, "n/"))
	require.NoError(t, p.CatchUp(ctx))
	require.NoError(t, table.TrimBefore(ctx, 1))
	require.ErrorIs(t, p.Reset(ctx, "n/"), store.ErrInvalid)
	require.Equal(t, map[string]int{"n/event/1": 1, "n/event/2": 1}, counts(t, table, "n/"))
}
