package fold_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/storedir"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// fakeTopic stands in for a Kafka partition: the first write claims it, and a commit marker takes an
// offset after each.
type fakeTopic struct {
	feed    *table.Feed
	claimed atomic.Bool
}

func (f *fakeTopic) Start(feed *table.Feed) error {
	f.feed = feed
	return nil
}

func (f *fakeTopic) Prepare() error {
	f.claimed.Store(true)
	return nil
}

func (f *fakeTopic) Append(accepted, _ []*commit.Write) (int, error) {
	for n, w := range accepted {
		w.Batch.SetBaseOffset(f.feed.End())
		w.Last = w.Batch.LastOffset()
		if err := f.feed.Append([]partition.Entry{{Batch: w.Batch}}, w.Last+2); err != nil {
			return n, err
		}
	}
	return len(accepted), nil
}

func (*fakeTopic) Admit(context.Context, *commit.Write) error { return nil }
func (*fakeTopic) Claim(context.Context) error                { return errors.ErrUnsupported }
func (*fakeTopic) Fit(group []*commit.Write) int              { return len(group) }
func (*fakeTopic) CatchUp(context.Context) error              { return nil }
func (f *fakeTopic) Claimed() bool                            { return f.claimed.Load() }
func (*fakeTopic) Configure(settings.Settings) error          { return errors.ErrUnsupported }
func (*fakeTopic) TrimBefore(context.Context, int64) error    { return errors.ErrUnsupported }
func (*fakeTopic) Status() (int64, error)                     { return 0, nil }
func (*fakeTopic) Close()                                     {}

func newRemoteTable(t *testing.T, cfg store.Config) *store.Table {
	dir, env, topic := t.TempDir(), vfs.System(), new(fakeTopic)
	meta := logmeta.New(env, settings.Settings(cfg))
	meta.Gaps = true
	require.NoError(t, partition.Create(env, dir, meta))
	replica, err := table.OpenReplica(dir, topic, table.Options{
		Name: "remote-0", Env: env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache),
		Reserve: storedir.NewReserve(env.FS, dir), Wake: func(table.Job) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, replica.Close()) })
	return (*store.Table)(replica)
}

func TestProjectionCopesWithGapsBetweenWrites(t *testing.T) {
	ctx := testContext(t)
	p := &fold.Projection{Name: "counter", Source: newRemoteTable(t, *history), Target: newRemoteTable(t, store.Config{}), Apply: countByKey}
	putKeys(t, p.Source, "k", "k")
	require.NoError(t, p.CatchUp(ctx))
	start(t, p)
	for n := 3; n <= 6; n++ {
		require.NoError(t, p.Wait(ctx, putKeys(t, p.Source, "k")))
		require.NoError(t, p.Wait(ctx, p.Source.Stats().EndOffset-1))
		require.Equal(t, map[string]int{"k": n}, counts(t, p.Target, ""))
	}
	require.EqualValues(t, 11, p.Source.Stats().EndOffset)
}

func TestLoadSavesSnapshotsOnlyOnceTheirPartitionIsClaimed(t *testing.T) {
	a := newTexts(t, newStore(t))
	a.Events, a.Snapshots = newRemoteTable(t, *history), newRemoteTable(t, store.Config{})
	for _, letter := range []string{"a", "b", "c"} {
		_, _, err := a.Execute(t.Context(), "k", appending(letter))
		require.NoError(t, err)
	}
	a.expect("k", "abc", 3)
	require.False(t, (*table.Table)(a.Snapshots).MayWrite())

	putKeys(t, a.Snapshots, "claim")
	a.expect("k", "abc", 3)
	a.add("k", "d")
	a.expect("k", "abcd", 1)
}
