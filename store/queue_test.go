package store_test

import (
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func firstKey(t require.TestingT, records iter.Seq2[store.Record, error]) string {
	for r, err := range records {
		require.NoError(t, err)
		return r.Key
	}
	return ""
}

// A long scan ends after others have begun on later states. What it has learnt must not be lost for that.
func TestAQueueStaysCheapBesideAnother(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{Mappings: 1})
	for _, queue := range []string{"a", "b"} {
		r.writeEach(50_000, func(b *store.Batch, i int) { b.Delete(fmt.Sprintf("%s/%06d", queue, i)) })
		r.put(queue+"/next", "job")
	}
	r.saveIndex()
	slow, err := r.View(store.Newest())
	require.NoError(t, err)
	defer slow.Close()
	r.put("c", "later")
	require.Equal(t, "a/next", firstKey(t, r.Scan("a/")))
	whole := r.reads(func() { require.Equal(t, "b/next", firstKey(t, slow.Scan("b/"))) })

	r.put("b/025000", "retried")
	require.Less(t, r.reads(func() {
		require.Equal(t, map[string]string{"b/025000": "retried", "b/next": "job"}, valuesOf(t, r.Scan("b/")))
	}), whole/2)
}

func TestAQueuesScanReadsNoneOfTheRunsOfItsOldJobs(t *testing.T) {
	r, job := newRig(t, store.Config{}, store.Options{Mappings: 1}), 0
	work := func(jobs int) {
		r.writeEach(jobs, func(b *store.Batch, _ int) { b.Delete(fmt.Sprintf("job/%06d", job)); job++ })
		r.write(func(b *store.Batch) { b.MoveCursor(fmt.Sprint("worker", job), store.Oldest(), store.AtOffset(1)) })
		require.Empty(t, firstKey(t, r.Scan("")))
	}
	for _, jobs := range []int{9000, 3000, 1000} {
		work(jobs)
		r.saveIndex()
	}
	runs, _ := r.runFiles()
	require.Len(t, runs, 3)
	work(100)
	work(100)
	require.Zero(t, r.reads(func() { require.Empty(t, firstKey(t, r.Scan(""))) }))
}

// Scans jump over the ranges in which others have found only deleted keys, while some of those come back.
func TestScansOfAQueueAgreeWithAMap(t *testing.T) {
	r, rng := newRig(t, store.Config{}, store.Options{}), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	live, next := map[string]bool{}, 1
	name := func(job int) string { return fmt.Sprintf("%s%05d", []string{"\x00", "a/", "b/"}[job%3], job) }
	bound := func() string { return []string{"", "a/", name(rng.IntN(next))}[rng.IntN(3)] }
	for range 300 {
		r.write(func(b *store.Batch) {
			for range 1 + rng.IntN(100) {
				b.Put(name(next), nil)
				live[name(next)], next = true, next+1
			}
			for _, key := range slices.Sorted(maps.Keys(live)) {
				if rng.IntN(10) > 0 {
					b.Delete(key)
					delete(live, key)
				}
			}
			if retried := name(rng.IntN(next)); rng.IntN(3) == 0 {
				b.Put(retried, nil)
				live[retried] = true
			}
		})
		if rng.IntN(20) == 0 {
			r.saveIndex()
		}
		opts := store.ScanOptions{From: bound(), To: bound(), Reverse: rng.IntN(4) == 0, KeysOnly: rng.IntN(2) == 0}
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(live)), func(key string) bool {
			return key < opts.From || opts.To != "" && key >= opts.To
		})
		if opts.Reverse {
			slices.Reverse(want)
		}
		var got []string
		for _, record := range recordsOf(t, r.ScanWith(opts)) {
			got = append(got, record.Key)
		}
		require.True(t, slices.Equal(want, got), "%+v gives %q, want %q", opts, got, want)
	}
}
