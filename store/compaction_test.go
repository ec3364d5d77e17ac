package store_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// duringCleaning runs act once, when the cleaner has built its map and creates its first output.
func (r *rig) duringCleaning(act func()) {
	ran := false
	r.process.Intercept(func(op simfs.Op) simfs.Fault {
		if !ran && op.Kind == simfs.OpCreate && strings.HasSuffix(op.Path, ".swap") {
			ran = true
			act()
		}
		return simfs.Proceed
	})
	require.NoError(r.t, r.engine().Step(table.JobClean))
	require.True(r.t, ran, "the cleaner wrote nothing")
}

// Kafka's clients can write such records, and a backup of a broker brings them.
func TestCompactionKeepsRecordsThatHaveNoKey(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("k", "old")
	var b batch.Builder
	b.Reset(0, batch.None)
	b.Add(&batch.Record{Time: r.now().UnixMilli(), Value: []byte("v")})
	keyless, err := b.Finish()
	require.NoError(t, err)
	require.NoError(t, r.engine().Write(background, &commit.Write{Batch: keyless}))
	r.put("k", "new")
	r.compact()
	require.Equal(t, []int64{1, 2}, r.offsets())
}

func TestCompactionKeepsOffsetsTimesAndHeadersInEveryCodec(t *testing.T) {
	for _, codec := range []string{"none", "gzip", "snappy", "lz4", "zstd"} {
		r := newRig(t, store.Config{Compression: codec, SegmentBytes: 2048}, store.Options{})
		for i := range 100 {
			r.write(func(b *store.Batch) {
				b.Add(store.Record{Key: fmt.Sprint("k", i%7), Time: time.UnixMilli(int64(500 - i)), Headers: []store.Header{{Key: "n"}, {Key: "n", Value: []byte{}}}})
				b.Put(fmt.Sprint("j", i%3), []byte(strconv.Itoa(i)))
				b.Delete("gone")
			})
		}
		before := recordsOf(t, r.Scan(""))
		r.compact()
		require.Equal(t, before, recordsOf(t, r.Scan("")), codec)
		require.Len(t, r.offsets(), 11, codec)
		require.Len(t, r.bases(), 2, "what is left is merged")
		r.reopen()
		require.Equal(t, before, recordsOf(t, r.Scan("")), codec)
	}
}

func TestCleaningStartsOnlyAboveTheDirtyRatio(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.putSized("a", 500)
	r.compact()
	r.putSized("a", 500)
	r.roll()
	r.checkOnce()
	require.InDelta(t, 0.5, r.Stats().DirtyRatio, 0)
	require.Equal(t, []int64{0, 1}, r.offsets())
	r.put("b", "")
	r.checkOnce()
	require.Equal(t, []int64{0, 1, 2}, r.offsets(), "the active segment does not count")
	r.roll()
	r.checkOnce()
	require.Equal(t, []int64{1, 2}, r.offsets())
	require.Zero(t, r.Stats().DirtyRatio)
}

func TestMinCompactionLagSparesYoungSegments(t *testing.T) {
	r := newRig(t, store.Config{MinCompactionLag: time.Minute}, store.Options{})
	r.put("k", "1")
	r.put("k", "2")
	r.roll()
	r.wait(time.Second)
	r.put("k", "3")
	r.wait(time.Minute - time.Second - time.Millisecond)
	r.compact()
	require.Equal(t, []int64{0, 1, 2}, r.offsets())
	r.wait(time.Millisecond)
	r.compact()
	require.Equal(t, []int64{1, 2}, r.offsets())
}

func TestATombstoneStaysForItsRetentionAfterThePassThatSawIt(t *testing.T) {
	r := newRig(t, store.Config{TombstoneRetention: time.Hour}, store.Options{})
	r.put("k", "")
	r.delete("k")
	r.wait(48 * time.Hour)
	r.compact()
	r.wait(time.Hour - time.Millisecond)
	r.reopen()
	r.compact()
	require.Equal(t, []int64{1}, r.offsets())
	r.wait(time.Millisecond)
	r.checkOnce()
	require.Empty(t, r.offsets())
	require.EqualValues(t, 2, r.Stats().EndOffset)
}

