package store_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
)

func (r *rig) expire() {
	require.NoError(r.t, r.engine().Step(table.JobExpire))
}

func TestAnExpiredKeyIsHiddenAtOnceAndDeletedOnce(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	for key, ttl := range map[string]time.Duration{"short": time.Second, "renewed": time.Second, "long": time.Hour} {
		_, err := r.PutFor(t.Context(), key, []byte("v"), ttl)
		require.NoError(t, err)
	}
	r.put("renewed", "v")
	before, err := r.View(store.Newest())
	require.NoError(t, err)
	r.wait(time.Second)

	want := map[string]string{"renewed": "v", "long": "v"}
	require.Equal(t, want, r.state())
	_, err = r.Get("short")
	require.ErrorIs(t, err, store.ErrNotFound)
	_, err = before.Get("short")
	require.NoError(t, errors.Join(err, before.Close()))
	r.write(func(b *store.Batch) { b.Expect("short", store.Absent) })

	r.expire()
	require.EqualValues(t, 5, r.Stats().EndOffset)
	for event, err := range r.Subscribe(t.Context(), "", store.AtOffset(4)) {
		require.NoError(t, err)
		require.True(t, event.Kind == store.KindDelete && event.Key == "short" && event.Expired && event.Headers == nil, "%+v", event)
		break
	}
	r.reopen()
	r.expire()
	require.EqualValues(t, 5, r.Stats().EndOffset)
	require.Equal(t, want, r.state())
}

func (r *rig) putFor(key string, ttl time.Duration) int64 {
	offset, err := r.PutFor(background, key, []byte("v"), ttl)
	require.NoError(r.t, err)
	return offset
}

// addUntil writes n keys that expire together.
func (r *rig) addUntil(prefix string, n int, deadline time.Time) {
	r.write(func(b *store.Batch) {
		for i := range n {
			b.Add(store.Record{Key: fmt.Sprint(prefix, i), Expires: deadline})
		}
	})
}

// requireFolded requires that the log's events alone give the table's state.
func (r *rig) requireFolded() {
	var m replica
	require.NoError(r.t, m.catchUp(r.Table))
	require.Equal(r.t, r.state(), m.values())
	require.EqualValues(r.t, len(m.records), r.Stats().Keys)
}

func TestUpdateKeepsADeadlineAndOtherWritesReplaceIt(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	expires := func() time.Time {
		got, err := r.Get("k")
		require.NoError(t, err)
		require.Empty(t, got.Headers)
		return got.Expires
	}
	update := func() {
		_, err := r.Update(background, "k", func([]byte, bool) ([]byte, error) { return nil, nil })
		require.NoError(t, err)
	}
	r.putFor("k", time.Minute)
	deadline := r.now().Add(time.Minute)
	r.wait(time.Second)
	update()
	require.Equal(t, deadline, expires())
	r.wait(time.Minute)
	update()
	require.Zero(t, expires())
	r.putFor("k", math.MaxInt64)
	require.Greater(t, expires().Year(), 2300)
	r.put("k", "v")
	require.Zero(t, expires())
	_, err := r.PutFor(background, "k", nil, 0)
	require.ErrorIs(t, err, store.ErrInvalid)
}

func TestASlowScanKeepsAKeyThatIsRenewedBehindIt(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.addUntil("k", 500, r.now().Add(time.Minute))
	count := 0
	for _, err := range r.Scan("") {
		require.NoError(t, err)
		if count++; count == 1 {
			r.addUntil("k", 500, r.now().Add(time.Hour))
			r.putFor("brief", time.Second)
			r.wait(2 * time.Minute)
			require.Len(t, r.state(), 500)
		}
	}
	require.Equal(t, 500, count)
}

