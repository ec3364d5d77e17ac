package kafka_test

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/kafka"
	"github.com/foldlog/foldlog/store/typed"
)

// An opener opens the store in dir, to be closed when the test ends.
type opener func(t *testing.T, dir string) *store.Store

func TestEmbeddedBehaviour(t *testing.T) {
	testBehaviour(t, func(t *testing.T, dir string) *store.Store {
		s, err := store.Open(dir, nil)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		return s
	})
}

// A subject is a store and a table name that no other test uses.
type subject struct {
	*store.Store
	name   string
	reopen func() *store.Store
}

// testBehaviour is what an application may rely on, wherever its store is.
func testBehaviour(t *testing.T, open opener) {
	for name, behaviour := range map[string]func(*testing.T, subject){
		"reads show the last write":          readsShowTheLastWrite,
		"a batch is whole and contiguous":    batchIsWholeAndContiguous,
		"a failed expectation writes none":   failedExpectationWritesNothing,
		"concurrent updates lose none":       concurrentUpdatesLoseNone,
		"concurrent batches keep offsets":    concurrentBatchesKeepTheirOffsets,
		"a subscriber resumes after reopen":  subscriberResumesAfterReopening,
		"history and views show the past":    historyAndViewsShowThePast,
		"compaction keeps the state":         compactionKeepsTheState,
		"a trim takes keys but no cursor":    trimTakesKeysButNoCursor,
		"settings are kept and checked":      settingsAreKeptAndChecked,
		"a dropped table starts again empty": droppedTableStartsAgainEmpty,
		"a lease expires and is deleted":     leaseExpiresAndIsDeleted,
		"a prefix is deleted":                prefixIsDeleted,
		"a projection counts exactly":        projectionCountsExactly,
		"a consumer resumes at its cursor":   consumerResumesAtItsCursor,
		"a mirror follows a reset":           mirrorFollowsAReset,
		"an aggregate sees every event":      aggregateSeesEveryEvent,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s := open(t, dir)
			behaviour(t, subject{s, newName(t), func() *store.Store {
				require.NoError(t, s.Close())
				return open(t, dir)
			}})
		})
	}
}

func readsShowTheLastWrite(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	put(t, table, "b", "old")
	put(t, table, "a", "")
	put(t, table, "c", "gone")
	offset := put(t, table, "b", "new")
	_, err := table.Delete(t.Context(), "c")
	require.NoError(t, err)

	r, err := table.Get("b")
	require.NoError(t, err)
	assert.Equal(t, offset, r.Offset)
	r, err = table.Get("c")
	require.ErrorIs(t, err, store.ErrNotFound)
	assert.Equal(t, store.Absent, r.Offset)
	assert.Equal(t, []string{"a=", "b=new"}, pairs(t, table.Scan("")))
	assert.EqualValues(t, 2, table.Stats().Keys)
	assert.NoError(t, table.Stats().Err)
	assert.NoError(t, kafka.CatchUp(t.Context(), table))
	assert.NoError(t, kafka.Claim(t.Context(), table))
	assert.Equal(t, []string{"a=", "b=new"}, pairs(t, openTable(t, s.reopen(), s.name, nil).Scan("")))
}

func batchIsWholeAndContiguous(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, &store.Config{Compression: "zstd"})
	put(t, table, "first", "")
	want := store.Record{
		Key: "k/1", Value: []byte("v"), Time: time.UnixMilli(1_700_000_000_123).UTC(),
		Headers: []store.Header{{Key: "h", Value: []byte("x")}, {Key: "null"}},
	}
	var b store.Batch
	b.Put("k/0", nil)
	b.Add(want)
	b.Delete("first")
	last, err := table.Write(t.Context(), &b)
	require.NoError(t, err)

	got, err := table.Get("k/1")
	require.NoError(t, err)
	want.Offset = last - 1
	assert.Equal(t, want, got)
	assert.Equal(t, []string{"k/0=", "k/1=v"}, pairs(t, table.Scan("")))
}

func failedExpectationWritesNothing(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	stale := put(t, table, "k", "1")
	current := put(t, table, "k", "2")
	write := func(expected int64, records bool) error {
		var b store.Batch
		if b.Expect("k", expected); records {
			b.Put("other", fmt.Append(nil, expected))
		}
		_, err := table.Write(t.Context(), &b)
		return err
	}
	for _, records := range []bool{false, true} {
		require.ErrorIs(t, write(stale, records), store.ErrConflict)
		require.ErrorIs(t, write(store.Absent, records), store.ErrConflict)
		assert.Equal(t, []string{"k=2"}, pairs(t, table.Scan("")))
		require.NoError(t, write(current, records))
	}
	assert.Equal(t, []string{"k=2", fmt.Sprint("other=", current)}, pairs(t, table.Scan("")))
}

