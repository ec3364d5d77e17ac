package repair_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

const (
	metaFile     = tableDir + "/" + logmeta.File
	pointFile    = tableDir + "/" + logmeta.RecoveryFile
	manifestFile = storeDir + "/" + manifest.File
)

var fileDamages = map[string]func(f *fixture, name string){
	"flipped": func(f *fixture, name string) { f.flip(name, 8*len(f.file(name))-9) },
	"cut":     func(f *fixture, name string) { f.write(name, f.file(name)[:len(f.file(name))/2]) },
	"removed": (*fixture).remove,
}

func (f *fixture) requireSameAnswers() {
	f.requireAllBut()
	want := map[string]string{}
	for offset := range f.end {
		if record, ok := f.records[offset]; ok {
			want[record[:2]] = record[3:]
		}
	}
	f.clone().withTable(nil, func(tb *store.Table) {
		for key, value := range want {
			r, err := tb.Get(key)
			require.NoError(f, err)
			require.Equal(f, value, string(r.Value))
		}
	})
}

func TestDamagedCachesChangeNoAnswerAndAreMadeAgain(t *testing.T) {
	whole := history(t)
	_, position, err := whole.tryRead(store.Oldest())
	require.NoError(t, err)
	runs, locators := whole.files("foldlog.run."), whole.files("foldlog.locator.")
	require.NotEmpty(t, runs)
	require.NotEmpty(t, locators)
	snapshots := append(runs, locators...)
	for _, name := range append(whole.files("index"), snapshots...) {
		for how, damage := range fileDamages {
			if len(whole.file(name)) == 0 {
				continue
			}
			f := whole.clone()
			damage(f, name)
			f.requireSameAnswers()
			if slices.Contains(snapshots, name) && how == "removed" {
				require.True(t, f.verify().Clean(), "a table need not have a key index")
				continue
			}
			report := f.repair()
			require.Len(t, report.Findings, 1, "%s %s", how, name)
			require.Equal(t, repair.Cache, report.Findings[0].Kind)
			f.requireSameAnswers()
			_, _, err = f.tryRead(position)
			require.NoError(t, err)
			if !slices.Contains(snapshots, name) {
				require.Equal(t, whole.file(name), f.file(name))
			}
		}
	}
}

func TestOlderCopiesOfCachesChangeNoAnswer(t *testing.T) {
	f := newFixture(t, store.Config{SegmentBytes: 1024, IndexInterval: 100, TombstoneRetention: time.Millisecond}, func(tb *store.Table) {
		for i := range 40 {
			put(t, tb, fmt.Sprint("k", i%9), fmt.Sprint(i))
		}
		require.NoError(t, engine(tb).SaveIndex())
	})
	old := f.clone()
	f.withTable(nil, func(tb *store.Table) {
		_, err := tb.Delete(t.Context(), "k3")
		require.NoError(t, err)
		for i := range 3 {
			put(t, tb, "k1", fmt.Sprint("later ", i))
			f.disk.Clock().Advance(time.Hour)
			require.NoError(t, tb.Compact(t.Context()))
		}
	})
	f.records, f.end = f.read()
	for _, name := range f.files("foldlog.keys.") {
		f.remove(name)
	}
	for _, name := range append(old.files("index"), old.files("foldlog.keys.")...) {
		f.write(name, old.file(name))
	}
	for range 2 {
		f.requireSameAnswers()
		f.clone().withTable(nil, func(tb *store.Table) {
			_, err := tb.Get("k3")
			require.ErrorIs(t, err, store.ErrNotFound)
		})
		require.False(t, f.repair().ChangesHistory())
	}
}

func TestALostRecoveryPointIsWrittenAgain(t *testing.T) {
	f := history(t)
	f.remove(pointFile)
	require.Equal(t, repair.Cache, f.repair().Findings[0].Kind)
	f.requireAllBut()
}

func TestOffsetsAreNotReusedWhenNothingRecordsTheEnd(t *testing.T) {
	f := newFixture(t, store.Config{SegmentBytes: 1024}, func(tb *store.Table) {
		for range 5 {
			put(t, tb, "k", "v")
		}
	})
	log := f.logs()[0]
	third := f.batches(log)[2]
	f.remove(pointFile)
	f.overwrite(log, third.from, []byte("not a batch, and it goes on for longer than one header does, as far as the next"))
	f.write(log, f.file(log)[:third.to+30])
	lost := repair.Range{From: 2, To: repair.Unknown}
	require.Equal(t, []repair.Range{lost}, f.repair().Lost())
	f.requireAllBut(lost)
}

func TestLostMetadataGivesSettingsThatLoseNothing(t *testing.T) {
	for name, fixture := range fixtures {
		whole := fixture(t)
		_, position, err := whole.tryRead(store.Oldest())
		require.NoError(t, err)
		for _, damage := range fileDamages {
			f := whole.clone()
			damage(f, metaFile)
			damaged := f.file(metaFile)
			report := f.repair()
			require.True(t, report.Has(repair.Metadata))
			require.Empty(t, report.Lost())
			require.Equal(t, string(damaged), string(f.aside()))
			f.requireAllBut()
			_, _, err = f.tryRead(position)
			require.ErrorIs(t, err, store.ErrGap)
			f.withTable(nil, func(tb *store.Table) {
				require.Equal(t, store.Config{KeepHistory: true}, tb.Config())
				v, err := tb.View(store.AtOffset(20))
				if name == "compacted" {
					require.ErrorIs(t, err, store.ErrGap)
				} else {
					require.NoError(t, errors.Join(err, v.Close()))
				}
			})
		}
	}
}

