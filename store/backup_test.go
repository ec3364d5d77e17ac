package store_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func openForBackup(t *testing.T, dir string, opts *store.Options, cfg *store.Config, names ...string) (*store.Store, []*store.Table) {
	s, err := store.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	tables := make([]*store.Table, len(names))
	for i, name := range names {
		tables[i], err = s.Table(name, cfg)
		require.NoError(t, err)
	}
	return s, tables
}

func TestBackupTakesAllTablesAtOneInstantWhileWritesGoOn(t *testing.T) {
	names := []string{"second", "third", "first"}
	for name, cfg := range map[string]store.Config{
		"synced":   {SegmentBytes: 4 << 10},
		"unsynced": {SegmentBytes: 256 << 10, FlushInterval: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			writer, tables := openForBackup(t, dir, &store.Options{CheckInterval: 5 * time.Millisecond}, &cfg, names...)
			follower, _ := openForBackup(t, dir, &store.Options{ReadOnly: true}, nil)
			ctx, stop := context.WithCancel(t.Context())
			var writing sync.WaitGroup
			defer writing.Wait()
			defer stop()
			writing.Go(func() {
				for i := 0; ctx.Err() == nil; i++ {
					_, err := tables[i%len(tables)].Put(t.Context(), fmt.Sprint("k", i%50), []byte("v"))
					assert.NoError(t, err)
				}
			})
			for i := range 6 {
				acknowledged, dest := tables[0].Stats().EndOffset, t.TempDir()
				require.NoError(t, []*store.Store{writer, follower}[i%2].Backup(t.Context(), dest))
				_, copies := openForBackup(t, dest, &store.Options{ReadOnly: true}, nil, names...)
				var ends []int64
				for _, table := range copies {
					ends = append(ends, table.Stats().EndOffset)
				}
				total := ends[0] + ends[1] + ends[2]
				require.Equal(t, []int64{(total + 2) / 3, (total + 1) / 3, total / 3}, ends)
				require.GreaterOrEqual(t, ends[0], acknowledged)
			}
		})
	}
}

func TestARestoredBackupRefusesPositionsFromAfterIt(t *testing.T) {
	cfg := &store.Config{KeepHistory: true, FlushInterval: time.Hour}
	fillTo := func(table *store.Table, end int64) store.Position {
		for table.Stats().EndOffset < end {
			_, err := table.Put(t.Context(), "k", nil)
			require.NoError(t, err)
		}
		view, err := table.View(store.Newest())
		require.NoError(t, err)
		defer view.Close()
		return view.Position()
	}
	resume := func(table *store.Table, from store.Position) error {
		for _, err := range table.Subscribe(t.Context(), "", from) {
			return err
		}
		return nil
	}
	s, tables := openForBackup(t, t.TempDir(), nil, cfg, "t")
	atBackup, dest := fillTo(tables[0], 100), t.TempDir()
	require.NoError(t, s.Backup(t.Context(), dest))
	afterBackup := fillTo(tables[0], 200)

	_, restored := openForBackup(t, dest, nil, nil, "t")
	for _, end := range []int64{100, 250} {
		fillTo(restored[0], end)
		require.ErrorIs(t, resume(restored[0], afterBackup), store.ErrGap)
		require.NoError(t, resume(restored[0], atBackup))
	}
	require.ErrorIs(t, resume(tables[0], fillTo(restored[0], 250)), store.ErrGap)
}

func TestBackupNeverWritesOverAnything(t *testing.T) {
	dir, other := t.TempDir(), t.TempDir()
	s, _ := openForBackup(t, dir, nil, nil, "t")
	file := filepath.Join(other, "notes")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, dest := range []string{"", dir, other, file} {
		require.ErrorIs(t, s.Backup(t.Context(), dest), store.ErrInvalid, dest)
	}
	left, err := os.ReadDir(other)
	require.NoError(t, err)
	require.Len(t, left, 1)

	require.NoError(t, s.Close())
	dest := filepath.Join(other, "copy")
	require.ErrorIs(t, s.Backup(t.Context(), dest), store.ErrClosed)
	require.NoDirExists(t, dest)
}
