package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A scaleGroup is trials that follow one another in one directory, each in a process of its own.
type scaleGroup struct {
	name    string
	engines []string
	trials  []string
}

var both, alone = []string{ours, "Pebble"}, []string{ours}

var scaleGroups = []scaleGroup{
	{"large", both, []string{"load", "recover", "touch", "read"}},
	{"small", both, []string{"load-1m", "recover-1m"}},
	{"queue", both, []string{"queue"}},
	{"first-scan", both, []string{"first-scan"}},
	{"history", alone, []string{"history"}},
	{"subscribers", alone, []string{"subscribers"}},
	{"tables", alone, []string{"create", "follow", "idle"}},
	{"segments", alone, []string{"roll", "segments"}},
	{"import", alone, []string{"import"}},
}

func runScale(dir string) (string, error) {
	var names []string
	for _, g := range scaleGroups {
		names = append(names, g.name)
	}
	measured := samples{}
	for _, g := range scaleGroups {
		for _, engine := range g.engines {
			for i := 0; i < len(g.trials) && chosen(g.name, names) && chosen(engine, both); i++ {
				f, err := spawn("scale/"+engine+"/"+g.trials[i], filepath.Join(dir, "store"))
				if err != nil {
					return "", err
				}
				measured.add(engine+"/", f)
			}
			if err := os.RemoveAll(filepath.Join(dir, "store")); err != nil {
				return "", err
			}
		}
	}
	return scaleTable(measured), nil
}

func scaleTable(measured samples) string {
	size := func(v float64) string { return round3(v/mib) + " MiB" }
	times := func(v float64) string { return round3(v) + "×" }
	count := func(v float64) string { return fmt.Sprintf("%.0f", v) }
	keys := fmt.Sprintf("%gM", float64(*scaleKeys)/1e6)
	lines := [][]string{{"measured", ours, "Pebble"}}
	for _, r := range []struct {
		figure, label string
		format        func(float64) string
	}{
		{"load-memory", "peak anonymous memory, loading " + keys + " random keys", size},
		{"load-written", "bytes written for each byte loaded", round3},
		{"load-rate", "keys loaded", perSecond.format},
		{"recover-cpu", "reopening that table after a kill: CPU", seconds.format},
		{"recover-1m-cpu", "the same with 1M keys", seconds.format},
		{"recover-memory", "reopening that table after a kill: memory", size},
		{"recover-1m-memory", "the same with 1M keys", size},
		{"touch", "written by opening it, 9,000 puts and closing", size},
		{"large-get", "random gets in it", perSecond.format},
		{"large-scan", "a scan of it", perSecond.format},
		{"queue-early", "a queue's job (put, scan for the first key, delete) after 10,000", seconds.format},
		{"queue-late", "the same after 1M", seconds.format},
		{"first-scan", "CPU of the first short scan after 200,000 writes", seconds.format},
		{"history", "allocated for the first record of `History`, of 1M versions", size},
		{"subscribers", "allocated for a 100 KB put, with 10,000 subscribers on other prefixes", size},
		{"create", "CPU of creating 5,000 tables, against 1,000", times},
		{"follow", "CPU of opening 5,000 tables read-only, against 1,000", times},
		{"idle", "most descriptors, with 5,000 tables of which one is used", count},
		{"segments-mappings", "mappings of the process, reading 65,500 segments", count},
		{"segments-descriptors", "its descriptors, with `OpenFiles` of 256", count},
		{"import-cpu", "CPU of importing 3M rows, against 300,000", times},
		{"import-memory", "its memory, likewise", times},
	} {
		line := []string{r.label, "–", "–"}
		for i, engine := range both {
			if v := measured.median(engine + "/" + r.figure); v > 0 {
				line[i+1] = r.format(v)
			}
		}
		if line[1] != "–" {
			lines = append(lines, line)
		}
	}
	return markdown(lines)
}

func runScaleTrial(name, dir string) (figures, error) {
	engineName, trial, _ := strings.Cut(name, "/")
	open := func(synced bool) (engine, error) {
		return engines[slices.Index(engineNames(), engineName)].open(dir, synced)
	}
	switch trial {
	case "load":
		return loadUnclosed(open, *scaleKeys)
	case "load-1m":
		_, err := loadUnclosed(open, tableKeys)
		return nil, err
	case "recover", "recover-1m":
		return recoverAfterKill(open, trial)
	case "touch":
		return touch(open)
	case "read":
		return readLarge(open, dir)
	case "queue":
		return withEngine(open, false, queue)
	case "first-scan":
		return withEngine(open, true, firstScan)
	}
	if run := storeTrials[trial]; run != nil {
		return run(dir)
	}
	return nil, fmt.Errorf("there is no trial %s", name)
}

