package fold_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func requireStillWaiting(t *testing.T, p *fold.Projection, offset int64) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.Equal(t, context.DeadlineExceeded, p.Wait(ctx, offset))
}

func TestWaitOutsidePrefixWaitsOnlyForEarlierEvents(t *testing.T) {
	ctx, p := testContext(t), newCounter(t, newStore(t))
	p.Prefix = "a/"
	require.NoError(t, p.Wait(ctx, store.Absent))
	requireStillWaiting(t, p, 0)
	require.NoError(t, p.Wait(ctx, putKeys(t, p.Source, "b/1")))

	putKeys(t, p.Source, "a/1")
	outside := putKeys(t, p.Source, "b/2")
	requireStillWaiting(t, p, outside)
	start(t, p)
	require.NoError(t, p.Wait(ctx, outside))
	require.Equal(t, map[string]int{"a/1": 1}, counts(t, p.Target, ""))
}

func TestRunMovesTheCursorPastOtherKeysSoTheyCanExpire(t *testing.T) {
	ctx, p := testContext(t), newCounter(t, newStore(t))
	p.Prefix = "a/"
	stop := start(t, p)
	end := putKeys(t, p.Source, "b/1", "b/2") + 1
	require.Eventually(t, func() bool { return cursorOffset(t, p) == end }, patience, 10*time.Millisecond)
	require.Equal(t, context.Canceled, stop())

	require.NoError(t, p.Source.TrimBefore(ctx, end))
	putKeys(t, p.Source, "a/1")
	require.NoError(t, p.CatchUp(ctx))
	require.Equal(t, map[string]int{"a/1": 1}, counts(t, p.Target, ""))
}

func TestWaitReturnsTheErrorThatStoppedRun(t *testing.T) {
	ctx, p := testContext(t), newCounter(t, newStore(t))
	cause := errors.New("no")
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		if ev.Key == "bad" {
			return cause
		}
		return countByKey(tx, ev)
	}
	stop := start(t, p)
	good := putKeys(t, p.Source, "good")
	require.ErrorIs(t, p.Wait(ctx, putKeys(t, p.Source, "bad")), cause)
	require.ErrorIs(t, stop(), cause)
	require.NoError(t, p.Wait(ctx, good))
}

func TestWaitJustAfterARestartIgnoresTheLastRunsError(t *testing.T) {
	// The bubble's clock moves only when every goroutine is blocked, so load cannot use up the grace.
	synctest.Test(t, func(t *testing.T) {
		ctx, p := testContext(t), newCounter(t, openSimulated(t, simfs.New(1)))
		require.Equal(t, context.Canceled, start(t, p)())
		offset := putKeys(t, p.Source, "k")
		require.Equal(t, context.Canceled, p.Wait(ctx, offset))
		start(t, p)
		require.NoError(t, p.Wait(ctx, offset))
	})
}

func TestClosingTheStoreEndsRunAndWait(t *testing.T) {
	ctx, db := testContext(t), newStore(t)
	p := newCounter(t, db)
	ended := make(chan error)
	go func() { ended <- p.Run(ctx) }()
	go func() { ended <- p.Wait(ctx, 100) }()
	require.NoError(t, p.Wait(ctx, putKeys(t, p.Source, "k")))
	require.NoError(t, db.Close())
	require.ErrorIs(t, <-ended, store.ErrClosed)
	require.ErrorIs(t, <-ended, store.ErrClosed)
}

func TestReadOnlyStoreCanWaitForAProjectionAndFeedOne(t *testing.T) {
	ctx, dir := testContext(t), t.TempDir()
	p := newCounter(t, openStore(t, dir, nil))
	reader := openStore(t, dir, &store.Options{ReadOnly: true})
	watcher := &fold.Projection{Name: p.Name, Source: openTable(t, reader, "source", nil), Target: openTable(t, reader, "target", nil)}
	offset := putKeys(t, p.Source, "k")
	requireStillWaiting(t, watcher, offset)
	start(t, p)
	require.NoError(t, watcher.Wait(ctx, offset))
	require.Equal(t, map[string]int{"k": 1}, counts(t, watcher.Target, ""))

	elsewhere := newCounter(t, newStore(t))
	elsewhere.Source = watcher.Source
	require.NoError(t, elsewhere.CatchUp(ctx))
	require.Equal(t, map[string]int{"k": 1}, counts(t, elsewhere.Target, ""))
}
