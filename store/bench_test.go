package store_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	tables "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// These measure foldlog alone, for profiling. The module in bench/ compares it with other stores.

const benchKeys = 1_000_000

var benchValue = make([]byte, 100)

// shuffledKeys returns n keys of 16 bytes, the same ones for each n, in random order.
func shuffledKeys(n int) []string {
	keys := make([]string, n)
	for i, k := range rand.Perm(n) {
		keys[i] = fmt.Sprintf("%016x", uint64(k)*0x9e3779b97f4a7c15)
	}
	return keys
}

func writeInBatches(b *testing.B, table *store.Table, keys []string) {
	var batch store.Batch
	for i, key := range keys {
		if batch.Put(key, benchValue); batch.Len() == 1000 || i == len(keys)-1 {
			_, err := table.Write(background, &batch)
			require.NoError(b, err)
			batch.Reset()
		}
	}
}

func perSecond(b *testing.B, each int) {
	b.ReportMetric(float64(b.N*each)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkPut(b *testing.B) {
	keys := shuffledKeys(benchKeys)
	for name, cfg := range map[string]store.Config{"synced": {}, "interval": {FlushInterval: time.Second}} {
		b.Run(name, func(b *testing.B) {
			_, table, _ := onRealDisk(b, &cfg, nil)
			for i := 0; b.Loop(); i++ {
				if _, err := table.Put(background, keys[i%benchKeys], benchValue); err != nil {
					b.Fatal(err)
				}
			}
			perSecond(b, 1)
		})
	}
}

func BenchmarkBatches(b *testing.B) {
	keys := shuffledKeys(benchKeys)
	for b.Loop() {
		b.StopTimer()
		db, table, _ := onRealDisk(b, nil, nil)
		b.StartTimer()
		writeInBatches(b, table, keys)
		b.StopTimer()
		require.NoError(b, db.Close())
		b.StartTimer()
	}
	perSecond(b, benchKeys)
}

func BenchmarkRead(b *testing.B) {
	db, table, dir := onRealDisk(b, nil, nil)
	writeInBatches(b, table, shuffledKeys(benchKeys))
	keys := shuffledKeys(benchKeys)
	reopen := func(b *testing.B) {
		require.NoError(b, db.Close())
		var err error
		db, err = store.Open(dir, nil)
		require.NoError(b, err)
		table, err = db.Table("t", nil)
		require.NoError(b, err)
	}
	reopen(b)
	defer func() { require.NoError(b, db.Close()) }()

	b.Run("reopen", func(b *testing.B) {
		for b.Loop() {
			reopen(b)
			_, err := table.Get(keys[0])
			require.NoError(b, err)
		}
	})
	b.Run("get", func(b *testing.B) {
		for i := 0; b.Loop(); i++ {
			if _, err := table.Get(keys[i%benchKeys]); err != nil {
				b.Fatal(err)
			}
		}
		perSecond(b, 1)
	})
	b.Run("scan", func(b *testing.B) {
		for b.Loop() {
			for _, err := range table.Scan("") {
				if err != nil {
					b.Fatal(err)
				}
			}
		}
		perSecond(b, benchKeys)
	})
	b.Run("replay", func(b *testing.B) {
		for b.Loop() {
			for e, err := range table.Subscribe(background, "", store.Oldest()) {
				if err != nil {
					b.Fatal(err)
				}
				if e.Kind == store.KindCaughtUp {
					break
				}
			}
		}
		perSecond(b, benchKeys)
	})
}

// BenchmarkCleaning compacts three records for each key, and saves the snapshot that follows.
func BenchmarkCleaning(b *testing.B) {
	const versions = 3
	for b.Loop() {
		b.StopTimer()
		db, table, _ := onRealDisk(b, &store.Config{MinDirtyRatio: 1}, nil)
		for range versions {
			writeInBatches(b, table, shuffledKeys(benchKeys))
		}
		b.StartTimer()
		require.NoError(b, table.Compact(background))
		b.StopTimer()
		require.EqualValues(b, benchKeys, table.Stats().Records)
		require.NoError(b, db.Close())
		b.StartTimer()
	}
	perSecond(b, versions*benchKeys)
}

// expiringTable returns a table of keys whose deadlines begin an hour ahead, and the clock that its store goes by.
func expiringTable(b *testing.B, keys int, apart time.Duration) (*store.Table, *simfs.Clock) {
	env, clock := vfs.System(), simfs.New(1).Clock()
	env.Clock = clock
	m, err := manager.Open(b.TempDir(), manager.Options{Env: env})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, m.Close()) })
	table, err := (*store.Store)(m).Table("t", nil)
	require.NoError(b, err)
	var batch store.Batch
	for i := range keys {
		deadline := clock.Now().Add(time.Hour + time.Duration(i)*apart)
		batch.Add(store.Record{Key: fmt.Sprintf("%016x", uint64(i)*0x9e3779b97f4a7c15), Value: benchValue[:16], Expires: deadline})
		if batch.Len() == 10_000 || i == keys-1 {
			_, err := table.Write(background, &batch)
			require.NoError(b, err)
			batch.Reset()
		}
	}
	return table, clock
}

// BenchmarkExpiry has a million keys fall due at once, beside one writer of synced puts.
func BenchmarkExpiry(b *testing.B) {
	var reaping time.Duration
	var ratios float64
	for range b.N {
		table, clock := expiringTable(b, benchKeys, 0)
		putsPerSecond := func(during func()) float64 {
			var stop atomic.Bool
			var writer sync.WaitGroup
			puts, began := 0, time.Now()
			writer.Go(func() {
				for ; !stop.Load(); puts++ {
					_, err := table.Put(background, "other", benchValue)
					assert.NoError(b, err)
				}
			})
			during()
			stop.Store(true)
			writer.Wait()
			return float64(puts) / time.Since(began).Seconds()
		}
		alone := putsPerSecond(func() { time.Sleep(2 * time.Second) })
		ratios += putsPerSecond(func() {
			began := time.Now()
			clock.Advance(time.Hour)
			for again := time.Nanosecond; again > 0; {
				var err error
				again, err = (*tables.Table)(table).TimedStep(tables.JobExpire)
				require.NoError(b, err)
			}
			reaping += time.Since(began)
		}) / alone
		require.EqualValues(b, 1, table.Stats().Keys)
	}
	b.ReportMetric(float64(b.N*benchKeys)/reaping.Seconds(), "expiries/s")
	b.ReportMetric(ratios/float64(b.N), "writer/alone")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkPendingExpiries measures the heap, and a step that finds nothing due, with ten million distinct deadlines.
func BenchmarkPendingExpiries(b *testing.B) {
	table, _ := expiringTable(b, 10*benchKeys, time.Millisecond)
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	for b.Loop() {
		require.NoError(b, (*tables.Table)(table).Step(tables.JobExpire))
	}
	b.ReportMetric(float64(memory.HeapAlloc)/(1<<20), "heap-MiB")
}
