package kafka_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
	"github.com/foldlog/foldlog/store/server"
)

func TestPartitionOfAgreesWithTheJavaProducer(t *testing.T) {
	f, err := os.Open(testutil.SharedData(t, "kafka-4.4/consumed/parts.jsonl"))
	require.NoError(t, err)
	defer f.Close()
	used := map[int]bool{}
	for lines := json.NewDecoder(f); lines.More(); {
		var line struct {
			Partition int
			Key       string
		}
		require.NoError(t, lines.Decode(&line))
		assert.Equal(t, line.Partition, kafka.PartitionOf(line.Key, 3), line.Key)
		used[line.Partition] = true
	}
	assert.Len(t, used, 3)
}

func TestPartitionOfTakesAnyCount(t *testing.T) {
	for _, partitions := range []int{-1, 0, 1} {
		assert.Zero(t, kafka.PartitionOf("key", partitions))
	}
	assert.Equal(t, kafka.PartitionOf("", 1000), kafka.PartitionOf("", 1000))
}

// silentBroker accepts connections and answers nothing.
func silentBroker(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func TestOpenWithoutABrokerFailsInTimeAndMakesNothing(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	gone := silentBroker(t)
	require.NoError(t, gone.Close())
	for cause, listener := range map[string]net.Listener{"unable to dial": gone, "no broker answered": silentBroker(t)} {
		dir, address, began := filepath.Join(t.TempDir(), "replica"), listener.Addr().String(), time.Now()
		_, err := kafka.Open(t.Context(), dir, kafka.Options{Brokers: []string{address}, Timeout: time.Second})
		require.ErrorContains(t, err, address)
		assert.ErrorContains(t, err, cause)
		assert.Less(t, time.Since(began), 8*time.Second, "the client's own limits are longer")
		assert.NoDirExists(t, dir)
	}
}

func TestOpenHeedsItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := kafka.Open(ctx, t.TempDir(), kafka.Options{Brokers: []string{silentBroker(t).Addr().String()}})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestOpenRefusesBadOptions(t *testing.T) {
	brokers := []string{silentBroker(t).Addr().String()}
	for field, opts := range map[string]kafka.Options{
		"Brokers":           {},
		"Partitions":        {Brokers: brokers, Partitions: -1},
		"ReplicationFactor": {Brokers: brokers, ReplicationFactor: 1 << 20},
		"Timeout":           {Brokers: brokers, Timeout: -1},
		"CleanerThreads":    {Brokers: brokers, Store: store.Options{CleanerThreads: -1}},
	} {
		_, err := kafka.Open(t.Context(), t.TempDir(), opts)
		require.ErrorIs(t, err, store.ErrInvalid)
		assert.ErrorContains(t, err, field)
	}
}

func TestOpenRefusesFoldlogServe(t *testing.T) {
	served, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer served.Close()
	ctx, stop := context.WithCancel(t.Context())
	listener, stopped := silentBroker(t), make(chan error)
	go func() { stopped <- server.Serve(ctx, served, listener, nil) }()

	dir := filepath.Join(t.TempDir(), "replica")
	_, err = kafka.Open(ctx, dir, kafka.Options{Brokers: []string{listener.Addr().String()}})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorContains(t, err, "is 'foldlog serve'")
	assert.NoDirExists(t, dir)
	stop()
	assert.NoError(t, <-stopped)
}

func TestOpenLeavesAnEmbeddedStoreAlone(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	put(t, openTable(t, s, "t", nil), "k", "v")
	require.NoError(t, s.Close())

	_, err = kafka.Open(t.Context(), dir, kafka.Options{Brokers: []string{silentBroker(t).Addr().String()}})
	require.ErrorIs(t, err, store.ErrInvalid)
	assert.ErrorContains(t, err, "embedded store")

	s, err = store.Open(dir, nil)
	require.NoError(t, err)
	defer s.Close()
	assert.Equal(t, []string{"k=v"}, pairs(t, openTable(t, s, "t", nil).Scan("")))
}
