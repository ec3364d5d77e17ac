package store_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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
