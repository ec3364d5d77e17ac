package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	promtest "github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/metrics"
)

func open(t *testing.T, dir string) *store.Store {
	db, err := store.Open(dir, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

// fill writes 30 records under 3 keys, one a sync, into several segments that are not yet compacted.
func fill(t *testing.T, db *store.Store, name string) *store.Table {
	table, err := db.Table(name, &store.Config{SegmentBytes: 1024, MinCompactionLag: time.Hour})
	require.NoError(t, err)
	for n := range 30 {
		_, err := table.Put(t.Context(), fmt.Sprint("key", n%3), make([]byte, 100))
		require.NoError(t, err)
	}
	return table
}

// scrape returns each value under its name without the prefix, then its partition and table if it has
// them. A histogram gives the count in its last finite bucket.
func scrape(t *testing.T, db *store.Store) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(metrics.NewCollector(db)))
	families, err := registry.Gather()
	require.NoError(t, err)
	values := make(map[string]float64)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			key := strings.TrimPrefix(family.GetName(), "foldlog_")
			for _, label := range m.GetLabel() {
				key += " " + label.GetValue()
			}
			values[key] = m.GetGauge().GetValue() + m.GetCounter().GetValue()
			for _, bucket := range m.GetHistogram().GetBucket() {
				values[key] = float64(bucket.GetCumulativeCount())
			}
		}
	}
	return values
}

func TestWritesCleaningAndRetentionAreCounted(t *testing.T) {
	db := open(t, t.TempDir())
	table := fill(t, db, "t")
	got, stats := scrape(t, db), table.Stats()
	require.Subset(t, got, map[string]float64{
		"up": 1, "table_failing 0 t": 0, "keys 0 t": 3, "log_records 0 t": 30, "log_end_offset 0 t": 30,
		"written_records_total 0 t": 30, "written_bytes_total 0 t": float64(stats.Bytes),
		"log_size_bytes 0 t": float64(stats.Bytes), "log_segments 0 t": float64(stats.Segments),
		"dirty_ratio 0 t": stats.DirtyRatio, "cleaner_runs_total 0 t": 0, "retention_deleted_bytes_total 0 t": 0,
	})
	require.GreaterOrEqual(t, got["sync_duration_seconds 0 t"], 25.0)
	require.NotContains(t, got, "replica_lag_offsets 0 t")

	require.NoError(t, table.TrimBefore(t.Context(), 15))
	require.NoError(t, table.Configure(store.Config{SegmentBytes: 1024}))
	require.NoError(t, table.Compact(t.Context()))
	got = scrape(t, db)
	require.Subset(t, got, map[string]float64{"log_start_offset 0 t": 15, "log_records 0 t": 3, "cleaner_failures_total 0 t": 0})
	for _, name := range []string{
		"cleaner_runs", "cleaner_read_bytes", "cleaner_written_bytes", "key_snapshots", "retention_deleted_segments", "retention_deleted_bytes",
	} {
		require.Positive(t, got[name+"_total 0 t"], name)
	}
}

func TestLagIsThatOfTheSlowestSubscriber(t *testing.T) {
	db := open(t, t.TempDir())
	table := fill(t, db, "t")
	for _, from := range []int64{10, 25} {
		next, stop := iter.Pull2(table.Subscribe(t.Context(), "", store.AtOffset(from)))
		defer stop()
		_, err, _ := next()
		require.NoError(t, err)
	}
	got := scrape(t, db)
	require.EqualValues(t, 2, got["subscribers 0 t"])
	require.InDelta(t, 20, got["subscriber_lag_offsets 0 t"], 1)
}

// consume runs a consumer until it has failed twice at a key, or else has handled offset 29.
func consume(t *testing.T, table *store.Table, refused string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	attempts := 0
	c := &fold.Consumer{Name: "mail", Source: table, Cursors: table, Prefix: refused, Handle: func(_ context.Context, events []store.Event) error {
		attempts++
		if refused == "" && events[len(events)-1].Offset == 29 || attempts == 2 {
			cancel()
		}
		if refused != "" {
			return errors.New("no route")
		}
		return nil
	}}
	require.ErrorIs(t, c.Run(ctx), context.Canceled)
}

