//go:build kafka

package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
	"github.com/foldlog/foldlog/store/metrics"
)

func TestKafkaReadsGoOnWhileTheClusterIsDown(t *testing.T) {
	name, dir, wire := newName(t), t.TempDir(), new(cable)
	writer := onEmptyReplica(t, name, nil)
	for i := range 5 {
		put(t, writer, "k", fmt.Sprint(i))
	}
	s := openIn(t, dir, kafka.Options{Client: wire.option()})
	reader := openTable(t, s, name, nil)
	wire.pull(true)
	eventually(t, func() bool { return reader.Stats().Err != nil })
	assert.Equal(t, []string{"k=4"}, pairs(t, reader.Scan("")))
	require.NoError(t, s.Close())
	put(t, writer, "l", "5")

	s = openIn(t, dir, kafka.Options{Client: wire.option(), Timeout: 2 * time.Second})
	reader = openTable(t, s, name, &store.Config{})
	assert.ErrorContains(t, reader.Stats().Err, "the cable is pulled")
	assert.Equal(t, []string{"k=4"}, pairs(t, reader.Scan("")))
	_, err := reader.Put(t.Context(), "k", nil)
	require.ErrorContains(t, err, "the cable is pulled")
	require.NotErrorIs(t, err, store.ErrOutcomeUnknown)
	hasty, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = reader.Put(hasty, "k", nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	wire.pull(false)
	eventually(t, func() bool { return reader.Stats().Keys == 2 && reader.Stats().Err == nil })
	assert.EqualValues(t, 1, (*table.Table)(reader).Counters().Records, "only the tail is fetched")

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(s))
	families, err := registry.Gather()
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(families), "replica_lag")
}

// cleanOften makes the broker roll at each write, and clean whatever it can.
func cleanOften(tombstones time.Duration) *store.Config {
	return &store.Config{SegmentAge: time.Millisecond, MinDirtyRatio: 0.001, TombstoneRetention: tombstones}
}

// awaitCleaning writes until the broker no longer has the given change.
func awaitCleaning(t *testing.T, writer *store.Table, name, change string) {
	eventually(t, func() bool {
		put(t, writer, "filler", "")
		time.Sleep(300 * time.Millisecond)
		client := newClient(t, kgo.ConsumeTopics(name))
		defer client.Close()
		for last := put(t, writer, "filler", ""); ; {
			fetches := client.PollFetches(testContext(t))
			require.NoError(t, fetches.Err())
			for _, r := range fetches.Records() {
				if pair(store.Record{Key: string(r.Key), Value: r.Value, Deleted: r.Value == nil}) == change {
					return false
				} else if r.Offset == last {
					return true
				}
			}
		}
	})
}

func TestKafkaReplicaThatMissedATombstoneDropsTheKey(t *testing.T) {
	name, dir, wire := newName(t), t.TempDir(), new(cable)
	writer := onEmptyReplica(t, name, cleanOften(time.Second))
	put(t, writer, "deleted", "1")
	put(t, writer, "kept", "2")
	closed := openIn(t, dir, kafka.Options{})
	_, before := readToEnd(t, openTable(t, closed, name, nil), "", store.Oldest())
	require.NoError(t, closed.Close())
	running := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option()}), name, nil)
	view, err := running.View(store.Newest())
	require.NoError(t, err)
	defer view.Close()
	events, ended := running.Subscribe(t.Context(), "", store.Newest()), make(chan error, 1)
	go func() { ended <- firstError(events) }()
	wire.pull(true)

	_, err = writer.Delete(t.Context(), "deleted")
	require.NoError(t, err)
	awaitCleaning(t, writer, name, "deleted deleted")
	wire.pull(false)
	require.NoError(t, kafka.CatchUp(t.Context(), running))

	for _, replica := range []*store.Table{running, openTable(t, openIn(t, dir, kafka.Options{}), name, nil), onEmptyReplica(t, name, nil)} {
		assert.Equal(t, []string{"filler=", "kept=2"}, pairs(t, replica.Scan("")))
		assert.ErrorIs(t, firstError(replica.Subscribe(testContext(t), "", before)), store.ErrGap)
		changes, _ := readToEnd(t, replica, "", store.Current())
		assert.Equal(t, []string{"kept=2", "filler="}, changes)
	}
	assert.ErrorIs(t, <-ended, store.ErrGap)
	assert.Equal(t, []string{"deleted=1", "kept=2"}, pairs(t, view.Scan("")), "a view outlives the rebuild")
	put(t, running, "kept", "3")
	require.NoError(t, running.Compact(t.Context()))
	assert.Equal(t, []string{"filler=", "kept=3"}, pairs(t, running.Scan("")))
}

