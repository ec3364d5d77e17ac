package operations

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/admin"
	"github.com/foldlog/foldlog/store/metrics"
)

// openStore is an application in this process, with its admin socket.
func openStore(tb testing.TB, dir string) *store.Store {
	db, err := store.Open(dir, nil)
	require.NoError(tb, err)
	served := make(chan error)
	go func() { served <- admin.Serve(context.Background(), db) }()
	tb.Cleanup(func() {
		assert.NoError(tb, db.Close())
		assert.NoError(tb, <-served)
	})
	await(tb, "the socket", func() bool {
		_, err := os.Lstat(filepath.Join(dir, "foldlog.sock"))
		return err == nil
	})
	return db
}

func put(tb testing.TB, db *store.Store, name, key string, value []byte) {
	table, err := db.Table(name, nil)
	require.NoError(tb, err)
	_, err = table.Put(tb.Context(), key, value)
	require.NoError(tb, err)
}

// metric returns the first series of a gauge, or -1 if there is none.
func metric(tb testing.TB, db *store.Store, name string) float64 {
	registry := prometheus.NewPedanticRegistry()
	require.NoError(tb, registry.Register(metrics.NewCollector(db)))
	families, err := registry.Gather()
	require.NoError(tb, err)
	for _, family := range families {
		if family.GetName() == name {
			return family.GetMetric()[0].GetGauge().GetValue()
		}
	}
	return -1
}

func TestAnOutageShowsInTheMetricsAndIsCaughtUpWith(t *testing.T) {
	at := inDirectory(t)
	outage(t, at, func(down bool) {
		from, to := at.url+".unmounted", at.url
		if down {
			from, to = to, from
		}
		require.NoError(t, os.Rename(from, to))
	})
}

func outage(t *testing.T, at site, setDown func(bool)) {
	dir := t.TempDir()
	db := openStore(t, dir)
	put(t, db, "t", "k", []byte("before"))
	archiver := at.start(t, "-d", dir, "archive", at.url, "--every", "20ms")
	standbyDir := filepath.Join(t.TempDir(), "standby")
	standby := at.start(t, "restore", at.url, standbyDir, "--follow", "--every", "20ms").AwaitNote("level")
	require.Zero(t, metric(t, db, "foldlog_archive_failing"))

	setDown(true)
	began := time.Now()
	put(t, db, "t", "k", []byte("during"))
	archiver.AwaitNote("shipping fails")
	await(t, "the metrics", func() bool {
		return metric(t, db, "foldlog_archive_failing") == 1 && time.Since(began) > 300*time.Millisecond
	})
	require.Greater(t, metric(t, db, "foldlog_archive_lag_seconds"), 0.25)

	setDown(false)
	archiver.AwaitNote("shipping works again")
	require.Zero(t, metric(t, db, "foldlog_archive_failing"))
	await(t, "the standby", func() bool { return at.run(t, "-d", standbyDir, "get", "t", "k") == "during" })
	archiver.Interrupt()
	standby.Interrupt()
}
