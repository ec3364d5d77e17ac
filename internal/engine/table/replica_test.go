package table_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const replicaDir = "/replica"

// handFed is a Remote for a test that feeds the table itself.
type handFed struct{ table.Remote }

func (handFed) Close() {}

func openReplica(t *testing.T, env vfs.Env) *table.Table {
	replica, err := table.Open(replicaDir, table.Options{
		Name: "t-0", Env: env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache), Cleaner: cleaner.New(env.Clock, 1<<20, 1, 0),
		WithRoom: func(change func() error) error { return change() }, Wake: func(table.Job) {}, Remote: handFed{},
	})
	require.NoError(t, err)
	return replica
}

// oldReplica has the keys old/0, old/2 and old/4, in two segments and a snapshot.
func oldReplica(t *testing.T, env vfs.Env) *table.Table {
	meta := partition.NewMeta(env, settings.Settings{SegmentBytes: 4 << 10})
	meta.Replica.Partitions = 1
	require.NoError(t, vfs.MakeDir(env.FS, replicaDir))
	require.NoError(t, partition.Create(env, replicaDir, meta))
	replica := openReplica(t, env)
	require.NoError(t, feed(replica, "old", 0, 2))
	require.NoError(t, replica.Compact(t.Context()))
	require.NoError(t, feed(replica, "old", 4))
	require.NoError(t, replica.Sync())
	return replica
}

var oldKeys = []string{"old/0", "old/2", "old/4"}

func feed(replica *table.Table, prefix string, offsets ...int64) error {
	for _, offset := range offsets {
		var out batch.Builder
		out.Reset(offset, batch.None)
		out.Add(&batch.Record{Offset: offset, Key: fmt.Append(nil, prefix, "/", offset), Value: []byte("v")})
		b, err := out.Finish()
		if err == nil {
			err = replica.Replicate([]partition.Entry{{Batch: b}}, offset+2)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replicaKeys(t *testing.T, replica *table.Table) (keys []string) {
	state, err := replica.Pin()
	require.NoError(t, err)
	defer state.Release()
	for scanner, more := state.Scan("", "", state.Now()), true; more; {
		more, err = scanner.Page(func(r batch.Record) { keys = append(keys, string(r.Key)) })
		require.NoError(t, err)
	}
	return keys
}

func reload(replica *table.Table, hasReaders bool) error {
	err := replica.Rebuild(context.Background(), 0, hasReaders, func(m *partition.Meta) { m.Replica.Fill = partition.Loading })
	if err != nil {
		return err
	}
	return feed(replica, "new", 1)
}

func TestReadersKeepTheirStateUntilARebuildIsRevealed(t *testing.T) {
	env := simfs.New(testutil.Seed(t)).Start().Env()
	replica := oldReplica(t, env)
	require.NoError(t, reload(replica, true))
	require.NoError(t, replica.Compact(t.Context()))
	require.NoError(t, replica.Snapshot(true))
	require.NoError(t, replica.Tidy())
	assert.Equal(t, oldKeys, replicaKeys(t, replica))

	require.NoError(t, replica.Reveal())
	require.NoError(t, feed(replica, "new", 4))
	require.NoError(t, replica.Compact(t.Context()))
	assert.Equal(t, []string{"new/1", "new/4"}, replicaKeys(t, replica))
	require.NoError(t, replica.Close())
	assert.Equal(t, []string{"new/1", "new/4"}, replicaKeys(t, openReplica(t, env)))
}

func TestWithheldRecordsAppearTogether(t *testing.T) {
	replica := oldReplica(t, simfs.New(testutil.Seed(t)).Start().Env())
	replica.Withhold()
	require.NoError(t, feed(replica, "patch", 6, 8))
	require.NoError(t, replica.ReplicateStart(2))
	assert.Equal(t, oldKeys, replicaKeys(t, replica))
	require.NoError(t, replica.Reveal())
	assert.Equal(t, []string{"old/2", "old/4", "patch/6", "patch/8"}, replicaKeys(t, replica))
}

func TestRebuildWithoutReadersWorksWhereOpenFilesCannotBeRemoved(t *testing.T) {
	disk := simfs.New(testutil.Seed(t))
	disk.ActLikeWindows()
	replica := oldReplica(t, disk.Start().Env())
	require.NoError(t, reload(replica, false))
	assert.Equal(t, []string{"new/1"}, replicaKeys(t, replica))
}

func TestPowerCutInARebuildLeavesTheOldReplicaOrOneMarkedUnfinished(t *testing.T) {
	seed := testutil.Seed(t)
	disk := simfs.New(seed)
	process := disk.Start()
	replica := oldReplica(t, process.Env())
	var survivors []*simfs.Disk
	process.Intercept(func(op simfs.Op) simfs.Fault {
		for i := 0; i < 4 && op.Kind.Mutates(); i++ {
			survivors = append(survivors, disk.AfterPowerCut(seed+uint64(len(survivors))))
		}
		return simfs.Proceed
	})
	require.NoError(t, reload(replica, true))
	require.NoError(t, replica.Sync())

	seen := map[partition.Fill]bool{}
	for _, survivor := range survivors {
		replica := openReplica(t, survivor.Start().Env())
		fill := replica.Last().Set.Meta.Replica.Fill
		switch seen[fill] = true; fill {
		case partition.Whole:
			require.Equal(t, oldKeys, replicaKeys(t, replica))
			require.LessOrEqual(t, replica.Last().End, int64(6), "an offset would never be fetched")
		case partition.Loading:
			require.Subset(t, []string{"new/1"}, replicaKeys(t, replica))
		}
		require.NoError(t, reload(replica, false))
		require.Equal(t, []string{"new/1"}, replicaKeys(t, replica))
	}
	assert.Len(t, seen, 3)
}
