package fold_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// lazy is for a table whose writes a power cut takes, unless someone syncs them.
var lazy = store.Config{KeepHistory: true, FlushInterval: time.Hour}

func openSimulated(t *testing.T, disk *simfs.Disk) *store.Store {
	m, err := manager.Open("/db", manager.Options{Env: disk.Start().Env(), Manual: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return (*store.Store)(m)
}

func TestPowerCutNeverLeavesTargetAheadOfSource(t *testing.T) {
	disk := simfs.New(1)
	p := newCounter(t, openSimulated(t, disk))
	require.NoError(t, p.Source.Configure(lazy))
	putKeys(t, p.Source, "counted", "counted")
	require.NoError(t, p.CatchUp(t.Context()))
	putKeys(t, p.Source, "lost")

	p = newCounter(t, openSimulated(t, disk.SyncedOnly(2)))
	require.EqualValues(t, 2, p.Source.Stats().EndOffset)
	putKeys(t, p.Source, "counted")
	require.NoError(t, p.CatchUp(t.Context()))
	require.Equal(t, map[string]int{"counted": 3}, counts(t, p.Target, ""))
}

func TestSnapshotOfEventsLostInAPowerCutIsNotUsed(t *testing.T) {
	disk := simfs.New(1)
	a := newTexts(t, openSimulated(t, disk))
	require.NoError(t, a.Events.Configure(lazy))
	a.add("k", "abc")
	a.expect("k", "abc", 3)

	a = newTexts(t, openSimulated(t, disk.SyncedOnly(2)))
	require.EqualValues(t, 1, a.Snapshots.Stats().Keys)
	a.add("k", "xyz")
	a.expect("k", "xyz", 3)
}

func TestAFailedReadOfTargetCommitsNoPartOfABatch(t *testing.T) {
	process := simfs.New(1).Start()
	// With one mapping, which Source takes, Target is read by calls that can fail.
	m, err := manager.Open("/db", manager.Options{StoreOptions: manager.StoreOptions{Mappings: 1}, Env: process.Env(), Manual: true})
	require.NoError(t, err)
	defer m.Close()
	p := newCounter(t, (*store.Store)(m))
	putKeys(t, p.Source, "old")
	require.NoError(t, p.CatchUp(t.Context()))
	putKeys(t, p.Source, "new", "old")

	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		process.Intercept(func(op simfs.Op) simfs.Fault {
			if op.Kind == simfs.OpRead {
				return simfs.Fail
			}
			return simfs.Proceed
		})
		defer process.Intercept(nil)
		return countByKey(tx, ev)
	}
	require.ErrorIs(t, p.CatchUp(t.Context()), simfs.ErrInjected)
	require.Equal(t, map[string]int{"old": 1}, counts(t, p.Target, ""))
}
