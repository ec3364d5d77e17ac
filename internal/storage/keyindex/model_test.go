package keyindex

import (
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const dir = "/log"

// A fact is what the model knows of a version.
type fact struct {
	offset int64
	kind   Kind
}

type change struct {
	key  string
	kind Kind
}

// A rig is a log, its index, and a plain map of all that was written.
type rig struct {
	tb    testing.TB
	env   vfs.Env
	log   *partition.Log
	ix    *Index
	model map[string][]fact

	recountUpTo int64
}

func newRig(tb testing.TB) *rig {
	r := &rig{tb: tb, env: simfs.New(1).Start().Env(), ix: new(Index).Freeze(0, 0), model: map[string][]fact{}}
	require.NoError(tb, vfs.MakeDir(r.env.FS, dir))
	require.NoError(tb, partition.Create(r.env, dir, logmeta.New(r.env, settings.Settings{})))
	var err error
	r.log, err = partition.Open(dir, partition.Options{Env: r.env, Logger: hclog.NewNullLogger()})
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, r.log.Close()) })
	return r
}

func (r *rig) extent() partition.Extent {
	log, err := r.log.Pin()
	require.NoError(r.tb, err)
	r.tb.Cleanup(log.Release)
	return log
}

func (r *rig) write(changes ...change) {
	var out batch.Builder
	out.Reset(0, batch.None)
	first := r.log.End()
	for i, c := range changes {
		record := batch.Record{Offset: int64(i), Time: r.env.Clock.Now().UnixMilli(), Key: []byte(c.key)}
		switch c.kind {
		case Value:
			record.Value = []byte{}
		case Expiring:
			record.Value, record.Headers = []byte{}, batch.Headers(nil).WithDeadline(int64(i%7+1))
		case Erasure:
			record.Headers = batch.EraseHeaders
		}
		out.Add(&record)
		r.model[c.key] = append(r.model[c.key], fact{first + int64(i), c.kind})
	}
	b, err := out.Finish()
	require.NoError(r.tb, err)
	_, err = r.log.Append([]partition.Entry{{Batch: b}})
	require.NoError(r.tb, err)
	require.NoError(r.tb, r.extent().EachBatch(first, func(reader *partition.Reader) bool {
		r.ix.Active().Add(reader, nil)
		return true
	}))
}

func (r *rig) output() Output {
	return Output{Env: r.env, Dir: dir, ID: r.env.NewID(), RecountUpTo: r.recountUpTo}
}

func (r *rig) freeze() { r.ix = r.ix.Freeze(r.log.End(), 0) }

// save makes runs of all memtables, and returns the last.
func (r *rig) save() (run *Run) {
	for r.freeze(); len(r.ix.Memtables) > 1; {
		var err error
		run, err = r.ix.WriteRun(context.Background(), r.output(), r.extent().Meta, 0)
		require.NoError(r.tb, err)
		r.ix = r.ix.Extend(r.ix, run)
	}
	return run
}

func (r *rig) merge(from, to int) *Run {
	inputs := r.ix.Runs[from:to]
	run, err := Merge(context.Background(), r.output(), r.extent(), inputs, from == 0)
	require.NoError(r.tb, err)
	r.ix = r.ix.Replace(inputs, run)
	return run
}

// facts returns the model's versions of a key in [from, end).
func (r *rig) facts(key string, from, end int64) []fact {
	return slices.DeleteFunc(slices.Clone(r.model[key]), func(f fact) bool { return f.offset < from || f.offset >= end })
}

func last(facts []fact) fact {
	if len(facts) == 0 {
		return fact{}
	}
	return facts[len(facts)-1]
}

// seen is a version as its reader takes it: the index may list some that a trim has passed.
func seen(v Version, start int64) fact {
	if v.Offset < start {
		return fact{}
	}
	return fact{v.Offset, v.Kind}
}

// checkKey returns an error of the index, and fails the test on a wrong answer.
func (r *rig) checkKey(key string, start, end int64) error {
	facts := r.facts(key, start, end)
	v, err := r.ix.Latest(key, end)
	if err != nil {
		return err
	}
	require.Equal(r.tb, last(facts), seen(v, start), "the latest of %.40q below %d", key, end)

	guess, certainty := r.ix.Guess(key, end)
	matches := slices.ContainsFunc(r.facts(key, start, math.MaxInt64), func(f fact) bool { return f.offset == guess.Offset })
	if certainty == Exact || certainty == IfKeyMatches && matches {
		require.Equal(r.tb, last(facts).offset, seen(guess, start).offset, "the guess for %.40q below %d", key, end)
	}

	erasedAt, err := r.ix.ErasedAt(key, end)
	if err != nil {
		return err
	}
	erasure := last(slices.DeleteFunc(slices.Clone(facts), func(f fact) bool { return f.kind != Erasure }))
	require.True(r.tb, erasure.kind == 0 && erasedAt < start || erasedAt == erasure.offset, "%.40q is erased at %d", key, erasedAt)

	for _, reverse := range []bool{false, true} {
		const room = 700
		page, err := r.ix.Versions(make([]Version, 0, room), key, start, end, reverse)
		if err != nil {
			return err
		}
		same := slices.EqualFunc(page, facts[:min(len(facts), room)], func(v Version, f fact) bool { return seen(v, 0) == f })
		require.True(r.tb, same, "the versions of %.40q below %d, with reverse %t", key, end, reverse)
		slices.Reverse(facts)
	}
	return nil
}