func TestAKeyDeletedDuringCleaningStaysDeleted(t *testing.T) {
	r := newRig(t, store.Config{TombstoneRetention: time.Millisecond}, store.Options{})
	r.put("k", "old")
	r.put("k", "new")
	r.roll()
	r.duringCleaning(func() { r.delete("k") })
	for range 3 {
		require.Empty(t, r.state())
		r.reopen()
		require.Empty(t, r.state())
		r.wait(time.Second)
		r.compact()
	}
	require.Empty(t, r.offsets())
}

func TestAnIdleTableMeetsItsErasureDeadlines(t *testing.T) {
	for _, lead := range []time.Duration{0, 50 * time.Minute} { // A record's own time must not extend them.
		r := newRig(t, store.Config{MaxCompactionLag: time.Minute, TombstoneRetention: time.Minute}, store.Options{})
		r.putAt("secret-key", "first-value", r.now().Add(lead))
		r.put("secret-key", "second-value")
		require.NoError(t, r.engine().SaveIndex())
		r.delete("secret-key")
		r.put("other", "stays")
		r.reopen()

		r.wait(time.Minute + time.Millisecond)
		r.checkOnce()
		require.Empty(t, r.onDisk("-value"))
		require.NotEmpty(t, r.onDisk("secret-key"))
		r.wait(time.Minute)
		r.checkOnce()
		require.Empty(t, r.onDisk("secret-key"))
		require.Equal(t, map[string]string{"other": "stays"}, r.state())
	}
}

func TestASegmentWithAHundredTimesMoreKeysThanTheMapIsCleaned(t *testing.T) {
	const keys = 2000 // 600 bytes map fewer than 20
	r := newRig(t, store.Config{}, store.Options{CleanerMemory: 600})
	var want []int64
	for round := range 2 {
		r.write(func(b *store.Batch) {
			for i := range keys {
				b.Put(fmt.Sprintf("key-%04d", i), []byte(strconv.Itoa(round)))
			}
		})
	}
	for i := range int64(keys) {
		want = append(want, keys+i)
	}
	before := r.state()
	r.compact()
	require.Equal(t, want, r.offsets())
	require.Equal(t, before, r.state())
	require.Greater(t, r.engine().States().Last().Set.Meta.Generation, int64(100), "it took a swap for each round")
}

func TestRetentionBesideTheCleanerBringsNothingBack(t *testing.T) {
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
	r.put("expires", "1")
	r.put("expires", "2")
	r.roll()
	r.wait(30 * time.Minute)
	r.put("stays", "1")
	r.put("stays", "2")
	r.roll()
	r.duringCleaning(func() {
		r.wait(31 * time.Minute)
		require.NoError(t, r.engine().Step(table.JobRetain))
	})
	for range 2 {
		require.EqualValues(t, 2, r.Stats().StartOffset)
		require.Equal(t, map[string]string{"stays": "2"}, r.state())
		r.checkOnce()
		r.reopen()
	}
	require.Equal(t, []int64{3}, r.offsets())
	require.Empty(t, r.onDisk("expires"))
}

func TestKeepHistoryStopsACleaningThatIsUnderWay(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("k", "1")
	r.put("k", "2")
	r.roll()
	r.duringCleaning(func() { require.NoError(t, r.Configure(store.Config{KeepHistory: true})) })
	require.Equal(t, []int64{0, 1}, r.offsets())
}

func TestCleanerRateHoldsForBytesReadPlusWritten(t *testing.T) {
	const rate = 100_000
	r := newRig(t, store.Config{}, store.Options{CleanerRate: rate})
	for i := range 300 {
		r.putSized(fmt.Sprint("k", i%200), 1000)
	}
	began := r.now()
	r.compact()
	c := r.engine().Counters()
	require.EqualValues(t, 200_000, c.CleanerBytesWritten)
	require.InDelta(t, float64(c.CleanerBytesRead+c.CleanerBytesWritten)/rate, r.now().Sub(began).Seconds(), 0.01)
}