type opener func(synced bool) (engine, error)

func withEngine(open opener, synced bool, run func(engine) (figures, error)) (figures, error) {
	e, err := open(synced)
	if err != nil {
		return nil, err
	}
	f, err := run(e)
	return f, errors.Join(err, e.Close())
}

// loadKeys makes each batch's keys as it goes, so that the benchmark's own memory does not count.
func loadKeys(e engine, count int) (err error) {
	pairs := make([]pair, batchSize)
	for i := range pairs {
		pairs[i].value = make([]byte, valueBytes)
	}
	for first := 0; first < count && err == nil; first += batchSize {
		keys := keysFrom(first, batchSize)
		for i := range pairs {
			pairs[i].key = keys.at(i)
			fillValue(pairs[i].value, pairs[i].key, 0)
		}
		err = e.(batcher).Write(pairs)
	}
	return err
}

// loadUnclosed ends as a kill would.
func loadUnclosed(open opener, count int) (figures, error) {
	peak, began := watchPeak(anonymousMemory("self")), time.Now()
	e, err := open(true)
	if err == nil {
		err = loadKeys(e, count)
	}
	return figures{
		"load-rate": float64(count) / time.Since(began).Seconds(), "load-memory": peak(),
		"load-written": bytesWritten() / float64(count*(keyBytes+valueBytes)),
	}, err
}

// recoverAfterKill then stays until the engine has finished the work that the kill cut short.
func recoverAfterKill(open opener, name string) (figures, error) {
	before := cpuTime()
	return withEngine(open, true, func(e engine) (figures, error) {
		err := checkGet(e, newKeys(1, keyBytes).at(0), 0, valueBytes)
		f := figures{name + "-cpu": cpuTime() - before, name + "-memory": anonymousMemory("self")()}
		for written := 0.0; written != bytesWritten(); time.Sleep(time.Second) {
			written = bytesWritten()
		}
		return f, err
	})
}

func touch(open opener) (figures, error) {
	_, err := withEngine(open, false, func(e engine) (_ figures, err error) {
		keys, value := randomKeys(9000, *scaleKeys, keyBytes, 4), make([]byte, valueBytes)
		for i := 0; i < keys.len() && err == nil; i++ {
			err = e.Put(keys.at(i), fillValue(value, keys.at(i), 0))
		}
		return nil, err
	})
	return figures{"touch": bytesWritten()}, err
}

func readLarge(open opener, dir string) (figures, error) {
	if err := warm(dir); err != nil {
		return nil, err
	}
	return withEngine(open, false, func(e engine) (figures, error) {
		scans, err := scanRate(e.(scanner), *scaleKeys)
		gets, getErr := getRate(e, randomKeys(3*tableKeys, *scaleKeys, keyBytes, 1), 1, valueBytes, 3*time.Second)
		return figures{"large-get": gets, "large-scan": scans}, errors.Join(err, getErr)
	})
}

// queue times a thousand jobs, early and late. The jobs in between do not scan, or some engines would take hours.
func queue(e engine) (figures, error) {
	const timed = 1000
	q, f, value, done := e.(queuer), figures{}, make([]byte, valueBytes), 0
	work := func(until int, scans bool) error {
		for ; done < until; done++ {
			key := fmt.Sprintf("job/%012d", done)
			first, err := key, e.Put(key, value)
			if scans && err == nil {
				first, err = q.First()
			}
			if err != nil || first != key {
				return fmt.Errorf("job %s came out as %q: %w", key, first, err)
			}
			if err := q.Delete(key); err != nil {
				return err
			}
		}
		return nil
	}
	for i, jobs := range []int{10_000, 1_000_000} {
		if err := errors.Join(work(jobs-timed, false), work(jobs, true)); err != nil {
			return nil, err
		}
		began := time.Now()
		if err := work(jobs+timed, true); err != nil {
			return nil, err
		}
		f[[]string{"queue-early", "queue-late"}[i]] = time.Since(began).Seconds() / timed
	}
	return f, nil
}

func firstScan(e engine) (figures, error) {
	if err := loadKeys(e, 200_000); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, after unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &before)
	_, scanErr := e.(queuer).First()
	err = errors.Join(err, scanErr, unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &after))
	return figures{"first-scan": float64(after.Nano()-before.Nano()) / 1e9}, err
}
