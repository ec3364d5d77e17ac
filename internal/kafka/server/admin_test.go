package server

import (
	"crypto/tls"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/foldlog/foldlog/store"
)

func TestTopicsAreCreatedGrownDescribedAndDeleted(t *testing.T) {
	n, ctx := startNode(t), patientContext(t)
	admin := kadm.NewClient(newClient(t, n.address))
	_, err := admin.CreateTopic(ctx, -1, -1, nil, "events")
	require.NoError(t, err)
	assert.Equal(t, store.Config{KeepHistory: true}, n.table("events", nil).Config())

	configs := map[string]*string{"cleanup.policy": new("compact"), "retention.ms": new("5"), "segment.bytes": new("4096"), "min.insync.replicas": new("1")}
	_, err = admin.CreateTopic(ctx, 2, 1, configs, "state")
	require.NoError(t, err)
	grown, err := admin.UpdatePartitions(ctx, 3, "state")
	require.NoError(t, err)
	require.NoError(t, grown.Error())
	tables, err := n.store.Tables()
	require.NoError(t, err)
	require.Equal(t, []store.TableInfo{{Name: "events", Partitions: []int{0}}, {Name: "state", Partitions: []int{0, 1, 2}}}, tables)
	last, err := n.store.Partition("state", 2, nil)
	require.NoError(t, err)
	assert.Equal(t, store.Config{SegmentBytes: 4096}, last.Config())

	described, err := admin.DescribeTopicConfigs(ctx, "state")
	require.NoError(t, err)
	own := map[string]string{}
	for _, config := range described[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[config.Key] = *config.Value
		}
	}
	assert.Equal(t, map[string]string{"cleanup.policy": "compact", "retention.ms": "5", "segment.bytes": "4096", "min.insync.replicas": "1"}, own)

	put(t, last, "k", "v")
	dirs, err := admin.DescribeBrokerLogDirs(ctx, nodeID, nil)
	require.NoError(t, err)
	assert.Equal(t, last.Stats().Bytes, dirs[n.dir].Topics["state"][2].Size)

	_, err = admin.DeleteTopic(ctx, "state")
	require.NoError(t, err)
	tables, err = n.store.Tables()
	require.NoError(t, err)
	assert.Len(t, tables, 1)
}

func TestBadTopicIsRefusedAndNotCreated(t *testing.T) {
	n := startNode(t)
	n.table("taken", nil)
	config := func(name, value string) []kmsg.CreateTopicsRequestTopicConfig {
		return []kmsg.CreateTopicsRequestTopicConfig{{Name: name, Value: &value}}
	}
	type asked = kmsg.CreateTopicsRequestTopic
	cases := []struct {
		topic asked
		want  error
	}{
		{asked{Topic: "taken", NumPartitions: 1, ReplicationFactor: 1}, kerr.TopicAlreadyExists},
		{asked{Topic: "../up", NumPartitions: 1, ReplicationFactor: 1}, kerr.InvalidTopicException},
		{asked{Topic: "t", NumPartitions: 0, ReplicationFactor: 1}, kerr.InvalidPartitions},
		{asked{Topic: "t", NumPartitions: maxTopicPartitions + 1, ReplicationFactor: 1}, kerr.InvalidPartitions},
		{asked{Topic: "t", NumPartitions: 1, ReplicationFactor: 3}, kerr.InvalidReplicationFactor},
		{asked{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: config("colour", "red")}, kerr.InvalidConfig},
		{asked{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: config("segment.bytes", "1")}, kerr.InvalidConfig},
		{asked{Topic: "t", NumPartitions: 1, ReplicationFactor: 1, Configs: config("message.timestamp.type", "LogAppendTime")}, kerr.InvalidConfig},
	}
	w := n.dial()
	create := func(topic asked, dryRun bool) error {
		r := &kmsg.CreateTopicsRequest{Version: 7, Topics: []asked{topic}, ValidateOnly: dryRun}
		return kerr.ErrorForCode(w.ask(r).(*kmsg.CreateTopicsResponse).Topics[0].ErrorCode)
	}
	for _, c := range cases {
		assert.Equal(t, c.want, create(c.topic, false), "%+v", c.topic)
	}
	good := asked{Topic: "t", NumPartitions: 1, ReplicationFactor: 1}
	assert.NoError(t, create(good, true))
	twice := w.ask(&kmsg.CreateTopicsRequest{Version: 7, Topics: []asked{good, good}}).(*kmsg.CreateTopicsResponse).Topics
	require.Len(t, twice, 1)
	assert.Equal(t, kerr.InvalidRequest.Code, twice[0].ErrorCode)
	tables, err := n.store.Tables()
	require.NoError(t, err)
	assert.Len(t, tables, 1)
}

func TestMetadataCreatesATopicOnlyWhenAsked(t *testing.T) {
	n := startNode(t)
	w, r := n.dial(), &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}, {Topic: new("t")}}}
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, w.ask(r).(*kmsg.MetadataResponse).Topics[0].ErrorCode)
	r.AllowAutoTopicCreation = true
	created := w.ask(r).(*kmsg.MetadataResponse).Topics
	require.Len(t, created, 1)
	assert.True(t, n.table("t", nil).Config().KeepHistory)

	r.Topics = []kmsg.MetadataRequestTopic{{TopicID: created[0].TopicID}}
	assert.Equal(t, created, w.ask(r).(*kmsg.MetadataResponse).Topics)
	require.NoError(t, n.store.Drop("t"))
	n.table("t", nil)
	assert.Equal(t, kerr.UnknownTopicID.Code, w.ask(r).(*kmsg.MetadataResponse).Topics[0].ErrorCode)
}

