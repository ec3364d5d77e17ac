// Command demo shows a table's life: updates with a live subscriber, segments rolling, compaction, and
// reopening. It works in a temporary directory, which it removes.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/foldlog/foldlog/store"
)

const (
	devices      = 500
	rounds       = 40
	segmentBytes = 128 << 10
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "foldlog-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	want, err := writeAndCompact(ctx, out, dir)
	if err != nil {
		return err
	}
	return reopen(out, dir, want)
}

// writeAndCompact returns the state that the table should have.
func writeAndCompact(ctx context.Context, out io.Writer, dir string) (map[string]string, error) {
	db, err := store.Open(dir, nil)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	// The lag holds off the background cleaner, so that the log can be seen growing first.
	table, err := db.EnsureTable("devices", &store.Config{SegmentBytes: segmentBytes, MinCompactionLag: time.Hour})
	if err != nil {
		return nil, err
	}

	fmt.Fprintf(out, "1. Update %d devices %d times each, with a subscriber following (# is a segment)\n", devices, rounds)
	var mirror map[string]string
	var events int
	followed := make(chan error, 1)
	go func() {
		var err error
		mirror, events, err = follow(ctx, table)
		followed <- err
	}()
	want, err := update(ctx, out, table)
	if err != nil {
		return nil, err
	}
	if err := <-followed; err != nil {
		return nil, err
	}
	if !maps.Equal(mirror, want) {
		return nil, errors.New("the subscriber's mirror differs from what was written")
	}
	fmt.Fprintf(out, "   the subscriber saw %d changes, and its mirror of %d devices is exact\n", events, len(mirror))

	fmt.Fprintln(out, "\n2. Compact: keep each key's latest record")
	before := table.Stats()
	if err := table.Configure(store.Config{SegmentBytes: segmentBytes}); err != nil {
		return nil, err
	}
	if err := table.Compact(ctx); err != nil {
		return nil, err
	}
	after := table.Stats()
	show(out, "before", before)
	show(out, "after", after)
	fmt.Fprintf(out, "   freed %d%% of the space\n", 100*(before.Bytes-after.Bytes)/before.Bytes)
	return want, db.Close()
}

// update writes one atomic, synced batch a round, and at last deletes device 0.
func update(ctx context.Context, out io.Writer, table *store.Table) (map[string]string, error) {
	want := make(map[string]string)
	for round := 1; round <= rounds; round++ {
		var batch store.Batch
		for n := range devices {
			key := deviceKey(n)
			want[key] = fmt.Sprintf(`{"reading":%d,"celsius":%d}`, round, 15+(n+round)%10)
			batch.Put(key, []byte(want[key]))
		}
		if _, err := table.Write(ctx, &batch); err != nil {
			return nil, err
		}
		if round%10 == 0 {
			show(out, fmt.Sprint("round ", round), table.Stats())
		}
	}
	delete(want, deviceKey(0))
	_, err := table.Delete(ctx, deviceKey(0))
	return want, err
}

// follow mirrors the table until it has seen the final delete.
func follow(ctx context.Context, table *store.Table) (mirror map[string]string, events int, err error) {
	mirror = make(map[string]string)
	for ev, err := range table.Subscribe(ctx, "device/", store.Oldest()) {
		if err != nil {
			return nil, 0, err
		}
		if ev.Kind == store.KindDelete {
			delete(mirror, ev.Key)
			events++
			break
		}
		if ev.Kind == store.KindPut {
			mirror[ev.Key] = string(ev.Value)
			events++
		}
	}
	return mirror, events, nil
}

func reopen(out io.Writer, dir string, want map[string]string) error {
	fmt.Fprintln(out, "\n3. Close, reopen and check")
	db, err := store.Open(dir, nil)
	if err != nil {
		return err
	}
	defer db.Close()
	table, err := db.Table("devices", nil)
	if err != nil {
		return err
	}
	got := make(map[string]string)
	for r, err := range table.Scan("") {
		if err != nil {
			return err
		}
		got[r.Key] = string(r.Value)
	}
	if !maps.Equal(got, want) {
		return errors.New("the reopened table differs from what was written")
	}
	r, err := table.Get(deviceKey(7))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "   %s = %s, still at offset %d\n", r.Key, r.Value, r.Offset)
	fmt.Fprintf(out, "   all %d devices have their last value, and the deleted one stays deleted\n", len(got))
	return db.Close()
}

func deviceKey(n int) string {
	return fmt.Sprintf("device/%03d", n)
}

func show(out io.Writer, label string, s store.Stats) {
	fmt.Fprintf(out, "   %-9s %4d keys %5d KiB  %s\n", label, s.Keys, s.Bytes>>10, strings.Repeat("#", s.Segments))
}
