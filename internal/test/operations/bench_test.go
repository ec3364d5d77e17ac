package operations

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
)

const (
	valueBytes = 100
	// A workload runs alone and beside an archiver in turn, so that a change in the machine's speed hits both.
	turns    = 3
	turnTime = 3 * time.Second
)

// A workload writes records with 16-byte keys and values that cannot be compressed.
type workload struct {
	name    string
	config  store.Config
	records int // in a batch
}

var workloads = []workload{
	{"synced puts", store.Config{}, 1},
	{"unsynced puts", store.Config{FlushInterval: time.Second}, 1},
	{"synced batches", store.Config{}, 1000},
}

// write returns how many records it wrote in a second.
func (w workload) write(b *testing.B, table *store.Table, random *rand.ChaCha8, more func() bool) float64 {
	var batch store.Batch
	value, began, written := make([]byte, valueBytes), time.Now(), 0
	for ; more(); written += w.records {
		batch.Reset()
		for range w.records {
			_, _ = random.Read(value)
			batch.Put(fmt.Sprintf("%016d", random.Uint64()%1_000_000), value)
		}
		if _, err := table.Write(b.Context(), &batch); err != nil {
			b.Fatal(err)
		}
	}
	return float64(written) / time.Since(began).Seconds()
}

func BenchmarkArchive(b *testing.B) {
	benchmarkArchive(b, func(b *testing.B) site { return inDirectory(b) })
}

// benchmarkArchive reports a writer's rate beside the command as a share of its rate alone, and the
// highest lag that the store's metrics show meanwhile.
func benchmarkArchive(b *testing.B, newSite func(*testing.B) site) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			at := newSite(b)
			var alone, beside, lag float64
			for turn := range 2 * turns {
				if turn%4 == 0 || turn%4 == 3 {
					rate, _ := w.turn(b, site{})
					alone += rate
					continue
				}
				rate, highest := w.turn(b, site{fmt.Sprint(at.url, "/", turn), at.env})
				beside, lag = beside+rate, max(lag, highest)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(alone/turns, "alone/s")
			b.ReportMetric(beside/alone, "beside/alone")
			b.ReportMetric(lag, "max-lag-s")
		})
	}
}

// turn writes to a new store, beside an archiver if the site has a URL. The first second does not count,
// since the archiver has nothing to ship in it.
func (w workload) turn(b *testing.B, at site) (rate, lag float64) {
	dir, random := b.TempDir(), rand.NewChaCha8([32]byte{})
	defer os.RemoveAll(dir)
	db := openStore(b, dir)
	defer db.Close()
	table, err := db.Table("t", &w.config)
	require.NoError(b, err)
	until := func(end time.Time) func() bool { return func() bool { return time.Now().Before(end) } }
	if at.url != "" {
		defer at.start(b, "-d", dir, "archive", at.url).Interrupt()
		await(b, "the archiver", func() bool { return metric(b, db, "foldlog_archive_lag_seconds") >= 0 })
	}
	w.write(b, table, random, until(time.Now().Add(time.Second)))
	end, highest := time.Now().Add(turnTime), make(chan float64)
	go func() { highest <- highestLag(db, end) }()
	rate = w.write(b, table, random, until(end))
	return rate, <-highest
}

// highestLag watches what the metrics are made of, since a scrape would cost the writer too.
func highestLag(db *store.Store, until time.Time) (seconds float64) {
	for ; time.Now().Before(until); time.Sleep(20 * time.Millisecond) {
		for _, status := range (*manager.Manager)(db).Archives() {
			seconds = max(seconds, time.Since(status.LevelAt).Seconds())
		}
	}
	return seconds
}

func BenchmarkRestore(b *testing.B) {
	a, err := archive.Dir(inDirectory(b).url)
	require.NoError(b, err)
	benchmarkRestore(b, a)
}

// benchmarkRestore restores a large first shipment, beside a backup of the same store, and then many
// small shipments more.
func benchmarkRestore(b *testing.B, a *archive.Archive) {
	const batches, small = 2000, 500
	db, random := openStore(b, b.TempDir()), rand.NewChaCha8([32]byte{})
	table, err := db.Table("t", &store.Config{KeepHistory: true})
	require.NoError(b, err)
	times := func(n int) func() bool { return func() bool { n--; return n >= 0 } }
	workloads[2].write(b, table, random, times(batches))
	megabytes := float64(table.Stats().Bytes) / 1e6
	require.NoError(b, a.Ship(b.Context(), db, nil))
	first := time.Now()
	ctx, stop := context.WithCancel(b.Context())
	ended := make(chan error)
	go func() { ended <- a.Run(ctx, db, &archive.Options{Every: time.Millisecond}) }()
	for range small {
		workloads[0].write(b, table, random, times(1))
		written := time.Now()
		await(b, "the shipment", func() bool { return (*manager.Manager)(db).Archives()[0].LevelAt.After(written) })
	}
	stop()
	require.NoError(b, <-ended)

	timed := func(work func(dir string) error) float64 {
		var seconds []float64
		for range 3 {
			dir, began := filepath.Join(b.TempDir(), "copy"), time.Now()
			require.NoError(b, work(dir))
			seconds = append(seconds, time.Since(began).Seconds())
			require.NoError(b, os.RemoveAll(dir))
		}
		return slices.Sorted(slices.Values(seconds))[1]
	}
	restore := func(at time.Time) float64 {
		return timed(func(dir string) error {
			_, err := a.Restore(b.Context(), dir, at)
			return err
		})
	}
	backup, large, all := timed(func(dir string) error { return db.Backup(b.Context(), dir) }), restore(first), restore(time.Time{})
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(megabytes/large, "MB/s")
	b.ReportMetric(backup/large, "restore/backup-speed")
	b.ReportMetric(small/(all-large), "shipments/s")
}
