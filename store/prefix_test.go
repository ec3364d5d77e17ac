package store_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

func TestDeletePrefixIsOneBatchIfTheTombstonesFit(t *testing.T) {
	const keys = 280 // Their tombstones take 3,917 bytes.
	r := newRig(t, store.Config{MaxBatchBytes: 4000}, store.Options{})
	for i := range keys {
		r.put(fmt.Sprintf("\x00a/%03d", i), "v")
	}
	r.put("b", "v")
	r.putFor("\x00expired", time.Second)
	r.write(func(b *store.Batch) { b.MoveCursor("reader", store.Position{}, store.AtOffset(1)) })
	end := r.Stats().EndOffset
	r.wait(time.Second)

	n, err := r.DeletePrefix(background, "\x00")
	require.NoError(t, err)
	require.EqualValues(t, keys, n)
	require.Equal(t, map[string]string{"b": "v"}, r.state())
	events, err := untilCaughtUp(r.Table, "", store.AtOffset(end))
	require.NoError(t, err)
	for i, e := range events[:keys] {
		require.True(t, e.Kind == store.KindDelete && !e.Expired && !e.Erased && e.More == (i < keys-1), "%+v", e)
	}
	cursor, err := r.Cursor("reader")
	require.NoError(t, err)
	require.Equal(t, store.AtOffset(1), cursor)
	_, err = r.DeletePrefix(background, "")
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestDeletePrefixThatFailsHalfWayCountsWhatItDid(t *testing.T) {
	r := newRig(t, store.Config{MaxBatchBytes: 1000}, store.Options{})
	for i := range 200 {
		r.put(fmt.Sprint("a/", i), "v")
	}
	ctx, cancel := context.WithCancel(background)
	r.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpWrite && strings.HasSuffix(op.Path, ".log") {
			cancel()
		}
		return simfs.Proceed
	})
	first, err := r.DeletePrefix(ctx, "a/")
	require.ErrorIs(t, err, context.Canceled)
	require.Positive(t, first)
	require.Len(t, r.state(), 200-int(first))
	rest, err := r.DeletePrefix(background, "a/")
	require.NoError(t, err)
	require.EqualValues(t, 200, first+rest)
}

func TestDeletePrefixEndsBesideAWriterAndSparesWhatThatWrites(t *testing.T) {
	const keys = 30_000
	_, table, _ := onRealDisk(t, &store.Config{KeepHistory: true, FlushInterval: time.Minute}, nil)
	var b store.Batch
	for i := range keys {
		b.Put(fmt.Sprint("a/", i), nil)
	}
	_, err := table.Write(background, &b)
	require.NoError(t, err)

	ctx, stop := context.WithCancel(background)
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; ctx.Err() == nil && i < keys; i++ {
			_, err := table.Put(background, fmt.Sprint("a/", i), nil)
			assert.NoError(t, err)
		}
	})
	n, err := table.DeletePrefix(background, "a/")
	stop()
	writer.Wait()
	require.NoError(t, err)

	// The writer goes through the keys in order, so the ones that it saved are those written between two offsets.
	events, err := untilCaughtUp(table, "", store.AtOffset(keys))
	require.NoError(t, err)
	first := slices.IndexFunc(events, func(e store.Event) bool { return e.Kind == store.KindDelete })
	if n == 0 {
		require.Equal(t, -1, first)
		return
	}
	deleted := map[string]bool{}
	for _, e := range events[first : first+int(n)] {
		require.Equal(t, store.KindDelete, e.Kind)
		deleted[e.Key] = true
	}
	spared := keys - int(n)
	for i, e := range events[:first] {
		require.Equal(t, i < first-spared, deleted[e.Key], e.Key)
	}
}
