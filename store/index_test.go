package store_test

import (
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

func (r *rig) saveIndex() { require.NoError(r.t, r.engine().SaveIndex()) }

// runFiles returns the names of the key index's runs, and their bytes together.
func (r *rig) runFiles() (names []string, bytes int) {
	for name, data := range r.disk.Files() {
		if keyindex.IsRunFile(path.Base(name)) {
			names, bytes = append(names, name), bytes+len(data)
		}
	}
	slices.Sort(names)
	return names, bytes
}

// writeEach makes n changes, a hundred to a batch.
func (r *rig) writeEach(n int, change func(b *store.Batch, i int)) {
	for first := 0; first < n; first += 100 {
		r.write(func(b *store.Batch) {
			for i := first; i < min(first+100, n); i++ {
				change(b, i)
			}
		})
	}
}

// The index also lists an erasure under a key of its own, whose entry leads to a record of the user's key.
func TestAKeyThatSharesAFingerprintWithItsOwnErasureKeepsItsValue(t *testing.T) {
	var key string
	for i := 0; key == "" || uint16(xxhash.Sum64String(key)) != uint16(xxhash.Sum64String("\x00foldlog/\x00e"+key)); i++ {
		key = fmt.Sprint("user/", i)
	}
	r := newRig(t, store.Config{}, store.Options{})
	r.erase(key)
	r.put(key, "back")
	r.saveIndex()
	got, err := r.Get(key)
	require.NoError(t, err)
	require.Equal(t, "back", string(got.Value))
}

func TestVersionsOfALongKeyDoNotEachRepeatItInTheIndex(t *testing.T) {
	r, key := newRig(t, store.Config{KeepHistory: true, Compression: "zstd"}, store.Options{}), strings.Repeat("k", math.MaxUint16)
	r.writeEach(200, func(b *store.Batch, _ int) { b.Put(key, nil) })
	r.saveIndex()
	_, bytes := r.runFiles()
	require.Less(t, bytes, 10*len(key))
	require.Len(t, recordsOf(t, r.History(key, 0)), 200)
}

// reads counts the calls that work makes on the files of a store that has no mappings.
func (r *rig) reads(work func()) int {
	before := r.process.Usage().Calls
	work()
	return r.process.Usage().Calls - before
}

func TestHistoryDoesNotGoThroughTheVersionsThatCompactionHasTaken(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{Mappings: 1})
	r.writeEach(20_000, func(b *store.Batch, _ int) { b.Put("hot", nil) })
	r.saveIndex()
	r.roll()
	r.checkOnce()
	r.put("hot", "last")
	require.Less(t, r.reads(func() {
		require.Len(t, recordsOf(t, r.History("hot", 0)), 2)
		require.Len(t, recordsOf(t, r.HistoryBefore("hot", math.MaxInt64)), 2)
	}), 100)
}

func TestCleaningRewritesNoRunWithoutADeadline(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 8 << 10, TombstoneRetention: time.Second, MinDirtyRatio: 0.01}, store.Options{})
	r.writeEach(3000, func(b *store.Batch, i int) { b.Put(fmt.Sprint(i%1000), nil) })
	r.delete("7")
	r.roll()
	r.saveIndex()
	before, _ := r.runFiles()
	for range 3 {
		r.checkOnce()
		r.wait(time.Hour)
	}
	after, _ := r.runFiles()
	require.EqualValues(t, 999, r.Stats().Records)
	require.EqualValues(t, 999, r.Stats().Keys)
	require.Equal(t, before, after)
}

func TestACleaningOfManySwapsRewritesTheIndexOnce(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 4 << 10, TombstoneRetention: time.Second, MaxCompactionLag: time.Minute}, store.Options{})
	r.writeEach(3000, func(b *store.Batch, i int) {
		b.Put(fmt.Sprint("kept", i), make([]byte, 10))
		if i%100 == 0 {
			b.Delete(fmt.Sprint("gone", i))
		}
	})
	r.compact()
	r.wait(time.Hour)
	written := 0
	r.process.Intercept(func(op simfs.Op) simfs.Fault {
		switch {
		case op.Kind != simfs.OpCreate:
		case strings.Contains(op.Path, keyindex.RunPrefix):
			written++
		case strings.Contains(op.Path, ".log."): // Each swap wakes this job, which has a goroutine of its own.
			require.NoError(t, r.engine().Step(table.JobIndex))
		}
		return simfs.Proceed
	})
	r.checkOnce()
	require.Equal(t, 1, written)
	require.Empty(t, r.onDisk("gone"))
}

func TestAKeyLeavesTheIndexFilesWithItsLastRecord(t *testing.T) {
	// A run stores only what a key does not share with the one before.
	const secret = "secret@example.com"
	removals := map[string]func(*rig){
		"delete": func(r *rig) { r.delete(secret) },
		"erase":  func(r *rig) { r.erase(secret) },
		"trim":   func(r *rig) { require.NoError(r.t, r.TrimBefore(background, 1)) },
	}
	for name, remove := range removals {
		for _, saved := range []bool{false, true} {
			t.Run(fmt.Sprint(name, "/saved=", saved), func(t *testing.T) {
				r := newRig(t, store.Config{TombstoneRetention: time.Second, MaxCompactionLag: time.Minute}, store.Options{})
				r.put(secret, "v")
				r.writeEach(500, func(b *store.Batch, i int) { b.Put(fmt.Sprint(i), nil) })
				r.saveIndex()
				names, _ := r.runFiles()
				require.Subset(t, r.onDisk(secret), names)
				remove(r)
				if saved {
					r.saveIndex()
				}
				for range 3 {
					r.wait(2 * time.Minute)
					r.checkOnce()
				}
				require.Empty(t, r.onDisk(secret))
				require.EqualValues(t, 500, r.Stats().Keys)
			})
		}
	}
}

// countedScratch has scratch files that take descriptors and mappings, as real ones do.
type countedScratch struct{ *simfs.Process }

func (c countedScratch) Scratch(string) (vfs.File, error) {
	f, err := c.Create("/scratch")
	return f, errors.Join(err, c.Remove("/scratch"))
}

func TestAReadOnlyStoreThatSpillsKeepsToItsDescriptorsAndMappings(t *testing.T) {
	const tables, files = 40, 8
	r := newRig(t, store.Config{SegmentBytes: 2 << 10}, store.Options{})
	m := machine{t, r.disk}
	for i := range tables {
		for j := range 20 {
			m.put(r.db, fmt.Sprint("small", i), fmt.Sprint(j), "v")
		}
	}
	r.writeEach(20_000, func(b *store.Batch, i int) { b.Put(fmt.Sprint(i), nil) })
	for _, mappings := range []int{20, 1000} {
		process := r.disk.Start()
		opts := manager.StoreOptions{ReadOnly: true, IndexMemory: 4 << 10, OpenFiles: files, Mappings: mappings}
		env := process.Env()
		env.FS = countedScratch{process}
		follower, err := manager.Open("/db", manager.Options{StoreOptions: opts, Env: env, Manual: true})
		require.NoError(t, err)
		db := (*store.Store)(follower)
		require.EqualValues(t, 20_000, m.table(db, "t").Stats().Keys)
		require.LessOrEqual(t, process.Usage().Mappings, mappings+15, "only scratch runs go beyond")
		for i := range tables {
			require.Len(t, valuesOf(t, m.table(db, fmt.Sprint("small", i)).Scan("")), 20)
		}
		require.LessOrEqual(t, process.Usage().OpenFiles, files+2)
		require.NoError(t, db.Close())
		require.Zero(t, process.Usage().OpenFiles+process.Usage().Mappings)
	}
}
