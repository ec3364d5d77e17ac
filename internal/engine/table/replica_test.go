package table_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/storedir"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const replicaDir = "/replica"

// handFed is a replica that a test feeds itself.
type handFed struct {
	table.Remote
	*table.Feed
	table *table.Table
}

func (h *handFed) Start(feed *table.Feed) error {
	h.Feed = feed
	return nil
}

func (*handFed) Append(_, _ []*commit.Write) (int, error) { return 0, errors.ErrUnsupported }
func (*handFed) Close()                                   {}

func openReplica(t *testing.T, env vfs.Env) *handFed {
	replica := new(handFed)
	var err error
	replica.table, err = table.OpenReplica(replicaDir, replica, table.Options{
		Name: "t-0", Env: env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache), Cleaner: cleaner.New(env.Clock, 1<<20, 1, 0),
		Reserve: storedir.NewReserve(env.FS, "/"), Wake: func(table.Job) {},
	})
	require.NoError(t, err)
	return replica
}

// oldReplica has the keys old/0, old/2 and old/4, in two segments and a snapshot.
func oldReplica(t *testing.T, env vfs.Env) *handFed {
	meta := logmeta.New(env, settings.Settings{SegmentBytes: 4 << 10})
	meta.Replica.Partitions = 1
	require.NoError(t, vfs.MakeDir(env.FS, replicaDir))
	require.NoError(t, partition.Create(env, replicaDir, meta))
	replica := openReplica(t, env)
	require.NoError(t, feed(replica, "old", 0, 2))
	require.NoError(t, replica.table.Compact(t.Context()))
	require.NoError(t, feed(replica, "old", 4))
	require.NoError(t, replica.table.Sync())
	return replica
}

var oldKeys = []string{"old/0", "old/2", "old/4"}

func feed(replica *handFed, prefix string, offsets ...int64) error {
	for _, offset := range offsets {
		var out batch.Builder
		out.Reset(offset, batch.None)
		out.Add(&batch.Record{Offset: offset, Key: fmt.Append(nil, prefix, "/", offset), Value: []byte("v")})
		b, err := out.Finish()
		if err == nil {
			err = replica.Feed.Append([]partition.Entry{{Batch: b}}, offset+2)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replicaKeys(t *testing.T, replica *handFed) (keys []string) {
	state, err := replica.States().Pin()
	require.NoError(t, err)
	defer state.Release()
	for scanner, more := state.Scan(everything, state.Now()), true; more; {
		more, err = scanner.Page(func(r batch.Record) { keys = append(keys, string(r.Key)) })
		require.NoError(t, err)
	}
	return keys
}

func reload(replica *handFed, hasReaders bool) error {
	if err := replica.Reset(context.Background(), 0, 1, 0, hasReaders); err != nil {
		return err
	}
	return feed(replica, "new", 1)
}

func TestReadersKeepTheirStateUntilAResetReplicaIsComplete(t *testing.T) {
	env := simfs.New(testutil.Seed(t)).Start().Env()
	replica := oldReplica(t, env)
	require.NoError(t, reload(replica, true))
	require.NoError(t, replica.table.Compact(t.Context()))
	require.NoError(t, replica.table.SaveIndex())
	require.NoError(t, replica.table.Step(table.JobSweep))
	assert.Equal(t, oldKeys, replicaKeys(t, replica))

	require.NoError(t, replica.MarkComplete(0))
	require.NoError(t, feed(replica, "new", 4))
	require.NoError(t, replica.table.Compact(t.Context()))
	assert.Equal(t, []string{"new/1", "new/4"}, replicaKeys(t, replica))
	require.NoError(t, replica.table.Close())
	assert.Equal(t, []string{"new/1", "new/4"}, replicaKeys(t, openReplica(t, env)))
}

func TestRecordsAfterAHoleAppearTogether(t *testing.T) {
	replica := oldReplica(t, simfs.New(testutil.Seed(t)).Start().Env())
	require.NoError(t, replica.NoteHoles(6, 6))
	require.NoError(t, feed(replica, "patch", 6, 8))
	require.NoError(t, replica.MoveStart(2))
	assert.Equal(t, oldKeys, replicaKeys(t, replica))
	require.NoError(t, replica.MarkComplete(0))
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
	require.NoError(t, replica.table.Sync())

	seen := map[logmeta.Fill]bool{}
	for _, survivor := range survivors {
		replica := openReplica(t, survivor.Start().Env())
		fill := replica.States().Last().Set.Meta.Replica.Fill
		switch seen[fill] = true; fill {
		case logmeta.Complete:
			require.Equal(t, oldKeys, replicaKeys(t, replica))
			require.LessOrEqual(t, replica.States().Last().End, int64(6), "an offset would never be fetched")
		case logmeta.Loading:
			require.Subset(t, []string{"new/1"}, replicaKeys(t, replica))
		}
		require.NoError(t, reload(replica, false))
		require.Equal(t, []string{"new/1"}, replicaKeys(t, replica))
	}
	assert.Len(t, seen, 3)
}

var everything = keyindex.Range{}
