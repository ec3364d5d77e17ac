package proof

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// ballast is another program's file, which takes whatever room a disk has.
type ballast struct {
	t    *testing.T
	file *os.File
	size int64
}

func newBallast(t *testing.T, root string) *ballast {
	f, err := os.Create(filepath.Join(root, "ballast"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return &ballast{t: t, file: f}
}

// leave fills the disk, and then gives back about so many bytes.
func (b *ballast) leave(bytes int64) {
	// A journal frees the blocks of removed files late, so it takes more than one go.
	for before, chunk := int64(-1), make([]byte, 1<<10); b.size > before; {
		var err error
		for before = b.size; err == nil; {
			var n int
			n, err = b.file.WriteAt(chunk, b.size)
			b.size += int64(n)
		}
		require.ErrorIs(b.t, err, syscall.ENOSPC)
		require.NoError(b.t, b.file.Sync())
	}
	if bytes > 0 {
		b.size = max(b.size-bytes, 0)
		require.NoError(b.t, errors.Join(b.file.Truncate(b.size), b.file.Sync()))
	}
}

func requireCleanlyFull(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, store.ErrNoSpace)
	require.NotErrorIs(t, err, store.ErrOutcomeUnknown)
}

// writeUntilFull returns the last step that was acknowledged, and checks that the next left nothing.
func writeUntilFull(t *testing.T, l *ledger, table *store.Table, disk *ballast) int {
	t.Helper()
	for n, first := l.steps, l.steps; ; n++ {
		if n-first > 500 {
			disk.leave(0) // The cleaner frees room as fast as it is used, and might do so for ever.
		}
		if err := l.write(t.Context(), table, n+1); err != nil {
			requireCleanlyFull(t, err)
			require.NoError(t, l.checkTable(table, n))
			require.Equal(t, n, l.steps)
			return n
		}
	}
}

// The room that is left grows by a page each time, so the disk fills at one step after another of
// an append, a roll, a cleaning and a snapshot.
func TestFullDiskFailsWritesCleanlyAndTheyResume(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, root string) {
		inBothFlushModes(t, func(t *testing.T, flushInterval time.Duration) {
			dir, l := filepath.Join(root, "store"), newLedger(testutil.Seed(t), 0)
			defer os.RemoveAll(dir)
			s, disk := openStore(t, dir, nil), newBallast(t, root)
			table, failedCompactions := openTable(t, s, "t", churning(flushInterval)), 0
			for room := int64(0); room < 32<<10; room += 4 << 10 {
				disk.leave(room)
				writeUntilFull(t, l, table, disk)
				if room%(8<<10) == 0 {
					// These segments are small enough to be cleaned in the reserve, unless another program has its room.
					require.NoError(t, os.Truncate(filepath.Join(dir, "foldlog.reserve"), 0))
				}
				disk.leave(room)
				if err := table.Compact(t.Context()); err != nil {
					requireCleanlyFull(t, err)
					failedCompactions++
				}
				disk.leave(0)
				require.NoError(t, s.Close())
				s = openStore(t, dir, nil)
				table = openTable(t, s, "t", nil)
				require.NoError(t, l.checkTable(table, 0))
				n := writeUntilFull(t, l, table, disk)

				disk.leave(256 << 10)
				require.NoError(t, l.write(t.Context(), table, n+1))
				require.NoError(t, l.checkTable(table, n+1))
			}
			t.Logf("%d of those compactions found no room", failedCompactions)
			// With nothing to free and no reserve, one is sure to. The store is closed meanwhile, or its upkeep
			// could fill the reserve again before the ballast has the room.
			require.NoError(t, errors.Join(table.Compact(t.Context()), l.write(t.Context(), table, l.steps+1), s.Close()))
			require.NoError(t, os.Truncate(filepath.Join(dir, "foldlog.reserve"), 0))
			disk.leave(0)
			s = openStore(t, dir, nil)
			table = openTable(t, s, "t", nil)
			requireCleanlyFull(t, table.Compact(t.Context()))
			disk.leave(256 << 10)
			require.NoError(t, table.Compact(t.Context()))
			require.NoError(t, l.checkTable(table, 0))
			require.NoError(t, s.Close())
		})
	})
}

// Writers that keep trying must not take the room that is set aside for getting out of a full disk.
func TestRoomCanBeMadeOnAFullDiskBesideEagerWriters(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, root string) {
		dir, cfg := filepath.Join(root, "store"), store.Config{KeepHistory: true, SegmentBytes: 32 << 10}
		s, disk := openStore(t, dir, nil), newBallast(t, root)
		fillTables(t, s, cfg, "expired", "trimmed", "dropped")
		openTable(t, s, "eager", &store.Config{KeepHistory: true, FlushInterval: time.Second})
		disk.leave(0)
		require.NoError(t, s.Close())
		disk.leave(0)

		s = openStore(t, dir, busy())
		eager := openTable(t, s, "eager", nil)
		stop := keepPutting(t, eager)
		defer stop()
		expired, trimmed := openTable(t, s, "expired", nil), openTable(t, s, "trimmed", nil)
		for range 100 {
			cfg.SegmentAge += time.Hour
			require.NoError(t, expired.Configure(cfg))
		}

		disk.leave(0)
		require.NoError(t, trimmed.TrimBefore(t.Context(), trimmed.Stats().EndOffset))
		require.Zero(t, trimmed.Stats().Keys)
		cursor, err := trimmed.Cursor("reader")
		require.NoError(t, err)
		require.Equal(t, store.AtOffset(7), cursor)

		disk.leave(0)
		cfg.RetentionBytes = 32 << 10
		require.NoError(t, expired.Configure(cfg))
		require.Eventually(t, func() bool { return expired.Stats().StartOffset > 0 }, patience, time.Millisecond)
		// This waits for retention to give the reserve its room back, or the ballast would take it.
		require.NoError(t, expired.Configure(cfg))

		disk.leave(0)
		before := eager.Stats().EndOffset
		require.NoError(t, s.Drop("dropped"))
		require.Eventually(t, func() bool { return eager.Stats().EndOffset > before }, patience, time.Millisecond)
	})
}

func fillTables(t *testing.T, s *store.Store, cfg store.Config, names ...string) {
	for _, name := range names {
		table := openTable(t, s, name, &cfg)
		var b store.Batch
		b.MoveCursor("reader", store.Oldest(), store.AtOffset(7))
		for i := range 20 {
			b.Put(fmt.Sprint("k", i), make([]byte, 15<<10))
			_, err := table.Write(t.Context(), &b)
			require.NoError(t, err)
			b.Reset()
		}
	}
}

func keepPutting(t *testing.T, table *store.Table) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	writing.Go(func() {
		for ctx.Err() == nil {
			_, err := table.Put(ctx, "k", make([]byte, 2<<10))
			if !assert.NoError(t, except(err, store.ErrNoSpace, context.Canceled)) {
				return
			}
		}
	})
	return func() { cancel(); writing.Wait() }
}
