package cluster_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

// shortTombstones lets the fake's cleaner remove a delete after ten minutes.
var shortTombstones = &store.Config{TombstoneRetention: 10 * time.Minute}

// below matches the fetches of a replica that has started again, having been at end.
func below(end int64) func(kmsg.Request) bool {
	return func(req kmsg.Request) bool { return req.(*kmsg.FetchRequest).Topics[0].Partitions[0].FetchOffset < end }
}

func TestReplicaShowsOnlyCommittedTransactions(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		other := f.client(kgo.TransactionalID("other"), kgo.TransactionTimeout(10*time.Minute))
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			require.NoError(t, other.BeginTransaction())
			require.NoError(t, other.ProduceSync(t.Context(), kgo.KeyStringRecord(fmt.Sprint(end), "v")).FirstErr())
			err := kafka.CatchUp(t.Context(), m.Table)
			require.ErrorContains(t, err, "the transaction that is open at offset")
			assert.Empty(t, m.pairs(t))
			assert.EqualValues(t, 1, m.Stats().ReplicaLag)
			require.NoError(t, other.EndTransaction(t.Context(), end))
		}
		assert.Equal(t, []string{"true=v"}, m.caughtUp(t))
	})
}

func TestHoleRebuildsAReplicaOnlyAfterHalfATombstonesLife(t *testing.T) {
	for absence, wantRebuilds := range map[time.Duration]int{4 * time.Minute: 0, 6 * time.Minute: 1} {
		withFake(t, func(t *testing.T, f *fake) {
			m := f.open(t.TempDir(), kafka.Options{}, shortTombstones)
			f.produce("a", "1")
			m.caughtUp(t)
			m.setCut(true)
			f.produce("b", "1")
			f.produce("b", "2")
			f.produce("c", "1")
			f.Compact()
			time.Sleep(absence)

			rebuilds := f.count(kmsg.Fetch, below(1))
			m.setCut(false)
			assert.Equal(t, []string{"a=1", "b=2", "c=1"}, m.caughtUp(t))
			assert.Equal(t, wantRebuilds, rebuilds.Hits(), "after %v", absence)
		})
	}
}

func TestReplicaThatMissedATombstoneKeepsItsStateUntilItIsRebuilt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.open(t.TempDir(), kafka.Options{}, shortTombstones)
		f.produce("kept", "1")
		f.produce("gone", "1")
		m.caughtUp(t)
		m.setCut(true)
		f.produce("gone", "")
		f.produce("new", "1")
		f.Compact()
		time.Sleep(11 * time.Minute)
		f.Compact()

		reload := f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Err: kerr.NotLeaderForPartition, Count: -1, When: below(1)})
		m.setCut(false)
		time.Sleep(time.Second)
		require.NotZero(t, reload.Hits())
		assert.Equal(t, []string{"gone=1", "kept=1"}, m.pairs(t))
		reload.Remove()
		assert.Equal(t, []string{"kept=1", "new=1"}, m.caughtUp(t))
	})
}

func TestReplicaFollowsATrimAndStartsAgainIfOnePassesIt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		f.produce("a", "1")
		f.produce("b", "1")
		require.NoError(t, f.DeleteRecords(topic, 0, 1))
		require.Equal(t, []string{"b=1"}, m.caughtUp(t))

		m.setCut(true)
		f.produce("c", "1")
		f.produce("d", "1")
		require.NoError(t, f.DeleteRecords(topic, 0, 3))
		m.setCut(false)
		assert.Equal(t, []string{"d=1"}, m.caughtUp(t))
	})
}

func TestPositionHoldsOnAReplicaThatCameAfterTheLeaderChanged(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "a", "1")
		f.ShufflePartitionLeaders()
		m.put(t, "b", "1")
		view, err := m.View(store.Current())
		require.NoError(t, err)
		position := view.Position()
		require.NoError(t, view.Close())
		f.ShufflePartitionLeaders()
		m.put(t, "c", "1")

		for event, err := range f.newMachine().Subscribe(t.Context(), "", position) {
			require.NoError(t, err)
			assert.Equal(t, "c", event.Key)
			break
		}
	})
}

func TestReplicaOpensWithoutItsClusterAndSaysSo(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "a", "1")
		require.NoError(t, m.store.Close())
		f.produce("b", "1")

		outage := f.refuse(kmsg.Metadata, kerr.LeaderNotAvailable, -1)
		began := time.Now()
		m = f.open(m.dir, kafka.Options{}, nil)
		assert.Equal(t, 3*time.Second, time.Since(began))
		assert.Equal(t, []string{"a=1"}, m.pairs(t))
		assert.ErrorContains(t, m.Stats().Err, "is not following its topic")

		outage.Remove()
		assert.Equal(t, []string{"a=1", "b=1"}, m.caughtUp(t))
		assert.NoError(t, m.Stats().Err)
	})
}

func TestReplicaRefusesATopicThatWasMadeAgain(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		m.put(t, "old", "1")
		require.NoError(t, f.DeleteTopic(topic))
		require.ErrorIs(t, kafka.CatchUp(t.Context(), m.Table), store.ErrNotFound)
		f.newMachine().put(t, "new", "1")
		require.ErrorContains(t, kafka.CatchUp(t.Context(), m.Table), "deleted and made again")
		require.ErrorContains(t, kafka.Claim(t.Context(), m.Table), "deleted and made again")
		assert.Equal(t, []string{"old=1"}, m.pairs(t))
	})
}

func TestDeniedFetchIsNamedAtOnce(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		m := f.newMachine()
		f.refuse(kmsg.Fetch, kerr.TopicAuthorizationFailed, -1)
		time.Sleep(time.Second)
		began := time.Now()
		assert.ErrorContains(t, kafka.CatchUp(t.Context(), m.Table), "denies this user access")
		assert.Zero(t, time.Since(began))
	})
}

type lineFunc func(line string)

func (f lineFunc) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

// The write waits for the fetcher, which is what logs the line.
func TestLoggerMayWriteToTheTableThatIsBeingRebuilt(t *testing.T) {
	withFake(t, func(t *testing.T, f *fake) {
		var m *machine
		written := make(chan error, 1)
		logger := hclog.New(&hclog.LoggerOptions{Output: lineFunc(func(line string) {
			if strings.Contains(line, "rebuilding the replica") {
				_, err := m.Put(t.Context(), "logged", []byte("1"))
				written <- err
			}
		})})
		m = f.open(t.TempDir(), kafka.Options{Store: store.Options{Logger: logger}}, nil)
		f.produce("a", "1")
		m.caughtUp(t)
		m.setCut(true)
		f.produce("b", "1")
		require.NoError(t, f.DeleteRecords(topic, 0, 2))
		m.setCut(false)
		require.NoError(t, <-written)
		assert.Equal(t, []string{"logged=1"}, m.pairs(t))
	})
}