// checkRange is checkKey for an iterator. It takes the model's keys in order.
func (r *rig) checkRange(keys []string, bounds Range, start, end int64) error {
	var got, want []string
	for _, key := range keys {
		if key >= bounds.From && (bounds.To == "" || key < bounds.To) && len(r.facts(key, start, end)) > 0 {
			want = append(want, key)
		}
	}
	if bounds.Reverse {
		slices.Reverse(want)
	}
	it, page := r.ix.Iterate(bounds, end), Page{Named: true}
	for it.Next() {
		page.Reset()
		page.Size = 1 + len(got)%blockEntries
		page.Add(it.Key, it.Version)
		it.TakePlain(&page, start)
		require.LessOrEqual(r.tb, len(page.Entries), page.Size)
		for _, l := range page.Entries {
			key := page.Names[l.Start:l.End]
			if f := seen(l.Version, start); f.kind != 0 && !isDerived(key) {
				got = append(got, string(key))
				if want := last(r.facts(string(key), start, end)); f != want {
					r.tb.Fatalf("%.40q below %d is %v, want %v", key, end, f, want)
				}
			}
		}
	}
	if it.Err() == nil {
		require.True(r.tb, slices.Equal(want, got), "%d keys in %.40v below %d, want %d", len(got), bounds, end, len(want))
	}
	return it.Err()
}

func (r *rig) checkCount(counter *Counter, start, end int64) {
	var want int64
	for key := range r.model {
		if last(r.facts(key, start, end)).kind.HasValue() {
			want++
		}
	}
	got, err := counter.Count(r.ix, start, end)
	require.NoError(r.tb, err)
	require.Equal(r.tb, want, got)
}

func (r *rig) keys() []string { return slices.Sorted(maps.Keys(r.model)) }

// anyKey draws keys that are prefixes of one another, that fill several blocks alone, and one whose versions do.
func anyKey(rng *rand.Rand) string {
	switch n := rng.IntN(100); {
	case n < 30:
		return "hot"
	case n < 40:
		return strings.Repeat("\x00\xff"[n%2:][:1], rng.IntN(20))
	case n < 42:
		return strings.Repeat("long", 400<<rng.IntN(6)) + fmt.Sprint(rng.IntN(3))
	}
	return fmt.Sprint("key/", rng.IntN(1500))
}

func TestASaveLeavesACostlyCountForLaterOnlyWhileTheIndexIsSmall(t *testing.T) {
	r := newRig(t)
	r.recountUpTo = 4500
	counted := func(first int, kind Kind) int64 {
		changes := make([]change, 1000)
		for i := range changes {
			changes[i] = change{fmt.Sprint("key/", first+i), kind}
		}
		r.write(changes...)
		if run := r.save(); run.LiveStart == 0 {
			return run.Live
		}
		return -1
	}
	require.EqualValues(t, 1000, counted(0, Value))
	require.EqualValues(t, 1990, counted(990, Value), "few of its keys are old")
	require.EqualValues(t, -1, counted(500, Tombstone))
	require.EqualValues(t, -1, counted(2000, Value))
	require.EqualValues(t, 2490, counted(0, Value), "the index has outgrown the limit")
	require.EqualValues(t, 1490, counted(0, Tombstone))
	r.checkCount(new(Counter), 0, r.log.End())
}

func TestAnIndexAnswersAsItsModelThroughSavesMergesAndTrims(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	var counter Counter
	r.recountUpTo = rng.Int64N(20_000)
	for range 60 {
		changes := make([]change, 1+rng.IntN(400))
		for i := range changes {
			changes[i] = change{anyKey(rng), []Kind{Value, Value, Value, Tombstone, Erasure, Expiring}[rng.IntN(6)]}
		}
		r.write(changes...)
		start, end := r.extent().Start(), r.log.End()
		switch n, runs := rng.IntN(20), len(r.ix.Runs); {
		case n < 4:
			r.freeze()
		case n < 11:
			require.NoError(t, r.save().Verify())
		case n < 16 && runs > 0:
			from := rng.IntN(runs)
			require.NoError(t, r.merge(from, from+1+rng.IntN(runs-from)).Verify())
		case n == 16:
			start += rng.Int64N(end-start) / 2
			require.NoError(t, r.log.Trim(start))
			r.ix = r.ix.WithoutExpired(start)
		}
		r.checkCount(&counter, start, end)
		keys := r.keys()
		for _, end := range []int64{end, start + rng.Int64N(end-start)} {
			for range 20 {
				require.NoError(t, r.checkKey(anyKey(rng), start, end))
			}
			for _, reverse := range []bool{false, true} {
				require.NoError(t, r.checkRange(keys, Range{Reverse: reverse}, start, end))
				require.NoError(t, r.checkRange(keys, Range{anyKey(rng), anyKey(rng), reverse}, start, end))
			}
		}
	}
}

