package cluster_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

func (m *machine) putFor(t *testing.T, key string, ttl time.Duration) {
	_, err := m.PutFor(t.Context(), key, []byte("v"), ttl)
	require.NoError(t, err)
}

func (m *machine) isBuried(t *testing.T, key string) (deleted bool) {
	for r, err := range m.History(key, 0) {
		require.NoError(t, err)
		deleted = r.Deleted
	}
	return deleted
}

func TestOnlyTheHolderOfAPartitionDeletesWhatExpires(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		holder, other := f.newMachine(), f.newMachine()
		holder.putFor(t, "first", 2*time.Second)
		holder.putFor(t, "second", time.Minute)
		time.Sleep(3 * time.Second)
		require.True(t, other.isBuried(t, "first"))
		holder.put(t, "still", "mine")
		require.NoError(t, holder.store.Close())

		time.Sleep(2 * time.Minute)
		require.Equal(t, []string{"still=mine"}, other.caughtUp(t))
		require.False(t, other.isBuried(t, "second"))
		require.NoError(t, kafka.Claim(t.Context(), other.Table))
		time.Sleep(time.Second)
		require.True(t, other.isBuried(t, "second"))
		require.NoError(t, other.Stats().Err)
	})
}

func TestATombstoneSparesAValueThatAProducerRenewsDuringItsCommit(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		var b store.Batch
		for _, key := range []string{"lapsed", "renewed"} {
			b.Add(store.Record{Key: key, Expires: time.Now().Add(time.Second)})
		}
		_, err := m.Write(t.Context(), &b)
		require.NoError(t, err)
		f.before(kmsg.Produce, func() { f.produce("renewed", "again") })
		time.Sleep(5 * time.Second)
		require.True(t, m.isBuried(t, "lapsed"))
		require.Equal(t, []string{"renewed=again"}, m.caughtUp(t))
	})
}

func TestDeletePrefixTakesNoLostClaimBack(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		old, successor := f.newMachine(), f.newMachine()
		old.put(t, "a/1", "v")
		successor.put(t, "a/2", "v")
		_, err := old.DeletePrefix(t.Context(), "a/")
		require.ErrorIs(t, err, kafka.ErrFenced)
		n, err := successor.DeletePrefix(t.Context(), "a/")
		require.NoError(t, err)
		require.EqualValues(t, 2, n)
	})
}

func TestABackupOfAReplicaWithDeadlinesKeepsOlderBuildsOut(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m, dir := f.newMachine(), t.TempDir()
		m.putFor(t, "k", time.Hour)
		require.NoError(t, m.store.Backup(t.Context(), dir))
		meta, err := logmeta.Read(vfs.System().FS, dir+"/"+topic+"-0")
		require.NoError(t, err)
		require.True(t, meta.Expiry.Used)
	})
}