func TestKafkaReplicaThatMissedOnlyOverwritesKeepsItsSubscribers(t *testing.T) {
	name, wire := newName(t), new(cable)
	writer := onEmptyReplica(t, name, cleanOften(time.Hour))
	put(t, writer, "k", "1")
	reader := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option()}), name, nil)
	_, before := readToEnd(t, reader, "", store.Oldest())
	wire.pull(true)
	missed := put(t, writer, "k", "2")
	put(t, writer, "k", "3")
	awaitCleaning(t, writer, name, "k=2")
	wire.pull(false)

	_, ahead := readToEnd(t, writer, "", store.Oldest())
	changes, _ := readToEnd(t, reader, "", ahead)
	assert.Empty(t, changes, "a position from a replica that is ahead holds here too")
	changes, _ = readToEnd(t, reader, "k", before)
	assert.Equal(t, []string{"k=3"}, changes)
	_, err := reader.View(store.AtOffset(missed + 1))
	assert.ErrorIs(t, err, store.ErrGap)
}

// moveLeader makes another broker the leader of partition 0, in a new leader epoch.
func moveLeader(t *testing.T, name string) {
	client := newClient(t)
	describe := func() kmsg.MetadataResponseTopicPartition {
		resp, err := (&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		return resp.Topics[0].Partitions[0]
	}
	old, admin := describe(), kadm.NewClient(client)
	order := append(slices.DeleteFunc(old.Replicas, func(id int32) bool { return id == old.Leader }), old.Leader)
	_, err := admin.AlterPartitionAssignments(t.Context(), kadm.AlterPartitionAssignmentsReq{name: {0: order}})
	require.NoError(t, err)
	eventually(t, func() bool {
		_, _ = admin.ElectLeaders(t.Context(), kadm.ElectPreferredReplica, kadm.TopicsSet{name: {0: {}}})
		return describe().Leader == order[0]
	})
}

func TestKafkaPositionsHoldOnAReplicaThatNeverSawTheirEpoch(t *testing.T) {
	name := newName(t)
	writer := onEmptyReplica(t, name, cleanOften(time.Hour))
	put(t, writer, "kept", "")
	moveLeader(t, name)
	put(t, writer, "k", "1")
	moveLeader(t, name)
	put(t, writer, "k", "2")
	awaitCleaning(t, writer, name, "k=1")

	fresh := onEmptyReplica(t, name, nil)
	lineage := func(of *store.Table) any { return (*table.Table)(of).States().Last().Set.Meta.Lineage }
	assert.Equal(t, lineage(writer), lineage(fresh))

	_, end := readToEnd(t, writer, "", store.Oldest())
	moveLeader(t, name)
	require.NoError(t, writer.TrimBefore(t.Context(), end.Offset()))
	require.NoError(t, kafka.CatchUp(t.Context(), fresh))
	assert.Equal(t, end.Offset(), fresh.Stats().StartOffset)
	put(t, writer, "k", "3")
	for _, replica := range []*store.Table{fresh, onEmptyReplica(t, name, nil)} {
		require.NoError(t, kafka.CatchUp(t.Context(), replica))
		changes, _ := readToEnd(t, replica, "", end)
		assert.Equal(t, []string{"k=3"}, changes)
	}
}

func TestKafkaReplicaThatRetentionPassedStartsAgain(t *testing.T) {
	name, wire := newName(t), new(cable)
	writer := onEmptyReplica(t, name, &store.Config{KeepHistory: true})
	put(t, writer, "old", "")
	reader := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option()}), name, nil)
	_, before := readToEnd(t, reader, "", store.Oldest())
	wire.pull(true)
	var b store.Batch
	b.Put("unseen", nil)
	b.Put("new", nil)
	last, err := writer.Write(t.Context(), &b)
	require.NoError(t, err)
	require.NoError(t, writer.TrimBefore(t.Context(), last))
	wire.pull(false)

	require.NoError(t, kafka.CatchUp(t.Context(), reader))
	assert.ErrorIs(t, firstError(reader.Subscribe(testContext(t), "", before)), store.ErrGap)
	for _, replica := range []*store.Table{reader, onEmptyReplica(t, name, nil)} {
		assert.Equal(t, []string{"new="}, pairs(t, replica.Scan("")))
		assert.Equal(t, last, replica.Stats().StartOffset)
	}
}

