package fold_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

type change = fold.Change[int]

func setAll(t *testing.T, table *store.Table, n int, keys ...string) int64 {
	return write(t, table, func(b *store.Batch) {
		for _, key := range keys {
			b.Put(key, fmt.Append(nil, n))
		}
	})
}

func snapshotAt(t *testing.T, m *fold.Mirror[int], offset int64) map[string]int {
	t.Helper()
	require.NoError(t, m.Wait(testContext(t), offset))
	all, err := m.Snapshot()
	require.NoError(t, err)
	return all
}

func TestMirrorFollowsItsPrefixAndReportsChanges(t *testing.T) {
	for _, kind := range []string{"embedded", "follower", "cluster"} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			written := openTable(t, openStore(t, dir, nil), "t", nil)
			var reports [][]change
			m := &fold.Mirror[int]{Source: written, Prefix: "m/", Codec: typed.JSON, OnChange: func(c []change) { reports = append(reports, c) }}
			switch kind {
			case "follower":
				m.Source = openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "t", nil)
			case "cluster":
				written = newRemoteTable(t, store.Config{})
				m.Source = written
			}
			setAll(t, written, 1, "m/b", "m/a")
			_, err := m.Get("m/a")
			require.ErrorIs(t, err, store.ErrInvalid)
			start(t, m)
			require.Equal(t, map[string]int{"m/a": 1, "m/b": 1}, snapshotAt(t, m, store.Absent))
			require.ErrorIs(t, m.Run(t.Context()), store.ErrInvalid)

			write(t, written, func(b *store.Batch) {
				b.Delete("m/a")
				b.Delete("m/absent")
				b.Put("m/b", []byte("2"))
			})
			require.Equal(t, map[string]int{"m/b": 2}, snapshotAt(t, m, putKeys(t, written, "other")))
			_, err = m.Get("m/a")
			require.ErrorIs(t, err, store.ErrNotFound)
			require.Equal(t, [][]change{{{Key: "m/a", Value: 1}, {Key: "m/b", Value: 1}}, {{Key: "m/a", Deleted: true}, {Key: "m/b", Value: 2}}}, reports)

			err = m.Wait(testContext(t), putKeys(t, written, "m/no number"))
			require.ErrorIs(t, err, store.ErrInvalid)
			require.ErrorContains(t, err, `key "m/no number" at offset`)
		})
	}
}

// stalled returns a mirror that has loaded, and that waits in each report until the test takes it.
func stalled(t *testing.T, table *store.Table) (*fold.Mirror[int], <-chan []change) {
	reports := make(chan []change)
	m := &fold.Mirror[int]{Source: table, Codec: typed.JSON, OnChange: func(c []change) {
		select {
		case reports <- c:
		case <-t.Context().Done():
		}
	}}
	start(t, m)
	synctest.Wait()
	return m, reports
}

func TestMirrorShowsNoBatchThatCompactionHasThinned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := openTable(t, newStore(t), "t", nil)
		setAll(t, table, 1, "a", "b")
		_, reports := stalled(t, table)
		setAll(t, table, 2, "a", "b")
		setAll(t, table, 3, "b")
		require.NoError(t, table.Compact(t.Context())) // The log now has a=2 alone in its batch, and the table never had a=2, b=1.
		<-reports
		require.Equal(t, []change{{Key: "a", Value: 2}, {Key: "b", Value: 3}}, <-reports)
	})
}

func TestMirrorRecoversFromAGapAndReportsWhatDiffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := openTable(t, openStore(t, t.TempDir(), seldom), "t", nil)
		setAll(t, table, 1, "gone", "same")
		m, reports := stalled(t, table)
		write(t, table, func(b *store.Batch) { b.Delete("gone") })
		last := setAll(t, table, 2, "new")
		outliveTombstones(t, table)
		<-reports
		require.Equal(t, []change{{Key: "gone", Deleted: true}, {Key: "new", Value: 2}}, <-reports)
		require.Equal(t, map[string]int{"same": 1, "new": 2}, snapshotAt(t, m, last))

		require.NoError(t, table.TrimBefore(t.Context(), last))
		require.Equal(t, []change{{Key: "same", Deleted: true}}, <-reports)
	})
}

func TestMirrorHidesAnExpiredValueThatNoWriterDeletes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		db := openStore(t, dir, nil)
		offset, err := openTable(t, db, "t", nil).PutFor(t.Context(), "lease", []byte("1"), time.Second)
		require.NoError(t, err)
		require.NoError(t, db.Close())
		m := &fold.Mirror[int]{Source: openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "t", nil), Codec: typed.JSON}
		stop := start(t, m)
		require.Equal(t, map[string]int{"lease": 1}, snapshotAt(t, m, offset))
		time.Sleep(time.Second)
		require.Empty(t, snapshotAt(t, m, offset))
		require.Equal(t, context.Canceled, stop())
	})
}