func TestPartitionsAreDescribedInPagesAndMissingOnesHaveNoLeader(t *testing.T) {
	n := startNode(t)
	n.table("a", nil)
	for _, number := range []int{0, 2} {
		_, err := n.store.Partition("b", number, nil)
		require.NoError(t, err)
	}
	w := n.dial()
	for limit := int32(1); limit <= 5; limit++ {
		var got []string
		for r := (&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: limit}); ; {
			page, before := w.ask(r).(*kmsg.DescribeTopicPartitionsResponse), len(got)
			for _, topic := range page.Topics {
				for _, p := range topic.Partitions {
					got = append(got, fmt.Sprintf("%s-%d on %d", *topic.Topic, p.Partition, p.LeaderID))
				}
			}
			require.LessOrEqual(t, len(got)-before, int(limit))
			if page.NextCursor == nil {
				break
			}
			r.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: page.NextCursor.Topic, Partition: page.NextCursor.Partition}
		}
		assert.Equal(t, []string{"a-0 on 1", "b-0 on 1", "b-1 on -1", "b-2 on 1"}, got)
	}
}

func listOffsetsOf(topic string, ask int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: 7, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Timestamp: ask}}},
	}}
}

func TestListOffsetsGoesByVisibleRecords(t *testing.T) {
	n := startNode(t)
	table, w := n.table("t", &store.Config{KeepHistory: true}), n.dial()
	find := func(ask int64) mark {
		p := w.ask(listOffsetsOf("t", ask)).(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
		require.Zero(t, p.ErrorCode)
		return mark{p.Offset, p.Timestamp}
	}
	assert.Equal(t, noMark, find(askMaxTime))
	for i, ms := range []int64{900, 100, 500, 300, 700, 700, 200} {
		apply(t, table, func(b *store.Batch) {
			b.Add(store.Record{Key: fmt.Sprint(i), Value: []byte("v"), Time: time.UnixMilli(ms)})
		})
		if i == 4 {
			require.NoError(t, table.Compact(t.Context())) // rolls
		}
	}
	assert.Equal(t, mark{0, 900}, find(askMaxTime))
	require.NoError(t, table.TrimBefore(t.Context(), 1))
	apply(t, table, func(b *store.Batch) { moveCursor(table, b) })

	assert.Equal(t, mark{1, noTime}, find(askEarliest))
	assert.Equal(t, mark{8, noTime}, find(askLatest))
	assert.Equal(t, mark{4, 700}, find(askMaxTime))
	assert.Equal(t, mark{2, 500}, find(101))
	assert.Equal(t, noMark, find(701))
	apply(t, table, func(b *store.Batch) { b.Erase("2") })
	assert.Equal(t, mark{3, 300}, find(101))
}

func TestMissingFeaturesFailPromptlyAndLogTheRemedy(t *testing.T) {
	n, ctx := startNode(t), patientContext(t)
	n.table("t", nil)

	readOnly := startNodeIn(t, n.dir, &store.Options{ReadOnly: true}, defaultLimits)
	fetches := newClient(t, readOnly.address, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t")).PollFetches(ctx)
	assert.ErrorIs(t, fetches.Err(), kerr.UnsupportedVersion)
	readOnly.awaitLog("--partition")
	w := readOnly.dial()
	w.write(frameOf(commitOf("g", "t", 0)))
	w.requireClosed()

	newer := n.dial().ask(&kmsg.ConsumerGroupHeartbeatRequest{Group: "g"}).(*kmsg.ConsumerGroupHeartbeatResponse)
	assert.Equal(t, kerr.UnsupportedVersion.Code, newer.ErrorCode)
	n.awaitLog(noNewGroups)

	assert.ErrorIs(t, newClient(t, n.address, kgo.TransactionalID("x")).BeginTransaction(), kerr.TransactionalIDAuthorizationFailed)
	n.awaitLog(noTransactions)

	assert.ErrorIs(t, newClient(t, n.address, kgo.SASL(plain.Auth{User: "u", Pass: "p"}.AsMechanism())).Ping(ctx), kerr.UnsupportedSaslMechanism)
	n.awaitLog(noSASL)

	assert.ErrorContains(t, tls.Client(n.dial(), &tls.Config{ServerName: "localhost"}).Handshake(), "handshake failure")
	n.awaitLog(noTLS)
}

func TestLaterApiVersionsGetsTheListInVersionZero(t *testing.T) {
	w := startNode(t).dial()
	w.write(frameOf(&kmsg.ApiVersionsRequest{Version: 99}))
	response := w.answerTo(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse)
	assert.Equal(t, kerr.UnsupportedVersion.Code, response.ErrorCode)
	assert.Len(t, response.ApiKeys, len(apis))
	w.requireOpen()
}
