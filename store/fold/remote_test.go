package fold_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// fakeTopic stands in for a Kafka partition: the first write claims it, and a commit marker takes an
// offset after each.
type fakeTopic struct {
	replica *table.Table
	claimed atomic.Bool
}

func (f *fakeTopic) Prepare(context.Context) error {
	f.claimed.Store(true)
	return nil
}

func (f *fakeTopic) Append(_ context.Context, accepted, _ []*table.Write) (int, error) {
	for n, w := range accepted {
		w.Batch.Place(f.replica.Last().End)
		w.Last = w.Batch.LastOffset()
		if err := f.replica.Replicate([]partition.Entry{{Batch: w.Batch}}, w.Last+2); err != nil {
			return n, err
		}
	}
	return len(accepted), nil
}

func (*fakeTopic) Admit(context.Context, *table.Write) error { return nil }
func (*fakeTopic) Fit(group []*table.Write) int              { return len(group) }
func (*fakeTopic) CatchUp(context.Context) error             { return nil }
func (f *fakeTopic) Claimed() bool                           { return f.claimed.Load() }
func (*fakeTopic) Configure(settings.Settings) error         { return errors.ErrUnsupported }
func (*fakeTopic) TrimBefore(context.Context, int64) error   { return errors.ErrUnsupported }
func (*fakeTopic) Status() (int64, error)                    { return 0, nil }
func (*fakeTopic) Close()                                    {}

func newRemoteTable(t *testing.T, cfg store.Config) *store.Table {
	dir, env, topic := t.TempDir(), vfs.System(), new(fakeTopic)
	meta := partition.NewMeta(env, settings.Settings(cfg))
	meta.Gaps = true
	require.NoError(t, partition.Create(env, dir, meta))
	replica, err := table.Open(dir, table.Options{
		Name: "remote-0", Env: env, Logger: hclog.NewNullLogger(), Cache: new(partition.Cache), Remote: topic,
		WithRoom: func(change func() error) error { return change() }, Wake: func(table.Job) {},
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, replica.Close()) })
	topic.replica = replica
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
