package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/foldlog/foldlog/store"
)

// storeTrials are those of the scale suite that only foldlog has the calls for.
var storeTrials = map[string]func(dir string) (figures, error){
	"history":     func(dir string) (figures, error) { return withStore(dir, store.Options{}, firstOfHistory) },
	"subscribers": func(dir string) (figures, error) { return withStore(dir, store.Options{}, idleSubscribers) },
	"create": func(dir string) (figures, error) {
		return growth("create", dir, store.Options{CheckInterval: time.Hour})
	},
	"follow": func(dir string) (figures, error) { return growth("follow", dir, store.Options{ReadOnly: true}) },
	"idle": func(dir string) (figures, error) {
		return withStore(filepath.Join(dir, "5000"), store.Options{CheckInterval: time.Second}, useOneTable)
	},
	"roll": func(dir string) (figures, error) { return withStore(dir, store.Options{}, writeSegments) },
	"segments": func(dir string) (figures, error) {
		return withStore(dir, store.Options{OpenFiles: fewFiles}, readSegments)
	},
	"import": importRows,
}

func withStore(dir string, opts store.Options, run func(*store.Store) (figures, error)) (figures, error) {
	db, err := store.Open(dir, &opts)
	if err != nil {
		return nil, err
	}
	f, err := run(db)
	return f, errors.Join(err, db.Close())
}

func firstOfHistory(db *store.Store) (figures, error) {
	table, err := db.Table("t", &store.Config{KeepHistory: true})
	var b store.Batch
	for range batchSize {
		b.Put("key", []byte("value"))
	}
	for i := 0; i < tableKeys/batchSize && err == nil; i++ {
		_, err = table.Write(context.Background(), &b)
	}
	if err != nil {
		return nil, err
	}
	time.Sleep(time.Second) // What the background allocates would count too.
	before := allocated()
	for r, err := range table.History("key", 0) {
		if err == nil && r.Offset != 0 {
			err = fmt.Errorf("the first record is at offset %d", r.Offset)
		}
		return figures{"history": allocated() - before}, err
	}
	return nil, errors.New("the key has no history")
}

// idleSubscribers waits until each has been told of the put's offset, so that their progress events count.
func idleSubscribers(db *store.Store) (figures, error) {
	const count = 10_000
	table, err := db.Table("t", nil)
	if err != nil {
		return nil, err
	}
	caughtUp, progressed := make(chan error, count), make(chan struct{}, count)
	for i := range count {
		go func() {
			for event, err := range table.Subscribe(context.Background(), fmt.Sprint("other/", i, "/"), store.Newest()) {
				if event.Kind == store.KindProgress {
					progressed <- struct{}{}
				} else if !errors.Is(err, store.ErrClosed) {
					caughtUp <- err
				}
			}
		}()
	}
	for range count {
		if err := <-caughtUp; err != nil {
			return nil, err
		}
	}
	time.Sleep(100 * time.Millisecond)
	value, before := make([]byte, 100_000), allocated()
	if _, err := table.Put(context.Background(), "key", value); err != nil {
		return nil, err
	}
	for range count {
		<-progressed
	}
	time.Sleep(100 * time.Millisecond)
	return figures{"subscribers": allocated() - before}, nil
}

// growth compares opening, or creating, every table of two stores.
func growth(name, dir string, opts store.Options) (figures, error) {
	var cpu []float64
	for _, count := range []int{1000, 5000} {
		before := cpuTime()
		_, err := withStore(filepath.Join(dir, strconv.Itoa(count)), opts, func(db *store.Store) (_ figures, err error) {
			for i := 0; i < count && err == nil; i++ {
				_, err = db.Table(fmt.Sprint("t", i), nil)
			}
			cpu = append(cpu, cpuTime()-before)
			return nil, err
		})
		if err != nil {
			return nil, err
		}
	}
	return figures{name: cpu[1] / cpu[0]}, nil
}

func useOneTable(db *store.Store) (figures, error) {
	table, err := db.Table("t0", nil)
	peak := watchPeak(descriptors)
	for began := time.Now(); time.Since(began) < 10*time.Second && err == nil; time.Sleep(10 * time.Millisecond) {
		_, err = table.Put(context.Background(), "key", nil)
	}
	return figures{"idle": peak()}, err
}

// Each roll writes its table's whole list of segments, so they are spread over tables.
const segmentTables, segmentsEach = 131, 500

func writeSegments(db *store.Store) (figures, error) {
	const segmentBytes = 1024
	keys := newKeys(segmentsEach, keyBytes)
	_, err := spread(segmentTables, segmentTables, time.Hour, func() func(int) error {
		return func(n int) error {
			table, err := db.Table(fmt.Sprint("t", n), &store.Config{KeepHistory: true, SegmentBytes: segmentBytes})
			for i := 0; i < keys.len() && err == nil; i++ {
				_, err = table.Put(context.Background(), keys.at(i), fillValue(make([]byte, segmentBytes/2), keys.at(i), 0))
			}
			return err
		}
	})
	return nil, err
}

func readSegments(db *store.Store) (figures, error) {
	peak, segments := watchPeak(descriptors), 0
	for n := range segmentTables {
		table, err := db.Table(fmt.Sprint("t", n), nil)
		if err == nil {
			_, err = scanRate(&foldlogEngine{table: table}, segmentsEach)
		}
		if err != nil {
			return nil, err
		}
		segments += table.Stats().Segments
	}
	maps, err := os.ReadFile("/proc/self/maps")
	if segments != segmentTables*segmentsEach {
		err = fmt.Errorf("the store has %d segments", segments)
	}
	return figures{"segments-mappings": float64(bytes.Count(maps, []byte("\n"))), "segments-descriptors": peak()}, err
}

func importRows(dir string) (figures, error) {
	command := filepath.Join(dir, "foldlog")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", command, "./cmd/foldlog").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, out)
	}
	var cpu, memory []float64
	for _, rows := range []int{300_000, 3_000_000} {
		name := filepath.Join(dir, strconv.Itoa(rows))
		csv, keys := []byte("id,count,note\n"), newKeys(rows, keyBytes)
		for i := range rows {
			csv = fmt.Appendf(csv, "%s,%d,%s\n", keys.at(i), i, strings.Repeat(keys.at(i), 4))
		}
		if err := os.WriteFile(name+".csv", csv, 0o666); err != nil {
			return nil, err
		}
		cmd := exec.Command(command, "--dir", name, "import", "rows", name+".csv", "--key", "id")
		cmd.Stderr = os.Stderr
		if err := cmd.Start(); err != nil {
			return nil, err
		}
		peak := watchPeak(anonymousMemory(strconv.Itoa(cmd.Process.Pid)))
		if err := cmd.Wait(); err != nil {
			return nil, err
		}
		cpu, memory = append(cpu, (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()), append(memory, peak())
	}
	return figures{"import-cpu": cpu[1] / cpu[0], "import-memory": memory[1] / memory[0]}, nil
}