func TestADamagedTableStopsNoOtherFromBeingCleaned(t *testing.T) {
	cfg := &store.Config{SegmentBytes: 1024, KeepHistory: true}
	db, damaged, dir := onRealDisk(t, cfg, &store.Options{CheckInterval: 5 * time.Millisecond})
	healthy, err := db.Table("u", cfg)
	require.NoError(t, err)
	for range 100 {
		for _, table := range []*store.Table{damaged, healthy} {
			_, err := table.Put(background, "k", []byte("value"))
			require.NoError(t, err)
		}
	}
	f, err := os.OpenFile(filepath.Join(dir, "t-0", "00000000000000000000.log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte("?"), 70)
	require.NoError(t, err)
	require.NoError(t, f.Close())
	for _, table := range []*store.Table{damaged, healthy} {
		require.NoError(t, table.Configure(store.Config{SegmentBytes: 1024}))
	}

	soon(t, "the damage is reported", func() bool { return damaged.Stats().Err != nil })
	require.ErrorIs(t, damaged.Stats().Err, store.ErrCorrupt)
	require.ErrorContains(t, damaged.Stats().Err, "00000000000000000000.log")
	soon(t, "the other table is clean", func() bool { return healthy.Stats().Segments == 2 })
	require.NoError(t, healthy.Stats().Err)
	require.EqualValues(t, 100, damaged.Stats().Records, "nothing of it was destroyed")
}

func TestOverwritingAMillionTimesLeavesTwoSegmentsAndNoDeletedFileOpen(t *testing.T) {
	if testing.Short() {
		t.Skip("it writes a million records")
	}
	_, table, dir := onRealDisk(t, nil, nil)
	ctx, stop := context.WithCancel(background)
	var reader sync.WaitGroup
	var b store.Batch
	for i := range 1000 {
		b.Put(fmt.Sprint("key-", i%100), make([]byte, 200))
	}
	for i := range 1000 {
		_, err := table.Write(background, &b)
		require.NoError(t, err)
		if i == 0 {
			reader.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
					assert.Len(t, recordsOf(t, table.Scan("")), 100)
				}
			})
		}
	}
	stop()
	reader.Wait()
	soon(t, "the directory is within two segments", func() bool {
		logs, _ := filepath.Glob(filepath.Join(dir, "t-0", "*.log*"))
		return len(logs) <= 2 && table.Stats().Bytes < 65<<20 && len(deletedButHeld(dir)) == 0
	})
}

// deletedButHeld lists the unlinked files under dir that this process has open or mapped, on Linux.
func deletedButHeld(dir string) (held []string) {
	if runtime.GOOS != "linux" {
		return nil
	}
	mapped, _ := os.ReadFile("/proc/self/maps")
	names := strings.Split(string(mapped), "\n")
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		name, _ := os.Readlink(fd)
		names = append(names, name)
	}
	for _, name := range names {
		if strings.Contains(name, dir) && strings.HasSuffix(name, "(deleted)") {
			held = append(held, name)
		}
	}
	return held
}

func TestUpdatesBesideCompactionLoseNothing(t *testing.T) {
	_, table, _ := onRealDisk(t, &store.Config{SegmentBytes: 64 << 10, FlushInterval: time.Second}, nil)
	ctx, stop := context.WithCancel(background)
	var writers, compactor sync.WaitGroup
	compactor.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			assert.NoError(t, table.Compact(background))
		}
	})
	for range 16 {
		writers.Go(func() {
			for range 1000 {
				_, err := table.Update(background, "n", func(old []byte, _ bool) ([]byte, error) {
					n, _ := strconv.Atoi(string(old))
					return strconv.AppendInt(nil, int64(n+1), 10), nil
				})
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	stop()
	compactor.Wait()
	require.Equal(t, map[string]string{"n": "16000"}, valuesOf(t, table.Scan("")))
}
