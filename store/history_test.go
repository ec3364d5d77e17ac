package store_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func (r *rig) stateAt(at store.Position) (map[string]string, error) {
	view, err := r.View(at)
	if err != nil {
		return nil, err
	}
	defer view.Close()
	return valuesOf(r.t, view.Scan("")), nil
}

func (r *rig) history(key string, from int64) (offsets []int64) {
	for _, record := range recordsOf(r.t, r.History(key, from)) {
		offsets = append(offsets, record.Offset)
	}
	return offsets
}

func TestAViewOfEachOffsetIsTheModelsOrAGap(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, keep := range []bool{true, false} {
		r := newRig(t, store.Config{KeepHistory: keep, SegmentBytes: 1024, TombstoneRetention: time.Millisecond}, store.Options{})
		states := []map[string]string{{}}
		for round := range 4 {
			for range 30 {
				state, key := maps.Clone(states[len(states)-1]), fmt.Sprint("k", random.IntN(8))
				if random.IntN(4) == 0 {
					delete(state, key)
					r.delete(key)
				} else {
					state[key] = fmt.Sprint(len(states))
					r.put(key, state[key])
				}
				states = append(states, state)
			}
			for offset, want := range states {
				got, err := r.stateAt(store.AtOffset(int64(offset)))
				if errors.Is(err, store.ErrGap) && !keep && offset < round*30 {
					continue
				}
				require.NoError(t, err)
				require.Equal(t, want, got, "offset %d", offset)
			}
			r.wait(time.Second)
			r.compact()
		}
	}
}

func TestAViewOfATimeTakesEachKeysLastRecordNotAfterIt(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{})
	day := func(n int) time.Time { return time.Date(1999, 1, n, 0, 0, 0, 0, time.UTC) }
	r.putAt("a", "first", day(2))
	r.putAt("a", "second", day(6))
	r.putAt("b", "late arrival", day(1))
	r.write(func(b *store.Batch) { b.Add(store.Record{Key: "b", Deleted: true, Time: day(4)}) })
	for when, want := range map[time.Time]map[string]string{
		day(2).Add(-time.Nanosecond): {"b": "late arrival"},
		day(2):                       {"a": "first", "b": "late arrival"},
		day(5):                       {"a": "first"},
		day(6):                       {"a": "second"},
	} {
		got, err := r.stateAt(store.AtTime(when))
		require.NoError(t, err)
		require.Equal(t, want, got, when)
	}
	require.NoError(t, r.Configure(store.Config{}))
	r.compact()
	_, err := r.stateAt(store.AtTime(day(5)))
	require.ErrorIs(t, err, store.ErrGap)
	got, err := r.stateAt(store.AtTime(day(6)))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"a": "second"}, got)
}

func TestAViewStandsStillAndItsPositionMissesNothing(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("a", "1")
	view, err := r.View(store.Newest())
	require.NoError(t, err)
	r.put("a", "2")
	r.put("b", "2")
	r.compact()
	require.Equal(t, map[string]string{"a": "1"}, valuesOf(t, view.Scan("")))
	events, err := untilCaughtUp(r.Table, "", view.Position())
	require.NoError(t, err)
	require.Equal(t, []string{"put a", "put b", "caught-up"}, sketch(events))
	require.NoError(t, view.Close())
	_, err = view.Get("a")
	require.ErrorIs(t, err, store.ErrClosed)
}

func TestHistorySpansSnapshotAndTail(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{})
	r.put("k", "")
	r.put("other", "")
	r.delete("k")
	r.compact()
	r.put("k", "")
	require.Equal(t, []int64{0, 2, 3}, r.history("k", 0))
	require.Equal(t, []int64{2, 3}, r.history("k", 1))
	require.Empty(t, r.history("never", 0))
	require.NoError(t, r.TrimBefore(background, 3))
	require.Equal(t, []int64{3}, r.history("k", 0))
}

func TestEraseHidesAtOnceAndLeavesTheFilesInTime(t *testing.T) {
	for _, cfg := range []store.Config{
		{KeepHistory: true}, {}, {MinCompactionLag: time.Hour}, {KeepHistory: true, MaxCompactionLag: time.Minute},
	} {
		r := newRig(t, cfg, store.Options{})
		r.put("k", "secret")
		require.NoError(t, r.engine().SaveIndex())
		r.write(func(b *store.Batch) { b.Put("k", []byte("secret")); b.Put("other", []byte("kept")) })
		r.write(func(b *store.Batch) { b.Erase("k") })
		for range 2 {
			require.Equal(t, []int64{3}, r.history("k", 0))
			require.Equal(t, []int64{2, 3}, r.offsets())
			past, err := r.stateAt(store.AtOffset(3))
			require.NoError(t, err)
			require.Equal(t, map[string]string{"other": "kept"}, past)
			r.reopen()
		}
		if cfg.MaxCompactionLag > 0 {
			r.wait(cfg.MaxCompactionLag + time.Millisecond)
			r.checkOnce()
		} else {
			r.compact()
		}
		require.Empty(t, r.onDisk("secret"), "%+v", cfg)
		require.Equal(t, []store.Record{{Offset: 3, Time: recordsOf(t, r.Scan(""))[0].Time, Key: "k", Deleted: true}}, recordsOf(t, r.History("k", 0)))
	}
}

func TestCursorsMoveWithTheirBatchAndOutliveRetention(t *testing.T) {
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
	first, second := store.AtOffset(5), store.AtOffset(9)
	require.Equal(t, store.Absent, r.write(func(b *store.Batch) { b.MoveCursor("c", store.Position{}, first) }))
	last := r.write(func(b *store.Batch) { b.Put("k", []byte("v")); b.MoveCursor("c", first, second) })
	require.Equal(t, []int64{last}, r.offsets())
	require.EqualValues(t, 1, r.Stats().Keys)

	var b store.Batch
	b.Put("k", []byte("lost"))
	b.MoveCursor("c", first, second)
	_, err := r.Write(background, &b)
	require.ErrorIs(t, err, store.ErrConflict)
	require.Equal(t, map[string]string{"k": "v"}, r.state())
	b.Reset()
	b.MoveCursor("c", second, first)
	b.MoveCursor("c", second, first)
	_, err = r.Write(background, &b)
	require.ErrorIs(t, err, store.ErrConflict, "after the first move it no longer stands there")

	for range 3 {
		r.wait(2 * time.Hour)
		r.checkOnce()
		r.reopen()
		at, err := r.Cursor("c")
		require.NoError(t, err)
		require.Equal(t, second, at)
		require.Empty(t, r.state())
		require.Len(t, r.bases(), 1)
	}
}
