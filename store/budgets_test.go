package store_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// An owner is the only writer of the keys under a prefix, so it knows what each read of them must give.
type owner struct {
	rng    *rand.Rand
	prefix string
	values map[string]string
}

func (o *owner) anyKey() string {
	n := o.rng.IntN(400)
	return fmt.Sprintf("%s%03d%s", o.prefix, n, strings.Repeat("x", n/398*3000))
}

// write mostly deletes stretches of keys and puts single ones, so that scans leave vacancies and puts cut them.
func (o *owner) write(table *store.Table, step int) error {
	var b store.Batch
	if o.rng.IntN(4) == 0 {
		first := o.rng.IntN(400)
		for n := first; n < first+150; n++ {
			key := fmt.Sprintf("%s%03d", o.prefix, n)
			b.Delete(key)
			delete(o.values, key)
		}
	}
	for range 1 + o.rng.IntN(4) {
		key := o.anyKey()
		if o.rng.IntN(8) == 0 {
			b.Erase(key)
		}
		o.values[key] = fmt.Sprint(step)
		b.Put(key, []byte(o.values[key]))
	}
	_, err := table.Write(background, &b)
	return err
}

func (o *owner) check(table *store.Table) error {
	reverse, got := o.rng.IntN(2) == 0, map[string]string{}
	for r, err := range table.ScanWith(store.ScanOptions{Prefix: o.prefix, Reverse: reverse}) {
		if err != nil {
			return err
		}
		got[r.Key] = string(r.Value)
	}
	if !maps.Equal(got, o.values) {
		return fmt.Errorf("a scan gives %.8q, want %.8q", got, o.values)
	}
	for _, key := range append(slices.Sorted(maps.Keys(got))[:min(len(got), 3)], o.anyKey()) {
		r, err := table.Get(key)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		var last store.Record
		for last, err = range table.History(key, 0) {
			if err != nil {
				return err
			}
		}
		if want := o.values[key]; string(r.Value) != want || string(last.Value) != want {
			return fmt.Errorf("%.8q has %q, and its history ends with %q; want %q", key, r.Value, last.Value, want)
		}
	}
	return nil
}

// rot alters a byte of one of the key index's files, unless that has gone. It spares their two ends, which the
// writer of a file reads back at once.
func rot(rng *rand.Rand, dir string) error {
	const head, tail = 512, 128
	names, err := filepath.Glob(filepath.Join(dir, "*", "foldlog.[rl][uo][nc]*")) // These are runs and locators.
	if len(names) == 0 {
		return err
	}
	f, err := os.OpenFile(names[rng.IntN(len(names))], os.O_WRONLY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil && info.Size() > head+tail {
		_, err = f.WriteAt([]byte{byte(rng.Uint32())}, head+rng.Int64N(info.Size()-head-tail))
	}
	return err
}

func TestTinyBudgetsChangeNoAnswerBesideCleaningRotAndAFollower(t *testing.T) {
	const owners, steps = 4, 100
	seed := testutil.Seed(t)
	opts := store.Options{IndexMemory: 48 << 10, OpenFiles: 6, Mappings: 5, CheckInterval: 10 * time.Millisecond}
	cfg := store.Config{
		SegmentBytes: 16 << 10, FlushInterval: time.Second, MinDirtyRatio: 0.1, MaxCompactionLag: time.Second, TombstoneRetention: time.Millisecond,
	}
	db, _, dir := onRealDisk(t, &cfg, &opts)
	follower, err := store.Open(dir, &store.Options{ReadOnly: true, IndexMemory: 8 << 10, OpenFiles: 6, Mappings: 12})
	require.NoError(t, err)
	defer follower.Close()

	var running sync.WaitGroup
	var keys [2]atomic.Int64
	var followed atomic.Int64
	for i := range owners {
		table, err := db.Table(fmt.Sprint("t", i%2), &cfg)
		require.NoError(t, err)
		copied, err := follower.Table(fmt.Sprint("t", i%2), nil)
		require.NoError(t, err)
		o := &owner{rand.New(rand.NewPCG(seed, uint64(i))), fmt.Sprint(i, "/"), map[string]string{}}
		running.Go(func() {
			for step := 1; step <= steps && !t.Failed(); step++ {
				assert.NoError(t, errors.Join(o.write(table, step), o.check(table)))
				switch o.rng.IntN(30) {
				case 0:
					assert.NoError(t, table.Compact(background))
				case 9, 10:
					assert.NoError(t, rot(o.rng, dir))
				case 1, 2, 3:
					assert.GreaterOrEqual(t, table.Stats().Keys, int64(len(o.values)))
				case 4, 5, 6, 7, 8:
					// Beyond its budgets, a follower may lose a file that the writer removes.
					if err := o.check(copied); !errors.Is(err, vfs.ErrGone) {
						assert.NoError(t, err, "in the follower")
						followed.Add(1)
					}
				}
			}
			keys[i%2].Add(int64(len(o.values)))
		})
	}
	running.Wait()
	require.Positive(t, followed.Load())
	for i := range keys {
		table, err := db.Table(fmt.Sprint("t", i), nil)
		require.NoError(t, err)
		require.Equal(t, keys[i].Load(), table.Stats().Keys)
	}
}

func TestScansSkipOnlyKeysThatAreStillDeleted(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{IndexMemory: 200 << 10})
	o := &owner{rand.New(rand.NewPCG(testutil.Seed(t), 0)), "q/", map[string]string{}}
	var view *store.View
	var viewed map[string]string
	for step := 1; step <= 400; step++ {
		require.NoError(t, o.write(r.Table, step))
		switch n := o.rng.IntN(20); {
		case n == 0:
			r.saveIndex()
		case n < 3 && view == nil:
			var err error
			view, err = r.View(store.Newest())
			require.NoError(t, err)
			viewed = maps.Clone(o.values)
		case n < 6 && view != nil:
			require.Equal(t, viewed, valuesOf(t, view.Scan("")))
			require.NoError(t, view.Close())
			view = nil
		case n < 15:
			require.NoError(t, o.check(r.Table))
		}
	}
}
