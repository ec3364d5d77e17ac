package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	tables "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// A scanModel is each key's last value, whether or not that has expired.
type scanModel map[string]store.Record

func (m scanModel) scan(opts store.ScanOptions, now time.Time) (records []store.Record) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		r := m[key]
		if !strings.HasPrefix(key, opts.Prefix) || key < opts.From || opts.To != "" && key >= opts.To || !r.Expires.IsZero() && !r.Expires.After(now) {
			continue
		}
		if opts.KeysOnly {
			r = store.Record{Key: key, Offset: r.Offset}
		}
		records = append(records, r)
	}
	if opts.Reverse {
		slices.Reverse(records)
	}
	return records
}

// edgyKey returns up to so many bytes, from those that bound ranges. A zero byte sorts beside foldlog's own keys.
func edgyKey(rng *rand.Rand, most int) (key string) {
	for range rng.IntN(most + 1) {
		key += []string{"\x00", "a", "g", "\xfe", "\xff"}[rng.IntN(5)]
	}
	return key
}

func (m scanModel) change(r *rig, rng *rand.Rand) {
	var b store.Batch
	changes, deleting := make([]store.Record, 1+rng.IntN(150)), rng.IntN(4)
	for i := range changes {
		c := store.Record{Key: edgyKey(rng, 3) + "a", Time: r.now(), Value: bytes.Repeat([]byte{byte(i)}, rng.IntN(3)*rng.IntN(300))}
		c.Deleted = rng.IntN(4) < deleting
		if rng.IntN(4) == 0 {
			c.Expires = r.now().Add(time.Duration(rng.IntN(5)) * time.Second)
		}
		if rng.IntN(4) == 0 {
			c.Headers = []store.Header{{Key: "h", Value: fmt.Append(nil, i)}}
		}
		b.Add(c)
		changes[i] = c
	}
	last, err := r.Write(background, &b)
	require.NoError(r.t, err)
	for i, c := range changes {
		c.Offset = last - int64(len(changes)-1-i)
		if m[c.Key] = c; c.Deleted {
			delete(m, c.Key)
		}
	}
}

func (m scanModel) check(t *testing.T, rng *rand.Rand, now time.Time, scan func(store.ScanOptions) iter.Seq2[store.Record, error]) {
	for flags := range 8 {
		opts := store.ScanOptions{Reverse: flags&1 != 0, KeysOnly: flags&2 != 0, Borrow: flags&4 != 0}
		if rng.IntN(3) > 0 {
			opts.Prefix, opts.From, opts.To = edgyKey(rng, 1), edgyKey(rng, 2), edgyKey(rng, 2)
		}
		var got []store.Record
		for r, err := range scan(opts) {
			require.NoError(t, err)
			lent := r.Value
			r.Value = bytes.Clone(lent)
			got = append(got, r)
			clear(lent[:cap(lent)]) // What a caller does to a value must reach no other, and no key.
		}
		require.Equal(t, m.scan(opts, now), got, "%#v", opts)
	}
}

func TestScansWithEveryOptionMatchAModel(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, memory := range []int64{0, 4 << 10} {
		for _, codec := range []string{"", "lz4"} {
			r, m := newRig(t, store.Config{SegmentBytes: 128 << 10, Compression: codec}, store.Options{IndexMemory: memory}), scanModel{}
			r.write(func(b *store.Batch) { b.MoveCursor("reader", store.Position{}, store.AtOffset(0)) })
			for range 25 {
				view, err := r.View(store.Newest())
				require.NoError(t, err)
				then, before := r.now(), maps.Clone(m)
				m.change(r, rng)
				r.wait(time.Second)
				m.check(t, rng, r.now(), r.ScanWith)
				[]func(){r.compact, r.expire, r.checkOnce, func() { require.NoError(t, r.engine().Step(tables.JobMerge)) }}[rng.IntN(4)]()
				before.check(t, rng, then, view.ScanWith)
				require.NoError(t, view.Close())
				if rng.IntN(5) == 0 {
					r.reopen()
				}
				m.check(t, rng, r.now(), r.ScanWith)
			}
		}
	}
}

func TestABorrowingSubscriberGetsTheSameEventsAndMayKeepTheirKeys(t *testing.T) {
	for _, codec := range []string{"", "zstd"} {
		r, rng := newRig(t, store.Config{Compression: codec}, store.Options{}), rand.New(rand.NewPCG(testutil.Seed(t), 0))
		for range 5 {
			scanModel{}.change(r, rng)
		}
		r.write(func(b *store.Batch) { b.Erase("erased") })
		state := r.state()
		var got []store.Event
		for e, err := range r.SubscribeWith(background, store.SubscribeOptions{Borrow: true}) {
			require.NoError(t, err)
			lent := e.Value
			e.Value = bytes.Clone(lent)
			clear(lent[:cap(lent)])
			if got = append(got, e); e.Kind == store.KindCaughtUp {
				break
			}
		}
		want, err := untilCaughtUp(r.Table, "", store.Oldest())
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.True(t, got[len(got)-2].Erased && !got[len(got)-1].Erased)
		require.Equal(t, state, r.state())
	}
}

func TestAppendValueAllocatesNothing(t *testing.T) {
	for _, codec := range []string{"", "zstd"} {
		_, table, _ := onRealDisk(t, &store.Config{Compression: codec}, nil)
		long := strings.Repeat("k", 200)
		var b store.Batch
		b.Put(long, []byte("value"))
		b.Add(store.Record{Key: "lease", Value: []byte("value"), Expires: time.Now().Add(time.Hour)})
		_, err := table.Write(background, &b)
		require.NoError(t, err)
		if runtime.GOOS == "windows" { // It maps only closed segments.
			require.NoError(t, (*tables.Table)(table).Roll())
		}
		for range 2 {
			view, err := table.View(store.Newest())
			require.NoError(t, err)
			for _, key := range []string{long, "lease"} {
				buf := make([]byte, 0, 16)
				require.Zero(t, testing.AllocsPerRun(100, func() {
					buf, _ = table.AppendValue(buf[:0], key)
					buf, _ = view.AppendValue(buf, key)
				}))
				require.Equal(t, "valuevalue", string(buf))
			}
			kept, err := table.AppendValue([]byte("kept"), "missing")
			require.ErrorIs(t, err, store.ErrNotFound)
			require.Equal(t, "kept", string(kept))
			require.NoError(t, errors.Join(view.Close(), table.Compact(background), (*tables.Table)(table).SaveIndex()))
		}
	}
}

func TestHistoryBeforeIsHistoryBackwards(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{IndexMemory: 2 << 10})
	for i := range 300 {
		r.put(fmt.Sprint(i%2), fmt.Sprint(i))
		if i == 50 {
			r.write(func(b *store.Batch) { b.Erase("1") })
		}
		r.checkOnce()
	}
	require.NoError(t, r.TrimBefore(background, 9))
	for _, key := range []string{"0", "1", "none"} {
		for _, before := range []int64{math.MinInt64, store.Absent, 0, 10, 11, 51, 52, 200, 301, math.MaxInt64} {
			var want []store.Record
			for _, record := range slices.Backward(recordsOf(t, r.History(key, 0))) {
				if record.Offset < before {
					want = append(want, record)
				}
			}
			require.Equal(t, want, recordsOf(t, r.HistoryBefore(key, before)), "%s before %d", key, before)
		}
	}
}
