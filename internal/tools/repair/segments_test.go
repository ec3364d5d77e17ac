package repair_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

var fixtures = map[string]func(*testing.T) *fixture{"history": history, "compacted": compacted}

// sampled yields about one in step of n cases, or all of them if FOLDLOG_EXHAUSTIVE is set.
func sampled(rng *rand.Rand, n, step int) (cases []int) {
	for i := range n {
		if os.Getenv("FOLDLOG_EXHAUSTIVE") != "" || rng.IntN(step) == 0 {
			cases = append(cases, i)
		}
	}
	return cases
}

func TestAFlippedBitCostsAtMostItsBatch(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for name, fixture := range fixtures {
		t.Run(name, func(t *testing.T) {
			whole := fixture(t)
			for _, log := range whole.logs() {
				for _, b := range whole.batches(log) {
					for _, bit := range sampled(rng, 8*batch.FrameSize, 12) {
						checkFlip(whole.clone(), log, b, bit)
					}
					for _, bit := range sampled(rng, 8*(b.to-b.from-batch.FrameSize), 80) {
						checkFlip(whole.clone(), log, b, 8*batch.FrameSize+bit)
					}
				}
			}
		})
	}
}

func checkFlip(f *fixture, log string, b placed, bit int) {
	defer func() {
		if f.Failed() {
			f.Logf("bit %d of the batch at byte %d of %s", bit, b.from, log)
		}
	}()
	f.flip(log, 8*b.from+bit)
	damaged := f.file(log)[b.from:b.to]
	findings := f.verify().Tables[0].Findings
	require.Len(f, findings, 1)
	require.Equal(f, filepath.Base(log), filepath.Base(findings[0].Path))
	require.EqualValues(f, b.from, findings[0].Byte)

	report := f.repair()
	require.Equal(f, findings, report.Findings)
	if beforeChecksum := batch.FrameSize - 4; bit < 8*beforeChecksum {
		require.Equal(f, repair.Header, findings[0].Kind)
		f.requireAllBut()
		return
	}
	require.LessOrEqual(f, findings[0].Lost.From, b.offsets.From)
	require.GreaterOrEqual(f, findings[0].Lost.To, b.offsets.To)
	f.requireAllBut(b.offsets)
	f.requireAllBut(report.Lost()...)
	require.Equal(f, damaged, f.aside())
}

func TestDamageIsCorruptWithFileAndOffsetUntilRepaired(t *testing.T) {
	whole := history(t)
	logs := whole.logs()
	for _, log := range []string{logs[1], logs[len(logs)-1]} {
		batches := whole.batches(log)
		first, third, end := batches[0], batches[2], batches[len(batches)-1].offsets.To
		for name, c := range map[string]struct {
			damage func(*fixture)
			lost   repair.Range
		}{
			"flipped": {func(f *fixture) { f.flip(log, 8*third.to-20) }, third.offsets},
			"cut":     {func(f *fixture) { f.write(log, f.file(log)[:third.to-1]) }, repair.Range{From: third.offsets.From, To: end}},
			"removed": {func(f *fixture) { f.remove(log) }, repair.Range{From: first.offsets.From, To: end}},
		} {
			t.Run(name+" "+filepath.Base(log), func(t *testing.T) {
				f := whole.clone()
				f.T = t
				c.damage(f)
				before := f.disk.Files()
				_, _, err := f.tryRead(store.Oldest())
				require.ErrorIs(t, err, store.ErrCorrupt)
				require.ErrorContains(t, err, filepath.Base(log)+" is unreadable from offset ")

				opts := f.options()
				opts.DryRun = true
				planned, err := repair.Repair(t.Context(), opts)
				require.NoError(t, err)
				require.Equal(t, []repair.Range{c.lost}, planned.Tables[0].Lost())
				require.Equal(t, before, f.disk.Files())

				require.Equal(t, []repair.Range{c.lost}, f.repair().Lost())
				f.requireAllBut(c.lost)
				f.withTable(nil, func(tb *store.Table) {
					require.Equal(t, f.end, put(t, tb, "k", "new"))
					require.NoError(t, tb.Compact(t.Context()))
				})
			})
		}
	}
}

func TestACutKeepsEveryBatchBeforeIt(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, fixture := range fixtures {
		whole := fixture(t)
		for _, log := range whole.logs() {
			batches := whole.batches(log)
			for _, size := range sampled(rng, len(whole.file(log)), 15) {
				f := whole.clone()
				f.write(log, f.file(log)[:size])
				cut := batches[slices.IndexFunc(batches, func(b placed) bool { return b.to > size })]
				lost := f.repair().Lost()
				f.requireAllBut(repair.Range{From: cut.offsets.From, To: batches[len(batches)-1].offsets.To})
				f.requireAllBut(lost...)
				require.Len(t, f.aside(), size-cut.from)
			}
		}
	}
}

func TestAnOverwrittenStretchCostsOnlyTheBatchesThatItTouches(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, fixture := range fixtures {
		whole := fixture(t)
		for range 300 {
			f := whole.clone()
			log := f.logs()[rng.IntN(len(f.logs()))]
			garbage, from := make([]byte, 1+rng.IntN(300)), rng.IntN(len(f.file(log)))
			for i := range len(garbage) * rng.IntN(2) {
				garbage[i] = byte(rng.Uint32())
			}
			f.overwrite(log, from, garbage)
			data, was := f.file(log), whole.file(log)
			f.requireAllBut(f.repair().Lost()...)
			records, _ := f.read()
			for _, b := range whole.batches(log) {
				if bytes.Equal(data[b.from:b.to], was[b.from:b.to]) {
					require.Contains(t, records, b.offsets.To-1, "%d bytes at %d of %s", len(garbage), from, log)
				}
			}
		}
	}
}

