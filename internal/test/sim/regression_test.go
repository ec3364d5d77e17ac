package sim

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// onFile makes a step that changes a file behind the store's back.
func onFile(t *testing.T, name string, offset int64, data []byte) step {
	return func(r *run) error {
		overwrite(t, r.disk, name, offset, data)
		return nil
	}
}

func TestNestedDirectoriesLastWhereverAnEarlierAttemptDied(t *testing.T) {
	const dir = "/a/b/c"
	for finished, fatal := false, 1; !finished; fatal++ {
		disk, calls := simfs.New(1), 0
		first := disk.Start()
		first.Intercept(func(simfs.Op) simfs.Fault {
			if calls++; calls == fatal {
				return simfs.Die
			}
			return simfs.Proceed
		})
		finished = vfs.MakeDir(first, dir) == nil
		require.NoError(t, vfs.MakeDir(disk.Start(), dir))
		_, err := disk.SyncedOnly(1).Start().Stat(dir)
		require.NoError(t, err, "death at call %d", fatal)
	}
}

func TestBadIndexIsMendedBesideReaders(t *testing.T) {
	index := strings.TrimSuffix(firstSegment, ".log") + ".index"
	for _, windows := range []bool{false, true} {
		got := mustSimulate(t, plan{
			windows: windows, hazards: hazards{peekOdds: 1},
			setup:  append(filled(keepsHistory), onFile(t, index, 0, []byte("garbage!")), closeStore),
			script: []step{on(one, readFrom(2)), on(one, tidy)},
		})
		_, mending, _ := strings.Cut(strings.Join(got.trace, "\n"), "tidy")
		assert.Contains(t, mending, "00.index")
	}
}

func readFrom(offset int64) tableStep {
	return func(r *run, table *store.Table, _ *tableModel) error {
		for _, err := range table.Subscribe(r.ctx, "", store.AtOffset(offset)) {
			return err
		}
		return nil
	}
}

func TestCleaningOnWindowsWaitsForAViewOfTheOnceActiveSegment(t *testing.T) {
	disk := simfs.New(1)
	disk.ActLikeWindows()
	b := openBench(t, disk, &small)
	b.put("k", "old")
	view, err := b.table.View(store.Newest())
	require.NoError(t, err)
	b.put("k", "new")
	require.NoError(t, b.table.Compact(t.Context()))
	require.NoError(t, view.Close())
}

func TestFurtherDiskGetsItsReserveBackOnOpening(t *testing.T) {
	mustSimulate(t, plan{
		extraDirs: []string{"/disk2"},
		setup:     append([]step{create("two", small)}, filled(small)...),
		script:    []step{onFile(t, "/disk2/foldlog.reserve", 0, nil), killProcess, fillDisk(0), on(one, trimAll)},
	})
}

func TestCompactRemovesErasedValuesBelowTheLogStartAfterReopening(t *testing.T) {
	setup := append([]step{create(one, keepsHistory)}, onOne(put("c", 50), remove("c", true), put("d", 50), trimBefore(2))...)
	mustSimulate(t, plan{setup: setup, script: []step{closeStore, on(one, compact)}})
}

func TestTornTailWithAnErasedValueGoesWhereverCompactWasInterrupted(t *testing.T) {
	torn := []byte("garbage " + valueMark(one, "c") + "1>")
	p := plan{
		setup:  []step{create(one, keepsHistory), on(one, put("c", 0)), onFile(t, firstSegment, 200, torn), killProcess, on(one, remove("c", true))},
		script: onOne(compact, compact),
	}
	failInTurn(t, p, simfs.Die)
}

func TestUnsyncedCutOfZerosIsSyncedByTheNextProcess(t *testing.T) {
	b := openBench(t, simfs.New(1), &store.Config{SegmentBytes: 64 << 10})
	b.put("k", strings.Repeat("v", 17<<10))
	b.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			return simfs.Die
		}
		return simfs.Proceed
	})
	require.Error(t, b.store.Close())
	require.Greater(t, len(b.disk.SyncedOnly(1).Files()[firstSegment]), len(b.disk.Files()[firstSegment]))

	require.NoError(t, engine(openBench(t, b.disk, nil).table).Roll())
	assert.Equal(t, []string{"k"}, openBench(t, b.disk.SyncedOnly(1), nil).keys())
}

func TestSegmentFilledWithZerosOpensOnWindows(t *testing.T) {
	const segmentBytes = 40 << 10
	disk := simfs.New(1)
	disk.ActLikeWindows()
	openBench(t, disk, &store.Config{SegmentBytes: segmentBytes}).put("k", strings.Repeat("v", 22<<10))
	require.Len(t, disk.Files()[firstSegment], segmentBytes)
	assert.Equal(t, []string{"k"}, openBench(t, disk.Clone(1), nil).keys())
}

func TestTrimThatFollowersCannotLearnOfIsNotAcknowledged(t *testing.T) {
	setup := append(filled(small), readAsFollower)
	failInTurn(t, plan{setup: setup, script: []step{on(one, trimBefore(2)), readAsFollower}}, simfs.Fail)
}

func TestErasureIsSyncedWhateverTheFlushSettings(t *testing.T) {
	b := openBench(t, simfs.New(1), &store.Config{FlushInterval: time.Hour, SegmentBytes: 1 << 10})
	b.put("k", "secret")
	require.NoError(t, b.table.Sync())
	var batch store.Batch
	batch.Erase("k")
	_, err := b.table.Write(t.Context(), &batch)
	require.NoError(t, err)
	b.put("unsynced", "v")
	assert.Empty(t, openBench(t, b.disk.SyncedOnly(1), nil).keys())
}

func TestLoadingMirrorDoesNotSkipAValueForAnUnsyncedSuccessor(t *testing.T) {
	b := openBench(t, simfs.New(1), &store.Config{FlushInterval: time.Hour, SegmentBytes: 1 << 10})
	for _, key := range []string{"a", "k", "k", "z"} {
		b.put(key, "synced")
	}
	require.NoError(t, b.table.Sync())
	var given []int64
	for ev, err := range b.table.Subscribe(t.Context(), "", store.Current()) {
		require.NoError(t, err)
		if ev.Kind == store.KindPut {
			given = append(given, ev.Offset)
		}
		if ev.Key == "a" {
			b.put("k", "a power cut can take this")
		} else if ev.Key == "z" {
			break
		}
	}
	assert.Equal(t, []int64{0, 2, 3}, given)
}

func TestStalledSubscriberIsNotGivenAValueWhoseErasureIsGone(t *testing.T) {
	for how, supersede := range map[string]func(*bench){
		"expired":     func(b *bench) { b.disk.Clock().Advance(time.Second) },
		"overwritten": func(b *bench) { b.put("k", "new") },
		"trimmed":     func(b *bench) { require.NoError(t, b.table.TrimBefore(t.Context(), 3)) },
	} {
		b := openBench(t, simfs.New(1), &small)
		b.put("first", "v")
		b.put("k", "secret")
		for ev, err := range b.table.Subscribe(t.Context(), "", store.Oldest()) {
			if ev.Key != "first" {
				assert.True(t, errors.Is(err, store.ErrGap) || string(ev.Value) == "new", "%s: %q, %v", how, ev.Value, err)
				break
			}
			var batch store.Batch
			batch.Erase("k")
			_, err = b.table.Write(t.Context(), &batch)
			require.NoError(t, errors.Join(err, b.table.Compact(t.Context())))
			supersede(b)
			require.NoError(t, b.table.Compact(t.Context()))
		}
	}
}
