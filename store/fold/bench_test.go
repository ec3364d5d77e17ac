package fold_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// fill appends events in batches of 1,000, leaving the syncing to whoever needs it.
func fill(b *testing.B, db *store.Store, events, valueBytes int, key func(n int) string) *store.Table {
	table := openTable(b, db, "events", &store.Config{KeepHistory: true, FlushInterval: time.Hour})
	value := make([]byte, valueBytes)
	for first := 0; first < events; first += 1000 {
		write(b, table, func(batch *store.Batch) {
			for n := first; n < first+1000; n++ {
				batch.Put(key(n), value)
			}
		})
	}
	require.NoError(b, table.Compact(b.Context()))
	return table
}

// BenchmarkProjectionCatchUp counts a million 100-byte events under 1,000 keys, and replays the same
// log with a plain subscription. share-of-replay is the ratio of the two speeds.
func BenchmarkProjectionCatchUp(b *testing.B) {
	const events = 1_000_000
	db := newStore(b)
	source := fill(b, db, events, 100, func(n int) string { return fmt.Sprintf("entity/%09d", n%1000) })

	var replaying, projecting time.Duration
	for b.Loop() {
		began, seen := time.Now(), 0
		for ev, err := range source.Subscribe(b.Context(), "", store.Oldest()) {
			if err != nil || ev.Kind == store.KindCaughtUp {
				break
			}
			seen++
		}
		replaying += time.Since(began)
		require.Equal(b, events, seen)

		p := &fold.Projection{Name: "counter", Source: source, Target: openTable(b, db, "counts", nil), Apply: countByKey}
		began = time.Now()
		require.NoError(b, p.CatchUp(b.Context()))
		projecting += time.Since(began)
		require.Equal(b, events/1000, counts(b, p.Target, "")["entity/000000000"])
		require.NoError(b, db.Drop("counts"))
	}
	total := float64(b.N) * events
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total/replaying.Seconds(), "replayed/s")
	b.ReportMetric(total/projecting.Seconds(), "projected/s")
	b.ReportMetric(replaying.Seconds()/projecting.Seconds(), "share-of-replay")
}

// BenchmarkAggregateLoad loads entities of 100 events each, spread evenly over the whole log, without
// snapshots. It takes 1,000 entities in turn, so both sizes read the same number of distinct records.
func BenchmarkAggregateLoad(b *testing.B) {
	for _, events := range []int{100_000, 10_000_000} {
		b.Run(fmt.Sprint("log=", events), func(b *testing.B) {
			keys := make([]string, events/100)
			for n := range keys {
				keys[n] = fmt.Sprintf("entity/%09d", n)
			}
			a := fold.Aggregate[int]{
				Events: fill(b, newStore(b), events, 20, func(n int) string { return keys[n%len(keys)] }),
				Apply:  func(count *int, _ store.Record) error { *count++; return nil },
			}
			load := func(n int) {
				if count, _, err := a.Load(b.Context(), keys[n%1000*(len(keys)/1000)]); err != nil || count != 100 {
					b.Fatalf("loaded %d events: %v", count, err)
				}
			}
			for n := range 1000 {
				load(n) // the first read of each batch verifies its checksum
			}
			for n := 0; b.Loop(); n++ {
				load(n)
			}
		})
	}
}