func TestBatchesInsideAValueNeverBecomeRecords(t *testing.T) {
	// The inner batches have just the offsets that the outer one leaves free when it is lost.
	whole := newFixture(t, store.Config{KeepHistory: true, SegmentBytes: 1024}, func(tb *store.Table) {
		put(t, tb, "before", "v")
		var b store.Batch
		b.Put("a", nil)
		b.Put("b", nil)
		b.Put("outer", encoded(t, 2, 3))
		_, err := tb.Write(t.Context(), &b)
		require.NoError(t, err)
		put(t, tb, "after", "v")
		require.NoError(t, engine(tb).Roll())
	})
	log := whole.logs()[0]
	outer := whole.batches(log)[1]
	for _, lostMeta := range []bool{false, true} {
		for from := outer.from; from < outer.to; from++ {
			for _, damage := range []func(*fixture){
				func(f *fixture) { f.overwrite(log, from, bytes.Repeat([]byte{0xee}, min(40, outer.to-from))) },
				func(f *fixture) { f.write(log, f.file(log)[:from]) },
			} {
				f := whole.clone().likeWindows()
				if damage(f); lostMeta {
					f.remove(tableDir + "/" + logmeta.File)
				}
				f.repair()
				records, _ := f.read()
				require.Subset(t, whole.records, records, "damage at byte %d", from)
				require.Equal(t, len(f.aside()) >= outer.to-outer.from, records[4] != "", "damage at byte %d", from)
			}
		}
	}
}

func TestBatchesBetweenTwoDamagedPlacesAreKept(t *testing.T) {
	f := history(t)
	log := f.logs()[0]
	b := f.batches(log)
	f.overwrite(log, b[1].from, make([]byte, 70))
	f.overwrite(log, b[4].from+8, make([]byte, 40))
	require.Equal(t, []repair.Range{b[1].offsets, b[4].offsets}, f.repair().Lost())
	f.requireAllBut(b[1].offsets, b[4].offsets)
}

func TestZerosInABaseOffsetNeverMoveARecordIntoAGap(t *testing.T) {
	whole := newFixture(t, store.Config{SegmentBytes: 1 << 20, FlushRecords: 1000}, func(tb *store.Table) {
		for i := range 900 {
			put(t, tb, cmp.Or(map[int]string{0: "a", 300: "b"}[i], "hot"), "v")
		}
		require.NoError(t, tb.Compact(t.Context()))
	})
	log := whole.logs()[0]
	second := whole.batches(log)[1]
	for reach := range 9 {
		f := whole.clone()
		f.overwrite(log, second.from-20, make([]byte, 20+reach))
		f.requireAllBut(f.repair().Lost()...)
	}
}

func TestBytesAfterAClosedSegmentAreSetAside(t *testing.T) {
	f := history(t)
	log := f.logs()[0]
	f.write(log, append(f.file(log), "stray"...))
	require.False(t, f.repair().ChangesHistory())
	f.requireAllBut()
	require.Equal(t, "stray", string(f.aside()))
}

func TestASegmentFromBeforeACleaningIsCleanedAgain(t *testing.T) {
	f := newFixture(t, store.Config{SegmentBytes: 1024}, func(tb *store.Table) {
		for i := range 6 {
			put(t, tb, fmt.Sprint("k", i%2), fmt.Sprint(i))
		}
	})
	log := f.logs()[0]
	old := f.file(log)
	f.withTable(nil, func(tb *store.Table) { require.NoError(t, tb.Compact(t.Context())) })
	f.write(log, old)
	require.True(t, f.repair().Has(repair.Foreign))
	f.requireAllBut()
	f.withTable(nil, func(tb *store.Table) { require.NoError(t, tb.Compact(t.Context())) })
	f.requireAllBut(repair.Range{To: 4})
}

func TestRepairKeepsWhatRecoveryWouldAndSetsATornTailAside(t *testing.T) {
	f := history(t)
	s, err := f.open(manager.StoreOptions{})
	require.NoError(t, err)
	tb, err := s.Table("t", &store.Config{KeepHistory: true, SegmentBytes: 1024, FlushRecords: 100})
	require.NoError(t, err)
	f.records[put(t, tb, "unsynced", "v")] = "unsynced=v"
	f = f.clone() // The writer dies.
	logs := f.logs()
	active := logs[len(logs)-1]
	f.write(active, append(f.file(active), "torn"...))
	require.True(t, f.verify().Clean())

	for _, log := range []string{logs[0], active} {
		f := f.clone()
		f.flip(log, 8*30)
		f.requireAllBut(f.repair().Lost()...)
		require.Contains(t, string(f.aside()), "torn")
	}
}

func TestPositionsAreGapsOnlyAfterALoss(t *testing.T) {
	whole := history(t)
	_, position, err := whole.tryRead(store.Oldest())
	require.NoError(t, err)
	for bit, want := range map[int]error{8*7 + 1: nil, 8 * 70: store.ErrGap} {
		f := whole.clone()
		f.flip(f.logs()[0], bit)
		f.repair()
		_, _, err = f.tryRead(position)
		require.ErrorIs(t, err, want)
	}
}
