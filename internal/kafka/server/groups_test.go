package server

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/kafka/group"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

func joinOf(name string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Version: 3, Group: name, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("metadata")}},
	}
}

func commitOf(name, topic string, offset int64) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: name, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, Metadata: new("note")}}},
	}}
}

func (w *wire) commit(r *kmsg.OffsetCommitRequest) error {
	return kerr.ErrorForCode(w.ask(r).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode)
}

func (w *wire) committed(name, topic string) kmsg.OffsetFetchResponseTopicPartition {
	r := &kmsg.OffsetFetchRequest{Version: 7, Group: name, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
	return w.ask(r).(*kmsg.OffsetFetchResponse).Topics[0].Partitions[0]
}

func TestGroupSharesPartitionsAndGetsEachRecordOnce(t *testing.T) {
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			n, ctx := startNode(t), patientContext(t)
			admin := kadm.NewClient(newClient(t, n.address))
			_, err := admin.CreateTopic(ctx, 2, 1, nil, "t")
			require.NoError(t, err)
			var received sync.Map
			member := func() (count *atomic.Int64, stop func()) {
				client := newClient(t, n.address, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.Balancers(balancer),
					kgo.HeartbeatInterval(20*time.Millisecond), kgo.FetchMaxWait(20*time.Millisecond), kgo.BlockRebalanceOnPoll())
				ctx, cancel := context.WithCancel(ctx)
				count = new(atomic.Int64)
				var running sync.WaitGroup
				running.Go(func() {
					for ; ctx.Err() == nil; client.AllowRebalance() {
						records := client.PollFetches(ctx).Records()
						assert.NoError(t, client.CommitRecords(context.Background(), records...))
						for _, r := range records {
							_, again := received.LoadOrStore(fmt.Sprint(r.Partition, r.Offset), true)
							assert.False(t, again)
							count.Add(1)
						}
					}
				})
				return count, func() { cancel(); running.Wait(); client.Close() }
			}
			var written int64
			writeUntil := func(done func() bool) {
				for !done() {
					require.NoError(t, ctx.Err())
					table, err := n.store.Partition("t", int(written%2), nil)
					require.NoError(t, err)
					put(t, table, "k", "v")
					written++
					time.Sleep(time.Millisecond)
				}
			}
			first, stopFirst := member()
			writeUntil(func() bool { return first.Load() > 10 })
			second, stopSecond := member()
			writeUntil(func() bool { return second.Load() > 10 })
			stopFirst()
			require.Eventually(t, func() bool { return first.Load()+second.Load() == written }, patience, time.Millisecond)

			lags, err := admin.Lag(ctx, "g")
			require.NoError(t, err)
			assert.Len(t, lags["g"].Members, 1)
			assert.Zero(t, lags["g"].Lag.Total())
			_, err = admin.DeleteGroup(ctx, "g")
			assert.ErrorIs(t, err, kerr.NonEmptyGroup)
			stopSecond()
			listed, err := admin.ListGroups(ctx, "empty")
			require.NoError(t, err)
			assert.Equal(t, "consumer", listed["g"].ProtocolType)
			_, err = admin.DeleteGroup(ctx, "g")
			assert.NoError(t, err)
			assert.EqualValues(t, noCommit, n.dial().committed("g", "t").Offset)
		})
	}
}

func TestCommitsAreCheckedAndGoWithTheirTable(t *testing.T) {
	n := startNode(t)
	n.table("t", nil)
	w := n.dial()
	require.NoError(t, w.commit(commitOf("g", "t", 5)))
	long := commitOf("g", "t", 6)
	long.Topics[0].Partitions[0].Metadata = new(strings.Repeat("m", group.MaxCommitMetadata+1))
	assert.Equal(t, kerr.OffsetMetadataTooLarge, w.commit(long))
	assert.Equal(t, kerr.UnknownTopicOrPartition, w.commit(commitOf("g", "missing", 1)))
	assert.Equal(t, committed(0, noCommit, ""), w.committed("g", "missing"))

	n = n.restart()
	w = n.dial()
	assert.Equal(t, committed(0, 5, "note"), w.committed("g", "t"))
	require.NoError(t, n.store.Drop("t"))
	n.table("t", nil)
	assert.Equal(t, committed(0, noCommit, ""), w.committed("g", "t"))
}

func TestClientsCannotReachTheTableOfGroups(t *testing.T) {
	n := startNode(t)
	put(t, n.table("__consumer_offsets", nil), "a user's", "own")
	w, name := n.dial(), manifest.Groups.Name
	require.NoError(t, w.commit(commitOf("g", "__consumer_offsets", 1)))
	assert.Len(t, w.drain("__consumer_offsets", 0, 1000), 1)
	assert.Len(t, w.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics, 1)
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, w.fetch(fetchOf(name, 0, 1000)).ErrorCode)
	_, err := w.produce(name, stamped(1, 0, 0, record("k", "v")))
	assert.Equal(t, kerr.UnknownTopicOrPartition, err)
	assert.NotZero(t, w.ask(&kmsg.DeleteTopicsRequest{TopicNames: []string{name}}).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
}

func TestCommitNeverOutlivesTheRecordsBelowIt(t *testing.T) {
	disk := simfs.New(1)
	n := startSimulated(t, disk)
	put(t, n.table("t", &store.Config{FlushInterval: time.Hour}), "k", "v")
	require.NoError(t, n.dial().commit(commitOf("g", "t", 1)))
	n = startSimulated(t, disk.SyncedOnly(2))
	assert.EqualValues(t, 1, n.dial().committed("g", "t").Offset)
	assert.EqualValues(t, 1, n.table("t", nil).Stats().EndOffset)
}

func TestWaitingJoinHoldsLittleAndEndsWithTheServer(t *testing.T) {
	n := startNode(t)
	n.dial().ask(joinOf("g"))
	w, r := n.dial(), joinOf("g")
	r.Protocols[0].Metadata = make([]byte, maxRequestBytes/2)
	w.write(frameOf(r))
	require.Eventually(t, func() bool {
		described, err := n.groups.Describe(group.Caller{}, "g")
		return err == nil && len(described.Members) == 2 && n.memory.used.Load() < maxRequestBytes
	}, patience, time.Millisecond)
	n.stop()
	assert.Equal(t, kerr.NotCoordinator.Code, w.answerTo(r).(*kmsg.JoinGroupResponse).ErrorCode)
}