func TestKeysAreFoundOnBothSidesOfAShardsEdge(t *testing.T) {
	r, key := newRig(t), func(i int) string { return fmt.Sprintf("%07d", i) }
	const keys = shardKeys + 1000
	for parity := range 2 {
		changes := make([]change, keys/2)
		for i := range changes {
			changes[i] = change{key(2*i + parity), Value}
		}
		r.write(changes...)
		r.write(slices.Repeat([]change{{key(shardKeys - 1), Value}, {key(shardKeys), Tombstone}}, 1000)...)
		r.save()
	}
	require.Len(t, r.merge(0, 2).shards, 2)
	var near []string
	for i := shardKeys - 3; i < shardKeys+3; i++ {
		near = append(near, key(i), key(i)+"\x00", key(i)[:6])
	}
	sorted := r.keys()[shardKeys-1000:]
	for _, end := range []int64{r.log.End(), r.log.End() - 999, keys/2 + 1001} {
		for _, k := range near {
			require.NoError(t, r.checkKey(k, 0, end))
			for _, reverse := range []bool{false, true} {
				require.NoError(t, r.checkRange(sorted, Range{k, key(shardKeys + 10), reverse}, 0, end))
				require.NoError(t, r.checkRange(sorted, Range{key(shardKeys - 10), k, reverse}, 0, end))
			}
		}
	}
}

func TestChainTakesOnlyRunsThatContinueOneAnother(t *testing.T) {
	r := newRig(t)
	var runs []*Run
	for range 4 {
		r.write(change{"a", Value}, change{"b", Tombstone})
		runs = append(runs, r.save())
	}
	a, b, c, d := runs[0], runs[1], runs[2], runs[3]
	bc := r.merge(1, 3)
	altered := func(run *Run, edit func(*Header)) *Run {
		twin := &Run{Header: run.Header}
		edit(&twin.Header)
		return twin
	}
	for name, test := range map[string]struct{ found, want []*Run }{
		"in any order":                  {[]*Run{d, b, a, c}, runs},
		"a merge beside its inputs":     {[]*Run{a, b, c, bc, d}, []*Run{a, bc, d}},
		"one is lost":                   {[]*Run{a, c, d}, []*Run{a}},
		"the first is lost":             {[]*Run{b, c, d}, nil},
		"of another reading of the log": {[]*Run{a, altered(b, func(h *Header) { h.FromLink++ }), c}, []*Run{a}},
		"of other files":                {[]*Run{altered(a, func(h *Header) { h.CopyID++ })}, nil},
		"of another history":            {[]*Run{altered(a, func(h *Header) { h.Epoch++ })}, nil},
		"beyond the log":                {[]*Run{a, altered(b, func(h *Header) { h.End = 100 })}, []*Run{a}},
		"after a later swap":            {[]*Run{altered(a, func(h *Header) { h.Generation++ })}, nil},
		"after a later trim":            {[]*Run{altered(a, func(h *Header) { h.Start++ })}, nil},
	} {
		require.True(t, slices.Equal(test.want, Chain(test.found, r.extent())), name)
	}

	require.NoError(t, r.log.Trim(3))
	require.True(t, slices.Equal(runs[1:], Chain(runs, r.extent())), "a trim needs no run below it")
	require.NoError(t, r.log.UpdateMeta(func(m *logmeta.Meta) { m.Cleaning.NoteTombstonesRemoved(6) }))
	require.Len(t, Chain(runs[:3], r.extent()), 2)
	require.Empty(t, Chain(runs[:2], r.extent()), "these have not seen a tombstone that is gone")
}

func TestTiersKeepRunsFewAndRewritesRare(t *testing.T) {
	var runs []*Run
	var written int64
	const saves = 4096
	for range saves {
		runs = append(runs, &Run{Header: Header{Entries: 1}})
		for due := NextMerge(runs, math.MaxInt64, false); len(due) > 0; due = NextMerge(runs, math.MaxInt64, false) {
			written += Entries(due)
			runs = append(runs[:len(runs)-len(due):len(runs)-len(due)], &Run{Header: Header{Entries: Entries(due)}})
		}
		require.LessOrEqual(t, len(runs), 20)
	}
	require.LessOrEqual(t, written, int64(7*saves))
}