func concurrentUpdatesLoseNone(t *testing.T, s subject) {
	const writers, each = 6, 5
	counts := typed.New[int](openTable(t, s.Store, s.name, nil), typed.JSON)
	var wg sync.WaitGroup
	for range writers {
		wg.Go(func() {
			for range each {
				_, err := counts.Update(t.Context(), "n", func(n *int, _ bool) error { *n++; return nil })
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	r, err := counts.Get("n")
	require.NoError(t, err)
	assert.Equal(t, writers*each, r.Value)
}

// The writes of a group fit the table's limit one by one, and not together.
func concurrentBatchesKeepTheirOffsets(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, &store.Config{MaxBatchBytes: 4 << 10})
	var wg sync.WaitGroup
	for writer := range 24 {
		wg.Go(func() {
			var b store.Batch
			for i := range 3 {
				b.Put(fmt.Sprint(writer, "/", i), make([]byte, 300))
			}
			last, err := table.Write(t.Context(), &b)
			assert.NoError(t, err)
			for i := range 3 {
				r, err := table.Get(fmt.Sprint(writer, "/", i))
				assert.NoError(t, err)
				assert.Equal(t, last-2+int64(i), r.Offset)
			}
		})
	}
	wg.Wait()
	_, err := table.Put(t.Context(), "large", make([]byte, 5<<10))
	require.ErrorIs(t, err, store.ErrTooLarge)
	assert.EqualValues(t, 24*3, table.Stats().Keys)
}

func subscriberResumesAfterReopening(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	put(t, table, "in/1", "a")
	put(t, table, "out/1", "b")
	changes, at := readToEnd(t, table, "in/", store.Oldest())
	assert.Equal(t, []string{"in/1=a"}, changes)

	live := table.Subscribe(testContext(t), "in/", store.Newest())
	put(t, table, "in/2", "c")
	for ev, err := range live {
		require.NoError(t, err)
		if ev.Kind == store.KindPut {
			assert.Equal(t, "in/2", ev.Key)
			break
		}
	}
	table = openTable(t, s.reopen(), s.name, nil)
	_, err := table.Delete(t.Context(), "in/1")
	require.NoError(t, err)
	changes, _ = readToEnd(t, table, "in/", at)
	assert.Equal(t, []string{"in/2=c", "in/1 deleted"}, changes)
}

func historyAndViewsShowThePast(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, &store.Config{KeepHistory: true})
	put(t, table, "k", "1")
	second := put(t, table, "k", "2")
	require.NoError(t, table.Compact(t.Context()))
	assert.Equal(t, []string{"k=1", "k=2"}, pairs(t, table.History("k", 0)))

	view, err := table.View(store.AtOffset(second))
	require.NoError(t, err)
	defer view.Close()
	assert.Equal(t, []string{"k=1"}, pairs(t, view.Scan("")))
	changes, _ := readToEnd(t, table, "", view.Position())
	assert.Equal(t, []string{"k=2"}, changes)
}

func compactionKeepsTheState(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	first := put(t, table, "k", "1")
	put(t, table, "k", "2")
	require.NoError(t, table.Compact(t.Context()))
	assert.Equal(t, []string{"k=2"}, pairs(t, table.History("k", 0)))
	_, err := table.View(store.AtOffset(first + 1))
	require.ErrorIs(t, err, store.ErrGap)

	table = openTable(t, s.reopen(), s.name, nil)
	put(t, table, "l", "3")
	assert.Equal(t, []string{"k=2", "l=3"}, pairs(t, table.Scan("")))
}

func trimTakesKeysButNoCursor(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	var b store.Batch
	b.MoveCursor("reader", store.Oldest(), store.AtOffset(7))
	b.Put("old", nil)
	_, err := table.Write(t.Context(), &b)
	require.NoError(t, err)
	_, err = table.Write(t.Context(), &b)
	require.ErrorIs(t, err, store.ErrConflict)
	start := put(t, table, "new", "")

	require.ErrorIs(t, table.TrimBefore(t.Context(), start+100), store.ErrInvalid)
	require.NoError(t, table.TrimBefore(t.Context(), start))
	assert.Equal(t, start, table.Stats().StartOffset)
	assert.Equal(t, []string{"new="}, pairs(t, table.Scan("")))
	cursor, err := table.Cursor("reader")
	require.NoError(t, err)
	assert.Equal(t, store.AtOffset(7), cursor)
	assert.ErrorIs(t, firstError(table.Subscribe(testContext(t), "", store.AtOffset(0))), store.ErrGap)
}

func settingsAreKeptAndChecked(t *testing.T, s subject) {
	cfg := store.Config{KeepHistory: true, RetentionTime: 48 * time.Hour, SegmentBytes: 2 << 20}
	table := openTable(t, s.Store, s.name, &cfg)
	assert.Equal(t, cfg, table.Config())
	_, err := s.Table(s.name, &store.Config{})
	require.ErrorIs(t, err, store.ErrInvalid)
	require.ErrorIs(t, table.Configure(store.Config{MinDirtyRatio: 2}), store.ErrInvalid)

	cfg = store.Config{MinDirtyRatio: 0.25, Compression: "lz4"}
	require.NoError(t, table.Configure(cfg))
	assert.Equal(t, cfg, openTable(t, s.reopen(), s.name, nil).Config())
}

func droppedTableStartsAgainEmpty(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, nil)
	put(t, table, "k", "v")
	_, before := readToEnd(t, table, "", store.Oldest())
	tables, err := s.Tables()
	require.NoError(t, err)
	assert.Contains(t, tables, store.TableInfo{Name: s.name, Partitions: []int{0}})

	require.NoError(t, s.Drop(s.name))
	require.ErrorIs(t, s.Drop(s.name), store.ErrNotFound)
	_, err = table.Put(t.Context(), "k", nil)
	require.ErrorIs(t, err, store.ErrClosed)

	table = openTable(t, s.Store, s.name, nil)
	put(t, table, "l", "w")
	assert.Equal(t, []string{"l=w"}, pairs(t, table.Scan("")))
	assert.ErrorIs(t, firstError(table.Subscribe(testContext(t), "", before)), store.ErrGap)
}

func projectionCountsExactly(t *testing.T, s subject) {
	p := countingProjection(t, s.Store, s.name)
	for range 3 {
		put(t, p.Source, "a", "")
	}
	require.NoError(t, p.CatchUp(t.Context()))
	p = countingProjection(t, s.reopen(), s.name)
	put(t, p.Source, "a", "")
	put(t, p.Source, "b", "")
	require.NoError(t, p.CatchUp(t.Context()))
	assert.Equal(t, []string{"a=4", "b=1"}, pairs(t, p.Target.Scan("")))
}

func aggregateSeesEveryEvent(t *testing.T, s subject) {
	sum := fold.Aggregate[int]{
		Events: openTable(t, s.Store, s.name, &store.Config{KeepHistory: true}), Every: 2,
		Snapshots: openTable(t, s.Store, s.name+".snapshots", nil),
		Apply:     func(n *int, event store.Record) error { *n += len(event.Value); return nil },
	}
	require.NoError(t, kafka.Claim(t.Context(), sum.Snapshots))
	for i := range 5 {
		_, _, err := sum.Execute(t.Context(), "k", func(int) ([]store.Record, error) {
			return []store.Record{{Value: []byte(strings.Repeat("x", i))}}, nil
		})
		require.NoError(t, err)
	}
	n, _, err := sum.Load(t.Context(), "k")
	require.NoError(t, err)
	assert.Equal(t, 0+1+2+3+4, n)
	assert.EqualValues(t, 1, sum.Snapshots.Stats().Keys)
}

func countingProjection(t *testing.T, s *store.Store, name string) *fold.Projection {
	return &fold.Projection{
		Name: "count", Apply: countEvent,
		Source: openTable(t, s, name, &store.Config{KeepHistory: true}), Target: openTable(t, s, name+".counts", nil),
	}
}

func countEvent(tx *fold.Tx, ev store.Event) error {
	old, _ := tx.Get(ev.Key) // A failed read stops the projection by itself.
	n, _ := strconv.Atoi(string(old))
	tx.Put(ev.Key, strconv.AppendInt(nil, int64(n+1), 10))
	return nil
}

// readToEnd returns the changes up to the log's end, and the position there.
func readToEnd(t *testing.T, table *store.Table, prefix string, from store.Position) (changes []string, end store.Position) {
	t.Helper()
	for ev, err := range table.Subscribe(testContext(t), prefix, from) {
		require.NoError(t, err)
		if end = ev.Next; ev.Kind == store.KindCaughtUp {
			break
		}
		if ev.Kind == store.KindPut || ev.Kind == store.KindDelete {
			changes = append(changes, pair(ev.Record))
		}
	}
	return changes, end
}

// firstError returns what ends a subscription.
func firstError(events iter.Seq2[store.Event, error]) error {
	for _, err := range events {
		if err != nil {
			return err
		}
	}
	return nil
}

func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
