//go:build kafka

package brokerdir_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/store"
)

const (
	patience       = time.Minute
	tick           = 50 * time.Millisecond
	retentionCheck = 200 * time.Millisecond
)

var kafka = kafkatest.Shared{Options: kafkatest.Options{Settings: []string{
	"log.cleaner.backoff.ms=50",
	"log.initial.task.delay.ms=0",
	fmt.Sprint("log.retention.check.interval.ms=", retentionCheck.Milliseconds()),
	"log.flush.start.offset.checkpoint.interval.ms=200",
	"log.flush.offset.checkpoint.interval.ms=200",
	"log.segment.delete.delay.ms=100",
}}}

func TestMain(m *testing.M) {
	defer kafka.Close()
	m.Run()
}

// config is a topic's settings by their Kafka names.
type config map[string]string

// forKafka renames segment.bytes, which under its own name may not be below 1 MiB.
func (c config) forKafka() map[string]*string {
	settings := map[string]*string{}
	for name, value := range c {
		if name == "segment.bytes" {
			name = "internal.segment.bytes"
		}
		settings[name] = &value
	}
	return settings
}

// A topic is one partition on the shared broker.
type topic struct {
	t      *testing.T
	name   string
	id     [16]byte
	dir    string
	client *kgo.Client
	admin  *kadm.Client
}

func newClient(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(kafka.Get(t).Brokers()...), kgo.MetadataMinAge(tick))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// newTopic makes a topic that expires nothing unless c says so.
func newTopic(t *testing.T, c config) *topic {
	t.Helper()
	p := &topic{t: t, name: fmt.Sprintf("t%x", rand.Uint64()), client: newClient(t)}
	p.dir, p.admin = filepath.Join(kafka.Get(t).Dir(1), p.name+"-0"), kadm.NewClient(p.client)
	settings := config{"retention.ms": "-1"}
	maps.Copy(settings, c)
	created, err := p.admin.CreateTopic(t.Context(), 1, 1, settings.forKafka(), p.name)
	require.NoError(t, err)
	p.id = created.ID
	p.offset(p.admin.ListEndOffsets)
	return p
}

// offset asks until the partition has a leader that answers.
func (p *topic) offset(list func(context.Context, ...string) (kadm.ListedOffsets, error)) (offset int64) {
	p.t.Helper()
	require.EventuallyWithT(p.t, func(t *assert.CollectT) {
		offsets, err := list(p.t.Context(), p.name)
		require.NoError(t, err)
		listed, ok := offsets.Lookup(p.name, 0)
		require.True(t, ok)
		require.NoError(t, listed.Err)
		offset = listed.Offset
	}, patience, tick)
	return offset
}

func (p *topic) configure(c config) {
	p.t.Helper()
	var changes []kadm.AlterConfig
	for name, value := range c.forKafka() {
		changes = append(changes, kadm.AlterConfig{Name: name, Value: value})
	}
	results, err := p.admin.AlterTopicConfigs(p.t.Context(), changes, p.name)
	require.NoError(p.t, err)
	require.NoError(p.t, results[0].Err, results[0].ErrMessage)
}

// produce sends b as it is, and returns its base offset.
func (p *topic) produce(b batch.Batch) int64 {
	p.t.Helper()
	request := kmsg.NewPtrProduceRequest()
	request.Acks, request.TimeoutMillis = 1, int32(patience.Milliseconds())
	request.Topics = []kmsg.ProduceRequestTopic{{
		Topic: p.name, TopicID: p.id, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}},
	}}
	response, err := request.RequestWith(p.t.Context(), p.client.Broker(1))
	require.NoError(p.t, err)
	result := response.Topics[0].Partitions[0]
	require.NoError(p.t, kerr.ErrorForCode(result.ErrorCode))
	return result.BaseOffset
}

// consume returns what a Kafka client gets from the whole topic, whose last offset must have a record.
func (p *topic) consume() (records []store.Record) {
	p.t.Helper()
	end := p.offset(p.admin.ListEndOffsets)
	consumer := newClient(p.t, kgo.ConsumeTopics(p.name), kgo.FetchMaxWait(tick))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	for len(records) == 0 || records[len(records)-1].Offset+1 < end {
		fetches := consumer.PollFetches(ctx)
		require.NoError(p.t, fetches.Err())
		for _, r := range fetches.Records() {
			record := store.Record{Offset: r.Offset, Time: r.Timestamp.UTC(), Key: string(r.Key), Value: r.Value, Deleted: r.Value == nil}
			for _, h := range r.Headers {
				record.Headers = append(record.Headers, store.Header(h))
			}
			records = append(records, record)
		}
	}
	return records
}

func (p *topic) activeBase() (base int64) {
	p.t.Helper()
	paths, err := filepath.Glob(filepath.Join(p.dir, "*.log"))
	require.NoError(p.t, err)
	_, err = fmt.Sscanf(filepath.Base(slices.Max(paths)), "%d.log", &base)
	require.NoError(p.t, err)
	return base
}

// awaitCleaning returns once the broker's cleaner has been through every closed segment.
func (p *topic) awaitCleaning() {
	p.t.Helper()
	entry := fmt.Sprintf("\n%s 0 %d\n", p.name, p.activeBase())
	require.Eventually(p.t, func() bool {
		text, _ := os.ReadFile(filepath.Join(p.dir, "..", "cleaner-offset-checkpoint"))
		return strings.Contains(string(text), entry)
	}, patience, tick, "the broker did not clean %s", p.name)
}

// adopt replaces the segments of a stopped broker with those in dir.
func (p *topic) adopt(dir string) {
	p.t.Helper()
	for name := range contents(p.t, filepath.Join(p.dir, "0*")) {
		require.NoError(p.t, os.Remove(filepath.Join(p.dir, name)))
	}
	for name, data := range contents(p.t, filepath.Join(dir, "0*")) {
		require.NoError(p.t, os.WriteFile(filepath.Join(p.dir, name), data, 0o600))
	}
}

// whileStopped runs do between a clean stop of the broker and its next start.
func whileStopped(t *testing.T, do func()) {
	t.Helper()
	kafka.Get(t).Stop(t, 1)
	defer kafka.Get(t).Restart(t)
	do()
}
