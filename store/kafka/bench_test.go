//go:build kafka

package kafka_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

const (
	benchKeys       = 1_000_000
	benchValueBytes = 100
)

func benchKey(i int) string { return fmt.Sprintf("key/%012d", i) }

// BenchmarkKafka compares each figure with its yardstick in the same run, on three brokers.
func BenchmarkKafka(b *testing.B) {
	opts := kafka.Options{Brokers: kafkatest.Start(b, kafkatest.Options{Nodes: 3, FullJVM: true}).Brokers()}
	written := openTable(b, openIn(b, b.TempDir(), opts), "written", nil)
	putConcurrently(b, written, 1, 2000) // The brokers compile their write path meanwhile.
	for _, writers := range []int{1, 64} {
		b.Run(fmt.Sprint("Put/writers=", writers), func(b *testing.B) {
			putConcurrently(b, written, writers, b.N)
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
		})
	}

	replica := openTable(b, openIn(b, b.TempDir(), opts), "loaded", nil)
	fill(b, replica)
	consume(b, opts.Brokers) // and their read path
	b.Run("CatchUp/consumer", func(b *testing.B) {
		for b.Loop() {
			consume(b, opts.Brokers)
		}
		b.ReportMetric(float64(b.N)*benchKeys/b.Elapsed().Seconds(), "records/s")
	})
	b.Run("CatchUp/replica", func(b *testing.B) { benchmarkCatchUp(b, opts) })

	local, err := store.Open(b.TempDir(), nil)
	require.NoError(b, err)
	defer local.Close()
	embedded := openTable(b, local, "loaded", nil)
	fill(b, embedded)
	b.Run("Get/embedded", func(b *testing.B) { benchmarkGet(b, embedded) })
	b.Run("Get/replica", func(b *testing.B) { benchmarkGet(b, replica) })
}

func putConcurrently(b *testing.B, table *store.Table, writers, writes int) {
	var next atomic.Int64
	var wg sync.WaitGroup
	value := make([]byte, benchValueBytes)
	for range writers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= writes; i = int(next.Add(1)) {
				_, err := table.Put(b.Context(), benchKey(i), value)
				assert.NoError(b, err)
			}
		})
	}
	wg.Wait()
}

// fill writes every key once, in random order, and leaves the table with no upkeep to do.
func fill(b *testing.B, table *store.Table) {
	var batch store.Batch
	value := make([]byte, benchValueBytes)
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(benchKeys) {
		if batch.Put(benchKey(i), value); batch.Len() == 2000 {
			_, err := table.Write(b.Context(), &batch)
			require.NoError(b, err)
			batch.Reset()
		}
	}
	require.NoError(b, table.Compact(b.Context()))
}

func consume(b *testing.B, brokers []string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumeTopics("loaded"),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DisableClientMetrics())
	require.NoError(b, err)
	for n := 0; n < benchKeys; {
		fetches := client.PollFetches(b.Context())
		require.NoError(b, fetches.Err())
		n += fetches.NumRecords()
	}
	b.StopTimer()
	client.Close()
	b.StartTimer()
}

func benchmarkCatchUp(b *testing.B, opts kafka.Options) {
	var snapshotBytes, logBytes int64
	var saving time.Duration
	for b.Loop() {
		dir := b.TempDir()
		s := openIn(b, dir, opts)
		table := openTable(b, s, "loaded", nil)
		b.StopTimer()
		began := time.Now()
		stats := table.Stats()
		require.EqualValues(b, benchKeys, stats.Keys)
		require.NoError(b, s.Close())
		saving += time.Since(began)
		snapshots, err := filepath.Glob(filepath.Join(dir, "loaded-0", "foldlog.run.*"))
		require.NoError(b, err)
		require.Len(b, snapshots, 1)
		info, err := os.Stat(snapshots[0])
		require.NoError(b, err)
		snapshotBytes, logBytes = info.Size(), stats.Bytes
		require.NoError(b, os.RemoveAll(dir))
		b.StartTimer()
	}
	b.ReportMetric(float64(b.N)*benchKeys/b.Elapsed().Seconds(), "records/s")
	b.ReportMetric(float64(b.N)*benchKeys/(b.Elapsed()+saving).Seconds(), "saved-records/s")
	b.ReportMetric(float64(logBytes)/benchKeys, "log-B/key")
	b.ReportMetric(float64(snapshotBytes)/benchKeys, "snapshot-B/key")
}

func benchmarkGet(b *testing.B, table *store.Table) {
	random := rand.New(rand.NewPCG(2, 2))
	keys := make([]string, 1<<16)
	for i := range keys {
		keys[i] = benchKey(random.IntN(benchKeys))
	}
	for i := 0; b.Loop(); i++ {
		if _, err := table.Get(keys[i%len(keys)]); err != nil {
			b.Fatal(err)
		}
	}
}