// An unclean election leaves a replica like this: with a record where the new leader has another.
func TestKafkaReplicaThatDivergedIsRebuilt(t *testing.T) {
	name, wire := newName(t), new(cable)
	writer := onEmptyReplica(t, name, nil)
	put(t, writer, "shared", "")
	dir := t.TempDir()
	first := openIn(t, dir, kafka.Options{})
	end := openTable(t, first, name, nil).Stats().EndOffset
	require.NoError(t, first.Close())
	lost, err := batch.Of(&batch.Record{Offset: end, Key: []byte("lost"), Value: []byte{}})
	require.NoError(t, err)
	log, err := partition.Open(filepath.Join(dir, name+"-0"), partition.Options{Env: vfs.System(), Logger: hclog.NewNullLogger(), Replica: true})
	require.NoError(t, err)
	_, err = log.AppendAt([]partition.Entry{{Batch: lost}}, end+1)
	require.NoError(t, errors.Join(err, log.Close()))
	wire.pull(true)
	reader := openTable(t, openIn(t, dir, kafka.Options{Client: wire.option()}), name, nil)
	_, past := readToEnd(t, reader, "", store.Oldest())

	moveLeader(t, name)
	require.Equal(t, end, put(t, writer, "kept", ""))
	wire.pull(false)
	require.NoError(t, kafka.CatchUp(t.Context(), reader))
	assert.Equal(t, []string{"kept=", "shared="}, pairs(t, reader.Scan("")))
	assert.ErrorIs(t, firstError(reader.Subscribe(testContext(t), "", past)), store.ErrGap)
}

func TestKafkaFollowsATopicThatOthersWrite(t *testing.T) {
	name := newName(t)
	createTopic(t, name, map[string]string{"cleanup.policy": "delete", "retention.ms": "3600000"})
	var want []string
	for i, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		key, value := fmt.Sprint("codec/", i), strings.Repeat("compressible ", 40)
		produce(t, newClient(t, kgo.ProducerBatchCompression(codec)), name, kgo.KeyStringRecord(key, value))
		want = append(want, key+"="+value)
	}
	plain, transactional := newClient(t), newClient(t, kgo.TransactionalID(name), kgo.TransactionTimeout(2*patience))
	transact := func(key string) {
		require.NoError(t, transactional.BeginTransaction())
		produce(t, transactional, name, kgo.KeyStringRecord(key, "v"))
	}
	transact("aborted")
	produce(t, plain, name, kgo.StringRecord("no key"))
	require.NoError(t, transactional.EndTransaction(t.Context(), kgo.TryAbort))
	transact("committed")
	require.NoError(t, transactional.EndTransaction(t.Context(), kgo.TryCommit))
	transact("open")
	produce(t, plain, name, kgo.KeyStringRecord("behind", "v"))
	want = append(want, "=no key", "committed=v")

	follower := onEmptyReplica(t, name, nil)
	changes, at := readToEnd(t, follower, "", store.Oldest())
	assert.Equal(t, want, changes)
	assert.EqualValues(t, 5, follower.Stats().Keys)
	assert.EqualValues(t, 2, follower.Stats().ReplicaLag)
	assert.True(t, follower.Config().KeepHistory)
	assert.Equal(t, time.Hour, follower.Config().RetentionTime)

	require.NoError(t, transactional.EndTransaction(t.Context(), kgo.TryCommit))
	require.NoError(t, kafka.CatchUp(t.Context(), follower))
	changes, _ = readToEnd(t, follower, "", at)
	assert.Equal(t, []string{"open=v", "behind=v"}, changes)
}

func TestKafkaJavaConsumerReadsWhatWeWrote(t *testing.T) {
	name := newName(t)
	writer := onEmptyReplica(t, name, &store.Config{KeepHistory: true, Compression: "zstd"})
	var b store.Batch
	b.Add(store.Record{Key: "a", Value: []byte("1"), Time: time.UnixMilli(1000), Headers: []store.Header{{Key: "h", Value: []byte("x")}}})
	b.Add(store.Record{Key: "b", Deleted: true, Time: time.UnixMilli(2000)})
	last, err := writer.Write(t.Context(), &b)
	require.NoError(t, err)

	args := []string{
		"--bootstrap-server", shared.Get(t).Bootstrap(), "--topic", name, "--partition", "0", "--offset", "earliest",
		"--isolation-level", "read_committed", "--max-messages", "2",
	}
	for _, field := range []string{"timestamp", "offset", "headers", "key"} {
		args = append(args, "--formatter-property", "print."+field+"=true")
	}
	assert.Equal(t, fmt.Sprintf("CreateTime:1000\tOffset:%d\th:x\ta\t1\nCreateTime:2000\tOffset:%d\tNO_HEADERS\tb\tnull\n", last-1, last),
		kafkatest.Run(t, "", kafkatest.Consume, args...))
}
