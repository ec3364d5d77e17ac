package store_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// fill overwrites a few keys, and appends, until the disk refuses even the smallest write.
func (r *rig) fill(room int64, key func(i int) string) {
	r.disk.LimitFree(room)
	for i, size := 0, 2000; size > 0; i++ {
		if _, err := r.Put(background, key(i), make([]byte, size)); err != nil {
			require.ErrorIs(r.t, err, store.ErrNoSpace)
			size /= 2
		}
	}
	r.disk.LimitFree(0)
}

func distinctKeys(i int) string { return fmt.Sprint(i) }
func fewKeys(i int) string      { return fmt.Sprint(i % 5) }

func moveCursors(t require.TestingT, table *store.Table, count, nameBytes int) {
	for i := range count {
		var b store.Batch
		b.MoveCursor(fmt.Sprint(i, strings.Repeat("n", nameBytes)), store.Position{}, store.AtOffset(1))
		_, err := table.Write(background, &b)
		require.NoError(t, err)
	}
}

func TestCallsThatFreeNothingLeaveRoomForThoseThatDo(t *testing.T) {
	frees := map[string]func(*rig) error{
		"drop": func(r *rig) error { return r.db.Drop("t") },
		"trim": func(r *rig) error { return r.TrimBefore(background, r.Stats().EndOffset) },
		"retention": func(r *rig) error {
			require.NoError(r.t, r.Configure(store.Config{RetentionTime: time.Second}))
			r.wait(time.Hour)
			return r.Compact(background)
		},
	}
	configs := []store.Config{{}, {IndexInterval: 1, SegmentBytes: 1 << 20}, {SegmentBytes: 4096}, {SegmentBytes: 1 << 20, KeepHistory: true, FlushInterval: time.Hour}}
	for name, free := range frees {
		for i, cfg := range configs {
			t.Run(fmt.Sprint(name, i), func(t *testing.T) {
				r := newRig(t, cfg, store.Options{})
				moveCursors(t, r.Table, 20, 100)
				r.put("0", "overwritten")
				r.fill(400<<10, distinctKeys)
				for offset := range int64(25) {
					if err := r.Compact(background); err != nil {
						require.ErrorIs(t, err, store.ErrNoSpace)
					}
					if err := r.TrimBefore(background, offset); err != nil {
						require.ErrorIs(t, err, store.ErrNoSpace)
					}
					r.disk.LimitFree(0)
				}
				r.reopen()
				require.NoError(t, free(r))
				machine{t, r.disk}.put(r.db, "t", "k", strings.Repeat("v", 2000))
			})
		}
	}
}

func TestTrimsThatOnlyCarryCursorsCannotSpendTheReserve(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 4 << 20}, store.Options{})
	m := machine{t, r.disk}
	var tables []*store.Table
	for i := range 100 {
		table := m.table(r.db, fmt.Sprint("small", i))
		moveCursors(t, table, 1, 1500)
		m.put(r.db, fmt.Sprint("small", i), "k", "v")
		tables = append(tables, table)
	}
	r.fill(1<<20, distinctKeys)
	for _, table := range tables {
		if err := table.TrimBefore(background, 1); err != nil {
			require.ErrorIs(t, err, store.ErrNoSpace)
		}
	}
	require.NoError(t, r.db.Drop("t"))
	require.NoError(t, tables[99].TrimBefore(background, 1))
}

func TestTheReserveGrowsWithTheCursorsThatATrimMustCarry(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 4 << 20}, store.Options{})
	moveCursors(t, r.Table, 300, 1000)
	r.fill(2<<20, distinctKeys)
	require.NoError(t, r.TrimBefore(background, r.Stats().EndOffset))
	r.put("k", "v")
}

func TestCompactFreesAFullDiskWhoseLiveDataIsSmall(t *testing.T) {
	for _, cfg := range []store.Config{{}, {SegmentBytes: 64 << 10}, {IndexInterval: 1}} {
		r := newRig(t, cfg, store.Options{})
		r.fill(1<<20, fewKeys)
		before := r.state()
		r.compact()
		require.Equal(t, before, r.state())
		r.put("k", strings.Repeat("v", 50<<10))
	}
}

func TestCompactPassesOverASegmentThatDoesNotFitUntilOthersHaveMadeRoom(t *testing.T) {
	r := newRig(t, store.Config{SegmentBytes: 256 << 10}, store.Options{})
	r.put("erased", "secret")
	for i := range 100 {
		r.put(fmt.Sprint("live ", i), strings.Repeat("v", 2000))
	}
	r.roll()
	r.erase("erased")
	r.put("erased", "new")
	r.fill(2<<20, fewKeys)
	before := r.state()
	r.compact()
	require.Equal(t, before, r.state())
	require.Empty(t, r.onDisk("secret"))
}
