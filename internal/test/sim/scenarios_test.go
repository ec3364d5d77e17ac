package sim

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

const firstSegment = storeDir + "/one-0/00000000000000000000.log"

// A bench is a store with one table, for the tests that need no model.
type bench struct {
	*testing.T
	disk    *simfs.Disk
	process *simfs.Process
	store   *store.Store
	table   *store.Table
}

func openBench(t *testing.T, disk *simfs.Disk, cfg *store.Config) *bench {
	t.Helper()
	b := &bench{T: t, disk: disk, process: disk.Start()}
	var err error
	b.store, err = openOn(b.process.Env(), store.Options{})
	require.NoError(t, err)
	b.table, err = b.store.Table(one, cfg)
	require.NoError(t, err)
	return b
}

func (b *bench) put(key, value string) {
	b.Helper()
	_, err := b.table.Put(b.Context(), key, []byte(value))
	require.NoError(b, err)
}

func (b *bench) keys() (keys []string) {
	b.Helper()
	for rec, err := range b.table.Scan("") {
		require.NoError(b, err)
		keys = append(keys, rec.Key)
	}
	return keys
}

// segmentBytes adds up the files that hold records, under whatever name.
func (b *bench) segmentBytes() (total int) {
	for name, data := range b.disk.Files() {
		if strings.Contains(path.Base(name), ".log") {
			total += len(data)
		}
	}
	return total
}

// overwrite changes a file from outside the store; nil data cuts it off at the offset.
func overwrite(t *testing.T, disk *simfs.Disk, name string, offset int64, data []byte) {
	t.Helper()
	f, err := disk.Start().Edit(name)
	require.NoError(t, err)
	if data == nil {
		err = f.Truncate(offset)
	} else {
		_, err = f.WriteAt(data, offset)
	}
	require.NoError(t, errors.Join(err, f.Close()))
}

func TestDeletedKeyStaysDeletedWhereverACleaningOfManyRoundsStops(t *testing.T) {
	tombstoneIsGone := func(_ *run, table *store.Table, _ *tableModel) error {
		for rec, err := range table.History("a/1", 0) {
			return errors.Join(err, violation("%s is left", describe(rec)))
		}
		return nil
	}
	got := mustSimulate(t, plan{
		seed: testutil.Seed(t), cleanerMemory: tinyOffsetMap, setup: filled(small, roll),
		script:  []step{on(one, clean), passTime(time.Second), on(one, clean), on(one, tombstoneIsGone)},
		hazards: hazards{forkOdds: 1, everyCrash: true},
	})
	swaps := slices.DeleteFunc(got.trace, func(line string) bool {
		return !strings.Contains(line, "create") || !strings.Contains(line, ".log.")
	})
	require.Greater(t, len(swaps), 3, "the map should be too small for one round")
}

func TestExpiredTombstoneMisleadsNoSnapshotAndNoMirror(t *testing.T) {
	steps := slices.Concat(
		[]step{create(one, small)}, onOne(put("c", 10), follow, follow, follow, snapshot), []step{keepCaches, closeStore},
		onOne(remove("c", false), put("d", 10), compact), []step{passTime(time.Second)},
		onOne(compact, follow, follow, follow), []step{spoilCaches},
	)
	seed := testutil.Seed(t)
	for i := range uint64(30) {
		mustSimulate(t, plan{seed: seed + i, script: steps})
	}
}

func TestAcknowledgedWriteSurvivesTheLossOfAllThatIsUnsynced(t *testing.T) {
	b := openBench(t, simfs.New(1), &small)
	var written []string
	for i := range 20 {
		written = append(written, fmt.Sprintf("key %02d", i))
		b.put(written[i], strings.Repeat("v", 200))
		require.Equal(t, written, openBench(t, b.disk.SyncedOnly(1), nil).keys())
	}
}

func TestBatchCutAtAnyByteLeavesAllItsKeysOrNone(t *testing.T) {
	b := openBench(t, simfs.New(1), &small)
	b.put("0", "earlier")
	var beforeSync *simfs.Disk
	var written simfs.Op
	b.process.Intercept(func(op simfs.Op) simfs.Fault {
		if strings.HasSuffix(op.Path, ".log") && op.Kind == simfs.OpWrite {
			written = op
		} else if op.Kind == simfs.OpSync {
			beforeSync = b.disk.Clone(1)
		}
		return simfs.Proceed
	})
	all := []string{"0", "1", "2", "3", "4", "5"}
	var batch store.Batch
	for _, key := range all[1:] {
		batch.Add(store.Record{Key: key, Headers: []store.Header{{Key: "ends in no zero", Value: []byte("!")}}})
	}
	_, err := b.table.Write(t.Context(), &batch)
	require.NoError(t, err)

	require.Positive(t, written.Length)
	for kept := range written.Length {
		for _, rest := range [][]byte{nil, make([]byte, written.Length-kept)} {
			disk := beforeSync.Clone(1)
			overwrite(t, disk, firstSegment, written.Offset+kept, rest)
			require.Equal(t, all[:1], openBench(t, disk, nil).keys(), "%d bytes kept", kept)
		}
	}
	require.Equal(t, all, openBench(t, beforeSync, nil).keys())
}

