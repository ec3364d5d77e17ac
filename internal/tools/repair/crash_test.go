package repair_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

// A wreck is a store with several kinds of damage at once.
type wreck struct {
	*fixture
	lost     []repair.Range
	damaged  [][]byte
	position store.Position
}

func newWreck(t *testing.T, alsoLost ...string) *wreck {
	w := &wreck{fixture: history(t)}
	_, w.position, _ = w.tryRead(store.Oldest())
	logs := w.logs()
	for _, log := range []string{logs[0], logs[len(logs)-1]} {
		batches := w.batches(log)
		b := batches[len(batches)-1]
		w.flip(log, 8*b.to-20)
		w.lost, w.damaged = append(w.lost, b.offsets), append(w.damaged, w.file(log)[b.from:b.to])
	}
	for _, name := range alsoLost {
		w.remove(name)
	}
	return w
}

// requireRepairable checks a disk on which a repair stopped.
func (w *wreck) requireRepairable(disk *simfs.Disk) {
	f := w.on(disk)
	if _, _, err := f.tryRead(store.Oldest()); err == nil {
		f.requireAllBut(w.lost...)
	} else {
		require.ErrorIs(f, err, store.ErrCorrupt)
	}
	f.repair()
	f.requireAllBut(w.lost...)
	for _, bytes := range w.damaged {
		require.Contains(f, string(f.aside()), string(bytes))
	}
	_, _, err := f.tryRead(w.position)
	require.ErrorIs(f, err, store.ErrGap)
}

func eachWreck(t *testing.T, test func(*wreck)) {
	for _, alsoLost := range [][]string{nil, {metaFile, manifestFile}} {
		t.Run(fmt.Sprintf("%d files lost", len(alsoLost)), func(t *testing.T) {
			w := newWreck(t, alsoLost...)
			if alsoLost != nil {
				w.likeWindows()
			}
			test(w)
		})
	}
}

func TestRepairCanCrashAtEveryFileOperation(t *testing.T) {
	seed := testutil.Seed(t)
	eachWreck(t, func(w *wreck) {
		var crashes []*simfs.Disk
		p := w.disk.Start()
		p.Intercept(func(op simfs.Op) simfs.Fault {
			if seed += 2; op.Kind.Mutates() {
				crashes = append(crashes, w.disk.Clone(seed), w.disk.AfterPowerCut(seed+1))
			}
			return simfs.Proceed
		})
		_, err := repair.Repair(w.Context(), repair.Options{Env: p.Env(), Dir: storeDir})
		require.NoError(w, err)
		w.on(w.disk.SyncedOnly(seed)).requireAllBut(w.lost...)
		for _, disk := range crashes {
			w.requireRepairable(disk)
		}
	})
}

func TestAFailedCallIsNeverTakenForDamage(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	eachWreck(t, func(w *wreck) {
		counted := w.disk.Clone(1).Start()
		_, err := repair.Repair(w.Context(), repair.Options{Env: counted.Env(), Dir: storeDir})
		require.NoError(w, err)
		for _, fault := range []simfs.Fault{simfs.Fail, simfs.FailLate} {
			for _, failing := range sampled(rng, counted.Usage().Calls, 4) {
				disk, calls := w.disk.Clone(uint64(failing)), 0
				p := disk.Start()
				p.Intercept(func(simfs.Op) simfs.Fault {
					if calls++; calls == failing+1 {
						return fault
					}
					return simfs.Proceed
				})
				_, _ = repair.Repair(w.Context(), repair.Options{Env: p.Env(), Dir: storeDir}) // Either outcome must be safe.
				require.Zero(w, p.Usage().OpenFiles+p.Usage().Mappings)
				w.requireRepairable(disk)
			}
		}
	})
}

func TestRepairOnAFullDiskSaysSoAndLosesNothing(t *testing.T) {
	w := newWreck(t)
	var outcomes []bool
	for free := int64(0); free < 16<<10; free += simfs.SectorSize {
		f := w.clone()
		f.disk.LimitFree(free)
		report, err := repair.Repair(t.Context(), f.options())
		require.NoError(t, err)
		if err = report.Tables[0].Err; err != nil {
			require.ErrorIs(t, err, store.ErrNoSpace)
		}
		outcomes = append(outcomes, err == nil)
		f.disk.Unlimit()
		w.requireRepairable(f.disk)
	}
	require.Equal(t, []bool{false, true}, slices.Compact(outcomes))
}
