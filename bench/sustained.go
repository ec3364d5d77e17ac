package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/store"
)

// The sustained load: 120,000 synced records a second over a million keys, 20,000 gets a second, and
// ten subscribers that each read everything.
const (
	steadyWriters, steadyBatch, writePause = 12, 100, 10 * time.Millisecond
	steadyGets, getPause                   = 200, 10 * time.Millisecond
	steadySubscribers                      = 10
)

func runSustained(dir string) (string, error) {
	lines := [][]string{{"run of " + duration.String(), "records", "write: median", "99th", "99.9th", "disk: 2nd quarter, last", "heap: 2nd quarter, last"}}
	var tail []float64
	for _, run := range []struct{ name, label string }{{"cleaning", "cleaner on"}, {"keeping", "cleaner off"}} {
		f, err := spawn("sustained/"+run.name, filepath.Join(dir, run.name))
		if err = errors.Join(err, os.RemoveAll(filepath.Join(dir, run.name))); err != nil {
			return "", err
		}
		peaks := func(name string) string {
			return fmt.Sprintf("%.0f, %.0f MiB", f[name+"-early"]/(1<<20), f[name+"-late"]/(1<<20))
		}
		lines = append(lines, []string{
			run.label, perSecond.format(f["rate"]), seconds.format(f["p50"]), seconds.format(f["p99"]), seconds.format(f["p999"]),
			peaks("disk"), peaks("heap"),
		})
		tail = append(tail, f["p999"])
	}
	return fmt.Sprintf("%s\nThe 99.9th percentile with the cleaner is %.2f× that without.\n", markdown(lines), tail[0]/tail[1]), nil
}

// every runs step once each pause, catching up after a slow one, until ctx ends or step fails.
func every(ctx context.Context, pause time.Duration, step func() error) error {
	for next := time.Now().Add(rand.N(pause)); ctx.Err() == nil; next = next.Add(pause) {
		time.Sleep(time.Until(next))
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// sustain keeps records for half a minute. Without cleaning the table keeps history, which leaves
// rolling, retention and snapshots as they are.
func sustain(dir string, cleaning bool, length time.Duration) (figures, error) {
	e, err := openTable(dir, store.Config{KeepHistory: !cleaning, RetentionTime: 30 * time.Second, SegmentAge: 10 * time.Second})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), length)
	defer cancel()
	var running sync.WaitGroup
	var failure atomic.Pointer[error]
	start := func(work func() error) {
		running.Go(func() {
			if err := work(); err != nil && ctx.Err() == nil {
				failure.Store(&err)
				cancel()
			}
		})
	}
	keys, began := newKeys(tableKeys, keyBytes), time.Now()
	delays := make([][]time.Duration, steadyWriters)
	for i := range delays {
		delays[i] = make([]time.Duration, 0, length/writePause+1)
		start(func() error { return writeSteadily(ctx, e.table, keys, &delays[i]) })
	}
	for range steadySubscribers {
		start(func() error { return followSteadily(ctx, e.table) })
	}
	start(func() error { return every(ctx, getPause, func() error { return getSome(e, keys) }) })
	f := figures{}
	start(func() error {
		return every(ctx, time.Second, func() error { return notePeaks(f, dir, int(4*time.Since(began)/length)) })
	})
	running.Wait()
	if err := failure.Load(); err != nil {
		return nil, *err
	}
	all := slices.Concat(delays...)
	f["rate"] = float64(len(all)*steadyBatch) / time.Since(began).Seconds()
	f["p50"], f["p99"], f["p999"] = percentile(all, 0.5).Seconds(), percentile(all, 0.99).Seconds(), percentile(all, 0.999).Seconds()
	return f, errors.Join(e.table.Stats().Err, e.Close())
}

func writeSteadily(ctx context.Context, table *store.Table, keys keySet, delays *[]time.Duration) error {
	var b store.Batch
	value := make([]byte, valueBytes)
	return every(ctx, writePause, func() error {
		b.Reset()
		for range steadyBatch {
			key := keys.at(rand.IntN(keys.len()))
			b.Put(key, fillValue(value, key, 0))
		}
		began := time.Now()
		_, err := table.Write(context.Background(), &b)
		*delays = append(*delays, time.Since(began))
		return err
	})
}

func followSteadily(ctx context.Context, table *store.Table) error {
	for e, err := range table.Subscribe(ctx, "", store.Oldest()) {
		if err == nil && e.Kind == store.KindPut {
			err = checkValue(e.Value, e.Key, 0, valueBytes)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func getSome(e engine, keys keySet) error {
	for range steadyGets {
		// A key may not have been written yet, or may have expired.
		if err := checkGet(e, keys.at(rand.IntN(keys.len())), 0, valueBytes); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

// notePeaks keeps the most disk and live heap of the run's second and last quarters.
func notePeaks(f figures, dir string, quarter int) error {
	name := map[int]string{1: "-early", 3: "-late"}[quarter]
	if name == "" {
		return nil
	}
	size, err := diskUse(dir)
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(heap)
	f["disk"+name], f["heap"+name] = max(f["disk"+name], float64(size)), max(f["heap"+name], float64(heap[0].Value.Uint64()))
	return err
}
