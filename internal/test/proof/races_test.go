package proof

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	engine "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// These tests hold one party at a file operation, to force an order that is rare by chance.

func openSimulated(t *testing.T, process *simfs.Process, readOnly bool) *store.Store {
	s, err := openIn(process.Env(), simulatedDir, readOnly)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func put(t *testing.T, table *store.Table, keys ...string) {
	for _, key := range keys {
		_, err := table.Put(t.Context(), key, []byte(key))
		require.NoError(t, err)
	}
}

// aheadOf runs act before the process's next call of a kind.
func aheadOf(process *simfs.Process, kind simfs.Kind, act func()) {
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == kind {
			process.Intercept(nil)
			act()
		}
		return simfs.Proceed
	})
}

func firstSegment(table string) string {
	return filepath.Join(simulatedDir, table+"-0", segment.Name{Ext: segment.LogExt}.String())
}

func TestCompactWaitsForFilesThatTheBackgroundIsRemoving(t *testing.T) {
	process := simfs.New(1).Start()
	table := openTable(t, openSimulated(t, process, false), "t", nil)
	put(t, table, "secret")
	view, err := table.View(store.Newest())
	require.NoError(t, err)
	require.NoError(t, errors.Join(table.TrimBefore(t.Context(), 1), table.Compact(t.Context()), view.Close()))

	var compacting sync.WaitGroup
	defer compacting.Wait()
	aheadOf(process, simfs.OpRemove, func() {
		compacting.Go(func() {
			assert.NoError(t, table.Compact(t.Context()))
			_, err := process.Stat(firstSegment("t"))
			assert.Error(t, err, "the expired segment is still there")
		})
		time.Sleep(50 * time.Millisecond) // A Compact that does not wait is done by now.
	})
	require.NoError(t, (*engine.Table)(table).Step(engine.JobSweep))
}

func TestCompactEndedByDeadlineAndCloseTogetherIsNotCanceled(t *testing.T) {
	process := simfs.New(1).Start()
	s := openSimulated(t, process, false)
	table := openTable(t, s, "t", nil)
	put(t, table, "k", "k")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	aheadOf(process, simfs.OpSyncDir, func() {
		closing.Go(func() { assert.NoError(t, s.Close()) })
		<-ctx.Done()
	})
	err := table.Compact(ctx)
	require.Error(t, err)
	require.NoError(t, except(err, store.ErrClosed, context.DeadlineExceeded))
}

func TestFollowerDoesNotTakeUpATableMadeAnewWhileItLoads(t *testing.T) {
	disk := simfs.New(1)
	writer, process := openSimulated(t, disk.Start(), false), disk.Start()
	old := openTable(t, writer, "t", nil)
	followed := openTable(t, openSimulated(t, process, true), "t", nil)
	put(t, old, "old")
	require.NoError(t, old.Compact(t.Context()))
	aheadOf(process, simfs.OpList, func() {
		require.NoError(t, writer.Drop("t"))
		anew := openTable(t, writer, "t", nil)
		put(t, anew, "new")
		require.NoError(t, anew.Compact(t.Context()))
	})
	_, err := followed.Get("new")
	require.ErrorIs(t, err, store.ErrClosed)
}

func TestFollowerSeesATrimMadeWhileRecoveryWaitsForRoom(t *testing.T) {
	disk := simfs.New(1)
	process := disk.Start()
	put(t, openTable(t, openSimulated(t, process, false), "t", nil), "a", "b")
	process.Kill()
	data, err := vfs.ReadFile(disk.Start(), firstSegment("t"), 1<<20)
	require.NoError(t, err)
	require.NoError(t, vfs.WriteFile(disk.Start(), firstSegment("t"), append(data, "half a batch"...)))
	disk.LimitFree(0)

	table := openTable(t, openSimulated(t, disk.Start(), false), "t", nil)
	followed := openTable(t, openSimulated(t, disk.Start(), true), "t", nil)
	require.NoError(t, table.TrimBefore(t.Context(), 1))
	_, err = followed.Get("a")
	require.ErrorIs(t, err, store.ErrNotFound)
}

func TestWriteCannotTakeTheRoomThatTheReserveLends(t *testing.T) {
	disk := simfs.New(1)
	process := disk.Start()
	s := openSimulated(t, process, false)
	eager, configured := openTable(t, s, "eager", nil), openTable(t, s, "configured", nil)
	put(t, eager, "k")
	disk.LimitFree(0)
	var writing sync.WaitGroup
	defer writing.Wait()
	aheadOf(process, simfs.OpRename, func() {
		writing.Go(func() {
			_, err := eager.Put(t.Context(), "k", make([]byte, 64<<10))
			assert.ErrorIs(t, err, store.ErrNoSpace)
		})
		time.Sleep(50 * time.Millisecond) // A write that does not wait is done by now.
	})
	require.NoError(t, configured.Configure(store.Config{SegmentAge: time.Hour}))
}

func TestFollowerThatIsClosingTakesNoDroppedTableForDamage(t *testing.T) {
	disk := simfs.New(1)
	writer, process := openSimulated(t, disk.Start(), false), disk.Start()
	openTable(t, writer, "t", nil)
	follower := openSimulated(t, process, true)
	followed := openTable(t, follower, "t", nil)
	require.NoError(t, writer.Drop("t"))
	var closing sync.WaitGroup
	defer closing.Wait()
	aheadOf(process, simfs.OpOpen, func() {
		closing.Go(func() { assert.NoError(t, follower.Close()) })
		require.Eventually(t, func() bool { return (*engine.Table)(followed).Closed() != nil }, patience, time.Millisecond)
	})
	_, err := followed.Get("k")
	require.ErrorIs(t, err, store.ErrClosed)
}