func TestAConsumersLagAndErrorShowInAnyProcess(t *testing.T) {
	dir := t.TempDir()
	table := fill(t, open(t, dir), "t")
	reader, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer reader.Close()

	consume(t, table, "key1")
	const failure = `consumer_last_error_info mail handling 10 events from key "key1" at offset 1: no route 0 t`
	require.Subset(t, scrape(t, reader), map[string]float64{
		"consumer_lag_offsets mail 0 t": float64(table.Stats().EndOffset), "consumer_failing mail 0 t": 1, failure: 1,
	})
	consume(t, table, "")
	got := scrape(t, reader)
	require.Subset(t, got, map[string]float64{"consumer_lag_offsets mail 0 t": 0, "consumer_failing mail 0 t": 0})
	require.NotContains(t, got, failure)

	_, err = table.Put(t.Context(), "late", nil)
	require.NoError(t, err)
	require.EqualValues(t, 1, scrape(t, reader)["consumer_lag_offsets mail 0 t"])
}

func TestSeriesFollowTablesAndEndWithTheStore(t *testing.T) {
	db := open(t, t.TempDir())
	require.Equal(t, map[string]float64{"up": 1}, scrape(t, db))
	for n := range 2 {
		_, err := db.Partition("parts", n, nil)
		require.NoError(t, err)
	}
	require.Subset(t, scrape(t, db), map[string]float64{"keys 0 parts": 0, "keys 1 parts": 0})
	require.NoError(t, db.Drop("parts"))
	require.Equal(t, map[string]float64{"up": 1}, scrape(t, db))
	require.NoError(t, db.Close())
	require.Equal(t, map[string]float64{"up": 0}, scrape(t, db))
}

func TestDamagedTablesFailAloneAndTheScrapeSucceeds(t *testing.T) {
	dir := t.TempDir()
	db := open(t, dir)
	for _, name := range []string{"sound", "missing", "rotten"} {
		fill(t, db, name)
	}
	require.NoError(t, db.Close())
	require.NoError(t, os.RemoveAll(filepath.Join(dir, "missing-0")))

	db = open(t, dir)
	rotten, err := db.Table("rotten", nil)
	require.NoError(t, err)
	segment, err := os.OpenFile(filepath.Join(dir, "rotten-0", "00000000000000000000.log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = segment.WriteAt([]byte("rot"), 100)
	require.NoError(t, errors.Join(err, segment.Close()))
	require.NoError(t, rotten.Configure(store.Config{SegmentBytes: 1024}))
	require.ErrorIs(t, rotten.Compact(t.Context()), store.ErrCorrupt)

	got := scrape(t, db)
	require.Subset(t, got, map[string]float64{
		"table_failing 0 sound": 0, "keys 0 sound": 3, "table_failing 0 missing": 1, "table_failing 0 rotten": 1,
	})
	require.Positive(t, got["cleaner_failures_total 0 rotten"])
	require.NotContains(t, got, "keys 0 missing")
}

func TestNamesFollowConventionAndAreAllInTheManual(t *testing.T) {
	db := open(t, t.TempDir())
	consume(t, fill(t, db, "t"), "key1")
	archived, err := archive.Dir(t.TempDir())
	require.NoError(t, err)
	require.NoError(t, archived.Ship(t.Context(), db, nil))
	problems, err := promtest.CollectAndLint(metrics.NewCollector(db))
	require.NoError(t, err)
	require.Empty(t, problems)

	manual, err := os.ReadFile(filepath.Join(testutil.Root(), "docs", "metrics.md"))
	require.NoError(t, err)
	var documented []string
	for _, row := range regexp.MustCompile("(?m)^\\| `foldlog_(\\w+)`").FindAllStringSubmatch(string(manual), -1) {
		documented = append(documented, row[1])
	}
	exposed := []string{"replica_lag_offsets"}
	for key := range scrape(t, db) {
		exposed = append(exposed, strings.Fields(key)[0])
	}
	require.ElementsMatch(t, exposed, documented)
}