func TestWhatAReaderSawExpireIsDeletedThoughTheClockIsSetBack(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.putFor("seen", time.Hour)
	r.expire()
	r.wait(24 * time.Hour)
	require.Empty(t, r.state())
	r.wait(-24 * time.Hour)
	r.putFor("later", time.Hour)
	require.Equal(t, map[string]string{"later": "v"}, r.state())
	r.expire()
	r.requireFolded()
	r.wait(time.Hour)
	r.expire()
	require.Empty(t, r.state())
	r.requireFolded()
}

func TestEveryExpiredValueGetsOneTombstone(t *testing.T) {
	rng := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, memory := range []int64{0, 64 << 10} {
		cfg := store.Config{KeepHistory: true, MaxBatchBytes: 48 << 10, SegmentBytes: 128 << 10, Compression: "snappy"}
		r := newRig(t, cfg, store.Options{IndexMemory: memory})
		for range 60 {
			switch rng.IntN(8) {
			case 0, 1, 2:
				deadline := r.now().Add(time.Duration(rng.IntN(20)-8) * time.Second)
				r.addUntil(fmt.Sprint(rng.IntN(5), "/"), []int{1, 30, 1100}[rng.IntN(3)], deadline)
			case 3, 4:
				r.wait(time.Duration(rng.IntN(12)-4) * time.Second)
				r.state()
			case 5:
				r.reopen()
			default:
				r.expire()
				r.requireFolded()
				r.checkOnce()
			}
		}
		events, err := untilCaughtUp(r.Table, "", store.Oldest())
		require.NoError(t, err)
		live := map[string]bool{}
		for _, e := range events {
			require.True(t, e.Kind != store.KindDelete || e.Expired && live[e.Key], "%+v", e)
			live[e.Key] = e.Kind == store.KindPut
		}
	}
}

func TestTheCleanerKeepsAnExpiredValueUntilItsTombstoneAndCompactWritesThat(t *testing.T) {
	r := newRig(t, store.Config{MinDirtyRatio: 0.01}, store.Options{})
	r.putFor("k", time.Second)
	r.roll()
	r.wait(48 * time.Hour)
	r.checkOnce()
	require.Equal(t, []int64{0}, r.offsets())
	r.compact()
	require.Equal(t, []int64{1}, r.offsets())
}

func TestViewsJudgeADeadlineByTheirOwnTime(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{})
	began := r.now()
	r.putFor("k", time.Minute)
	r.wait(time.Hour)
	r.expire()
	for at, want := range map[store.Position]int{
		store.AtTime(began.Add(time.Minute - time.Millisecond)): 1, store.AtTime(began.Add(time.Minute)): 0,
		store.AtOffset(1): 1, store.Newest(): 0,
	} {
		view, err := r.View(at)
		require.NoError(t, err)
		require.Len(t, valuesOf(t, view.Scan("")), want, "at %v", at)
		require.NoError(t, view.Close())
	}
}

// A bubble is a store with its own goroutines, and a follower of it, on a clock that jumps whenever all wait.
type bubble struct {
	t        *testing.T
	dir      string
	db       *store.Store
	follower *store.Table
}

func inBubble(t *testing.T, test func(*testing.T, *bubble, *store.Table)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bubble{t: t, dir: t.TempDir()}
		b.db = b.open(b.dir, nil)
		table := b.table(b.db)
		b.follower = b.table(b.open(b.dir, &store.Options{ReadOnly: true}))
		test(t, b, table)
	})
}

func (b *bubble) open(dir string, opts *store.Options) *store.Store {
	db, err := store.Open(dir, opts)
	require.NoError(b.t, err)
	b.t.Cleanup(func() { require.NoError(b.t, db.Close()) })
	return db
}

func (b *bubble) table(db *store.Store) *store.Table {
	table, err := db.Table("t", nil)
	require.NoError(b.t, err)
	return table
}

func (b *bubble) putFor(table *store.Table, key string, ttl time.Duration) {
	_, err := table.PutFor(background, key, nil, ttl)
	require.NoError(b.t, err)
}

