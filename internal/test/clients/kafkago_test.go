//go:build unix

package clients

import (
	"context"
	"strings"
	"testing"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKafkaGoReadsALogThatEndsInAGapOnce(t *testing.T) {
	t.Parallel()
	ctx, n := t.Context(), &node{t: t, dir: t.TempDir(), address: "127.0.0.1:0"}
	for _, key := range []string{"a", "b", "c"} {
		n.foldlog("put", "t", key, "v")
	}
	n.foldlog("config", "t", "delete.retention.ms=0")
	n.foldlog("delete", "t", "c")
	await(t, "the tombstone to go", func() bool {
		n.foldlog("compact", "t")
		return strings.Contains(n.foldlog("stat"), `"records":2,`)
	})
	n.start()

	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{n.address}, Topic: "t", MaxWait: 200 * time.Millisecond})
	defer reader.Close()
	next := func(wait time.Duration) string {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		message, _ := reader.ReadMessage(ctx) // No key stands for any error.
		return string(message.Key)
	}
	assert.Equal(t, []string{"a", "b", ""}, []string{next(patience), next(patience), next(2 * time.Second)})
	assert.Zero(t, reader.Stats().Errors)
	run(t, "d\n", n.goClient("kafka-go").produce)
	assert.Equal(t, "d", next(patience))

	fetched, err := (&kafkago.Client{Addr: kafkago.TCP(n.address)}).Fetch(ctx, &kafkago.FetchRequest{Topic: "t", MaxBytes: 1 << 20})
	require.NoError(t, err)
	require.NoError(t, fetched.Error)
	first, err := fetched.Records.ReadRecord()
	require.NoError(t, err)
	assert.Zero(t, first.Offset)
}
