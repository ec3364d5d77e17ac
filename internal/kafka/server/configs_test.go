package server

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/store"
)

func (n *node) admin() *kadm.Client { return kadm.NewClient(newClient(n.tb, n.address)) }

// ownConfigs returns the settings that topic t is described as having of its own.
func (n *node) ownConfigs() configs {
	described, err := n.admin().DescribeTopicConfigs(patientContext(n.tb), "t")
	require.NoError(n.tb, err)
	own := configs{}
	for _, config := range described[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[config.Key] = *config.Value
		}
	}
	return own
}

func TestSettingsAreAlteredAndReadBack(t *testing.T) {
	n, ctx := startNode(t), patientContext(t)
	_, err := n.admin().CreateTopic(ctx, 2, 1, map[string]*string{
		policyName: new("compact"), "retention.ms": new("1h"), "preallocate": new("true"), compressionName: new("uncompressed"),
	}, "t")
	require.NoError(t, err)
	n = n.restart()
	want := configs{policyName: "compact", "retention.ms": "3600000", "preallocate": "true", compressionName: "uncompressed"}
	check := func(cfg store.Config) {
		t.Helper()
		assert.Equal(t, want, n.ownConfigs())
		last, err := n.store.Partition("t", 1, nil)
		require.NoError(t, err)
		assert.Equal(t, cfg, last.Config())
	}
	alter := func(op kadm.IncrementalOp, name, value string) error {
		answers, err := n.admin().AlterTopicConfigs(ctx, []kadm.AlterConfig{{Op: op, Name: name, Value: &value}}, "t")
		require.NoError(t, err)
		if answers[0].Err != nil {
			assert.Contains(t, answers[0].ErrMessage, name)
		}
		return answers[0].Err
	}
	check(store.Config{Compression: "none"})

	require.NoError(t, alter(kadm.DeleteConfig, compressionName, ""))
	require.NoError(t, alter(kadm.AppendConfig, policyName, "delete"))
	delete(want, compressionName)
	want[policyName] = "compact,delete"
	check(store.Config{RetentionTime: time.Hour})

	require.NoError(t, alter(kadm.SetConfig, "retention.ms", "-1"))
	want["retention.ms"] = "-1"
	for name, value := range map[string]string{
		"min.insync.replicas": "2", "message.timestamp.type": "LogAppendTime", "remote.storage.enable": "true",
		"preallocate": "maybe", "segment.bytes": "1", "colour": "red",
	} {
		assert.Equal(t, kerr.InvalidConfig, alter(kadm.SetConfig, name, value), name)
	}
	_, err = n.admin().ValidateAlterTopicConfigsState(ctx, nil, "t")
	require.NoError(t, err)
	check(store.Config{})

	// What the program sets outdates what a client has stated, unless the engine knows nothing of that.
	_, err = n.store.Partition("t", 0, &store.Config{SegmentBytes: 4096})
	require.NoError(t, err)
	assert.Equal(t, configs{policyName: "compact", "segment.bytes": "4096", "preallocate": "true"}, n.ownConfigs())

	_, err = n.admin().AlterTopicConfigsState(ctx, []kadm.AlterConfig{{Name: "segment.ms", Value: new("1000")}}, "t")
	require.NoError(t, err)
	want = configs{policyName: "delete", "segment.ms": "1000"}
	check(store.Config{KeepHistory: true, SegmentAge: time.Second})
}

func TestRecordsAreDeletedUnlessTheTableIsOnlyCompacted(t *testing.T) {
	n := startNode(t)
	events, state, w := n.table("events", &store.Config{KeepHistory: true}), n.table("state", nil), n.dial()
	for _, table := range []*store.Table{events, events, events, state} {
		put(t, table, "k", "v")
	}
	for _, c := range []struct {
		topic         string
		before, start int64
		err           error
	}{
		{"events", 2, 2, nil}, {"events", 1, 2, nil}, {"events", 4, -1, kerr.OffsetOutOfRange}, {"events", -1, 3, nil},
		{"state", 1, -1, kerr.PolicyViolation}, {"missing", 0, -1, kerr.UnknownTopicOrPartition},
	} {
		answer := w.ask(&kmsg.DeleteRecordsRequest{Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: c.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: c.before}}},
		}}).(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0]
		assert.Equal(t, c.err, kerr.ErrorForCode(answer.ErrorCode), c)
		assert.Equal(t, c.start, answer.LowWatermark, c)
	}
	assert.EqualValues(t, 3, events.Stats().StartOffset)
	assert.Zero(t, state.Stats().StartOffset)
}
