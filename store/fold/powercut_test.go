package fold_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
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