func TestFailedSyncIsNeitherAcknowledgedNorSeenAndStopsWritesUntilReopening(t *testing.T) {
	b := openBench(t, simfs.New(1), &small)
	b.put("before", "v")
	b.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind != simfs.OpSync {
			return simfs.Proceed
		}
		b.process.Intercept(nil)
		return simfs.Fail
	})
	_, err := b.table.Put(t.Context(), "in doubt", []byte("v"))
	require.ErrorIs(t, err, store.ErrOutcomeUnknown)

	assert.Equal(t, []string{"before"}, b.keys())
	for ev, err := range b.table.Subscribe(t.Context(), "", store.AtOffset(1)) {
		require.NoError(t, err)
		require.Equal(t, store.KindCaughtUp, ev.Kind)
		break
	}
	_, err = b.table.Put(t.Context(), "refused", []byte("v"))
	require.ErrorIs(t, err, store.ErrReadOnly)
	assert.NotErrorIs(t, err, store.ErrOutcomeUnknown)
	assert.Error(t, b.table.Stats().Err)
	require.NoError(t, b.store.Close())

	// The page cache still has the write, so reopening shows it, and must then make it last.
	b = openBench(t, b.disk, nil)
	assert.Equal(t, b.keys(), openBench(t, b.disk.SyncedOnly(1), nil).keys())
	b.put("resumed", "v")
	assert.Equal(t, []string{"before", "in doubt", "resumed"}, openBench(t, b.disk.SyncedOnly(1), nil).keys())
}

func TestCompactionAndRetentionFinishWhereOpenFilesCannotBeRenamedOrRemoved(t *testing.T) {
	disk := simfs.New(1)
	disk.ActLikeWindows()
	expiring := smallWith(func(c *store.Config) { c.RetentionTime = time.Minute })
	b := openBench(t, disk, &expiring)
	for i := range 40 {
		b.put(fmt.Sprint(i%2), strings.Repeat("v", 200))
	}
	view, err := b.table.View(store.Newest())
	require.NoError(t, err)
	b.put("0", "new")

	require.NoError(t, b.table.Compact(t.Context()))
	assert.EqualValues(t, 2, b.table.Stats().Records)
	old, err := view.Get("0")
	require.NoError(t, err)
	assert.Len(t, old.Value, 200)
	require.NoError(t, errors.Join(view.Close(), engine(b.table).Step(table.JobSweep)))
	assert.EqualValues(t, b.table.Stats().Bytes, b.segmentBytes())

	disk.Clock().Advance(time.Hour)
	require.NoError(t, engine(b.table).Step(table.JobRetain))
	assert.Empty(t, b.keys())
	assert.Zero(t, b.segmentBytes())
	assert.NoError(t, b.table.Stats().Err)
}

// Reading a mapping cannot be counted, so the test ruins the older half of the log instead: an
// opening that touched it would fail a checksum.
func TestReopeningAMillionRecordsAfterAKillDoesNotReadTheWholeLog(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes a million records")
	}
	const records, distinct, perBatch = 1_000_000, 990_000, 5000
	key := func(i int) string { return fmt.Sprintf("%07d", i%distinct) }
	b := openBench(t, simfs.New(1), &store.Config{SegmentBytes: 1 << 20})
	var batch store.Batch
	for i := range records {
		if batch.Put(key(i), []byte("v")); batch.Len() == perBatch {
			_, err := b.table.Write(t.Context(), &batch)
			require.NoError(t, errors.Join(err, engine(b.table).Step(table.JobIndex)))
			batch.Reset()
		}
	}
	logBytes := b.table.Stats().Bytes
	killed := map[string]*simfs.Disk{"after a write": b.disk.Clone(1)}
	b.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpRename && strings.HasSuffix(op.To, ".log") {
			return simfs.Die
		}
		return simfs.Proceed
	})
	require.Error(t, b.table.Compact(t.Context()))
	require.True(t, b.process.Dead())
	killed["in the middle of a swap"] = b.disk

	for when, disk := range killed {
		for name, data := range disk.Files() {
			if base := path.Base(name); strings.Contains(base, ".log") && base < fmt.Sprintf("%020d", records/2) {
				overwrite(t, disk, name, 0, make([]byte, len(data)))
			}
		}
		reopened := openBench(t, disk, nil)
		assert.Less(t, reopened.process.Usage().BytesRead, logBytes/4, when)
		assert.EqualValues(t, distinct, reopened.table.Stats().Keys, when)
		_, err := reopened.table.Get(key(records - 1))
		require.NoError(t, err, when)
		_, err = reopened.table.Get(key(records / 4))
		require.ErrorIs(t, err, store.ErrCorrupt, "reading the ruined half should be noticed")
	}
}

// The oldest run is too large to take part, so the newer ones are merged while it still has the deleted value.
func TestExpiredTombstoneMisleadsNoMerge(t *testing.T) {
	steps := slices.Concat(
		filled(small), slices.Repeat(onOne(put("d", 10)), 40),
		onOne(snapshot, remove("c", false), snapshot, put("d", 10), roll, clean), []step{passTime(time.Second)},
		onOne(put("d", 10), roll, clean, tombstoneOfCIsGone), slices.Repeat(onOne(put("d", 10), snapshot), 5),
	)
	mustSimulate(t, plan{seed: testutil.Seed(t), script: steps})
}

func tombstoneOfCIsGone(_ *run, table *store.Table, _ *tableModel) error {
	for r, err := range table.History("c", 0) {
		return cmp.Or(err, fmt.Errorf("the script has left key c a record at offset %d", r.Offset))
	}
	return nil
}

// The follower loads a trimmed table, and the copy that is put back has the same end and more keys.
func TestAFollowerNoticesThatATrimWasUndone(t *testing.T) {
	steps := []step{
		create(one, small), on(one, put("c", 10)), on(one, put("d", 10)), copyFiles, on(one, trimBefore(1)),
		readAsFollower, readAsFollower, restore, readAsFollower, readAsFollower,
	}
	seed := testutil.Seed(t)
	for i := range uint64(20) {
		mustSimulate(t, plan{seed: seed + i, script: steps})
	}
}