func TestAnOldCopyOfTheMetadataLosesNoRecord(t *testing.T) {
	f := history(t)
	old := f.file(metaFile)
	f.withTable(nil, func(tb *store.Table) {
		for range 30 {
			put(t, tb, "k", "v")
		}
	})
	f.records, f.end = f.read()
	f.write(metaFile, old)
	for _, losePoint := range []bool{false, true} {
		f := f.clone()
		if losePoint {
			f.remove(pointFile)
		}
		require.True(t, f.repair().Has(repair.Metadata))
		f.requireAllBut()
	}
}

func TestMetadataLostInMidCleaningKeepsTheState(t *testing.T) {
	f := newFixture(t, store.Config{SegmentBytes: 1024}, func(tb *store.Table) {
		for i := range 50 {
			put(t, tb, fmt.Sprint("k", i%4+i/30*3), fmt.Sprint(i))
		}
	})
	state := func(f *fixture) map[string]string {
		live := map[string]string{}
		f.withTable(nil, func(tb *store.Table) {
			for r, err := range tb.Scan("") {
				require.NoError(t, err)
				live[r.Key] = string(r.Value)
			}
		})
		return live
	}
	want := state(f)
	var crashes []*simfs.Disk
	p := f.disk.Start()
	m, err := manager.Open(storeDir, manager.Options{Env: p.Env(), Manual: true})
	require.NoError(t, err)
	tb, err := m.Table("t", nil)
	require.NoError(t, err)
	p.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() {
			crashes = append(crashes, f.disk.Clone(1))
		}
		return simfs.Proceed
	})
	require.NoError(t, tb.Compact(t.Context()))
	for _, disk := range crashes {
		crashed := f.on(disk).likeWindows()
		require.True(t, crashed.verify().Clean(), "a crash is no damage")
		crashed.remove(metaFile)
		crashed.repair()
		require.Equal(t, want, state(crashed))
	}
}

func TestALostManifestIsMadeOfTheTablesOnEveryDisk(t *testing.T) {
	whole := history(t)
	s, err := whole.open(manager.StoreOptions{ExtraDirs: []string{"/extra"}})
	require.NoError(t, err)
	far, err := s.Table("far", nil)
	require.NoError(t, err)
	put(t, far, "k", "v")
	require.NoError(t, s.Close())

	for _, damage := range fileDamages {
		f := whole.clone()
		damage(f, manifestFile)
		require.Equal(t, repair.Manifest, f.verify().Findings[0].Kind)
		f.repair()
		f.requireAllBut()

		opts := f.options()
		opts.ExtraDirs = []string{"/extra"}
		report, err := repair.Repair(t.Context(), opts)
		require.NoError(t, err)
		require.Len(t, report.Findings, 1)
		require.Equal(t, whole.verify(), f.verify())
	}
}

func TestATableThatAnOldManifestLacksIsListedAgain(t *testing.T) {
	f := history(t)
	require.NoError(t, manifest.Write(f.disk.Start(), storeDir, &manifest.Manifest{}))
	require.False(t, f.verify().Clean())
	f.repair()
	f.requireAllBut()
}

func TestATableWhoseDiskIsMissingIsNotMadeEmpty(t *testing.T) {
	f := history(t)
	require.NoError(t, vfs.RemoveDir(f.disk.Start(), tableDir))
	report, err := repair.Repair(t.Context(), f.options())
	require.NoError(t, err)
	require.ErrorIs(t, report.Tables[0].Err, store.ErrCorrupt)
	require.ErrorContains(t, report.Tables[0].Err, "mount its disk")
	require.Empty(t, f.logs())
}

func TestRepairRefusesWhatIsNotItsToChange(t *testing.T) {
	refused := func(f *fixture, want error) {
		before := f.disk.Files()
		_, err := repair.Repair(t.Context(), f.options())
		require.ErrorIs(t, err, want)
		require.Equal(t, before, f.disk.Files())
	}
	whole := history(t)
	f := whole.clone()
	_, err := f.open(manager.StoreOptions{})
	require.NoError(t, err)
	refused(f, store.ErrLocked)

	for mf, want := range map[*manifest.Manifest]error{{Unfinished: true}: store.ErrCorrupt, {Cluster: "c"}: store.ErrReadOnly} {
		f = whole.clone()
		require.NoError(t, manifest.Write(f.disk.Start(), storeDir, mf))
		refused(f, want)
	}

	f = whole.clone()
	for _, name := range f.files("foldlog.") {
		f.remove(name)
	}
	refused(f, store.ErrReadOnly) // Now it looks like a broker's.
	refused(whole.on(simfs.New(1)), store.ErrNotFound)
}