// requireOnTime requires that a key's value was deleted, within a second after its deadline.
func (b *bubble) requireOnTime(key string) {
	history := recordsOf(b.t, b.follower.HistoryBefore(key, math.MaxInt64))
	require.True(b.t, history[0].Deleted, key)
	require.WithinRange(b.t, history[0].Time, history[1].Expires, history[1].Expires.Add(time.Second), key)
}

func TestTombstonesComeWithinASecond(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bubble, table *store.Table) {
		ttls := []time.Duration{100 * time.Second, 7 * time.Second, time.Millisecond, 7001 * time.Millisecond, 40 * time.Second, time.Nanosecond}
		for _, ttl := range ttls {
			b.putFor(table, ttl.String(), ttl)
			time.Sleep(300 * time.Millisecond)
		}
		time.Sleep(2 * time.Minute)
		for _, ttl := range ttls {
			b.requireOnTime(ttl.String())
		}
	})
}

func TestATableThatNoOneOpensGetsItsTombstonesOnTime(t *testing.T) {
	inBubble(t, func(_ *testing.T, b *bubble, table *store.Table) {
		ttls := []time.Duration{20 * time.Second, 97 * time.Second, 302 * time.Second}
		for _, ttl := range ttls {
			b.putFor(table, ttl.String(), ttl)
		}
		require.NoError(t, b.db.Close())
		db := b.open(b.dir, nil)
		time.Sleep(200 * time.Second)
		require.Empty(t, (*manager.Manager)(db).Opened())
		time.Sleep(200 * time.Second)
		for _, ttl := range ttls {
			b.requireOnTime(ttl.String())
		}
	})
}

func TestAFollowerOnlyHidesAValueAndTheNextWriterDeletesIt(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble, table *store.Table) {
		b.putFor(table, "k", time.Minute)
		require.NoError(t, b.db.Close())
		time.Sleep(time.Minute)
		_, err := b.follower.Get("k")
		require.ErrorIs(t, err, store.ErrNotFound)
		require.Empty(t, recordsOf(t, b.follower.ScanWith(store.ScanOptions{KeysOnly: true})))
		require.Len(t, recordsOf(t, b.follower.History("k", 0)), 1)
		_, err = b.follower.DeletePrefix(background, "none")
		require.ErrorIs(t, err, store.ErrReadOnly)
		b.table(b.open(b.dir, nil))
		synctest.Wait()
		b.requireOnTime("k")
	})
}

func TestCopiesKeepDeadlinesAndKeepOlderBuildsOut(t *testing.T) {
	inBubble(t, func(t *testing.T, b *bubble, table *store.Table) {
		needs := func(dir string) uint32 {
			meta, err := logmeta.Read(vfs.System().FS, filepath.Join(dir, "t-0"))
			require.NoError(t, err)
			version, _ := meta.Versions()
			return version
		}
		shelf, err := archive.Dir(t.TempDir())
		require.NoError(t, err)
		_, err = table.Put(background, "plain", nil)
		require.NoError(t, errors.Join(err, shelf.Ship(background, b.db, nil)))
		require.EqualValues(t, 1, needs(b.dir))

		b.putFor(table, "k", time.Minute)
		backup, restored := t.TempDir(), t.TempDir()
		require.NoError(t, errors.Join(b.db.Backup(background, backup), shelf.Ship(background, b.db, nil), b.db.Close()))
		_, err = shelf.Restore(background, restored, time.Time{})
		require.NoError(t, err)
		require.EqualValues(t, 2, needs(b.dir))
		require.NoError(t, os.Remove(filepath.Join(b.dir, "t-0", logmeta.File)))
		_, err = repair.Repair(background, repair.Options{Dir: b.dir, Env: vfs.System()})
		require.NoError(t, err)

		time.Sleep(time.Minute)
		for _, dir := range []string{backup, restored, b.dir} {
			require.EqualValues(t, 2, needs(dir))
			b.follower = b.table(b.open(dir, nil))
			synctest.Wait()
			b.requireOnTime("k")
		}
	})
}
