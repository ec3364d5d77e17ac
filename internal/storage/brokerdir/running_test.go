//go:build unix

// Windows would not let these tests replace a file that a reader has open.

package brokerdir_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func caughtUp(t *testing.T, table *store.Table) store.Position {
	t.Helper()
	_, next, err := changes(table, store.Oldest())
	require.NoError(t, err)
	return next
}

func requireChanges(t *testing.T, table *store.Table, from store.Position, want ...int64) {
	t.Helper()
	records, _, err := changes(table, from)
	require.NoError(t, err)
	require.Equal(t, append([]int64{}, want...), offsetsOf(records))
}

func requireGap(t *testing.T, table *store.Table, from store.Position) {
	t.Helper()
	_, _, err := changes(table, from)
	require.ErrorIs(t, err, store.ErrGap)
}

// afterFirst is where a reader from Oldest is once it has had one record.
func afterFirst(t *testing.T, table *store.Table) store.Position {
	for event, err := range table.Subscribe(t.Context(), "", store.Oldest()) {
		require.NoError(t, err)
		if event.Kind == store.KindPut {
			return event.Next
		}
	}
	return store.Position{}
}

func TestATransactionShowsOnceItIsCommitted(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "a=1"), inTransaction(7, plain(t, 1, "a=aborted")), inTransaction(8, plain(t, 2, "b=2")))
	table := d.open()
	d.segment(3, plain(t, 3, "c=3"), inTransaction(7, plain(t, 4, "c")), marker(t, 5, 8, commit))
	require.Equal(t, state{"a": "1"}, stateOf(t, table))

	d.append(3, marker(t, 6, 7, abort), inTransaction(7, plain(t, 7, "d=4")))
	require.Equal(t, state{"a": "1", "b": "2", "c": "3"}, stateOf(t, table))
	d.append(3, marker(t, 8, 7, commit))
	requireChanges(t, table, store.Oldest(), 0, 2, 3, 7)
	requireChanges(t, d.open(), store.Oldest(), 0, 2, 3, 7)
}

func TestALogThatIsCutAndWrittenAgainIsAnotherHistory(t *testing.T) {
	d := newDisk(t)
	kept := plain(t, 0, "a=1")
	d.segment(0, kept, plain(t, 1, "b=2"))
	table := d.open()
	before, after := afterFirst(t, table), caughtUp(t, table)

	d.writeAt(0, len(kept), ledBy(1, plain(t, 1, "c=3")))
	for _, table := range []*store.Table{table, d.open()} {
		require.Equal(t, state{"a": "1", "c": "3"}, stateOf(t, table))
		requireGap(t, table, after)
		requireChanges(t, table, before, 1)
	}
	require.NoError(t, os.Truncate(d.path(segmentName(0, ".log")), int64(len(kept))))
	require.Equal(t, state{"a": "1"}, stateOf(t, table))
}

func TestALogThatIsRewrittenWithNoElectionIsAnotherHistory(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "a=1"))
	table := d.open()
	end := caughtUp(t, table)
	d.writeAt(0, 0, plain(t, 0, "b=1"), plain(t, 1, "c=1"))
	require.Equal(t, state{"b": "1", "c": "1"}, stateOf(t, table))
	requireGap(t, table, end)

	d.segment(0, plain(t, 0, "d=1"), plain(t, 1, "e=1")) // by a broker too old for topic ids
	require.Equal(t, state{"d": "1", "e": "1"}, stateOf(t, table))
}

func TestATopicMadeAnewIsAnotherHistory(t *testing.T) {
	d := newDisk(t)
	d.segment(0)
	table := d.open() // A broker names the topic some time after it makes the segment.
	empty := caughtUp(t, table)
	d.replace("partition.metadata", []byte("version: 0\ntopic_id: first"))
	d.append(0, plain(t, 0, "a=1"))
	requireChanges(t, table, empty, 0)
	old := caughtUp(t, table)

	d.replace("partition.metadata", []byte("version: 0\ntopic_id: second"))
	d.segment(0, plain(t, 0, "b=2"))
	require.Equal(t, state{"b": "2"}, stateOf(t, table))
	requireGap(t, table, old)
}

func TestAReaderAtTheEndOutlivesRetentionAndElections(t *testing.T) {
	d := newDisk(t)
	d.segment(0, ledBy(3, plain(t, 0, "a=1", "b=2")))
	table := d.open()
	behind, end := afterFirst(t, table), caughtUp(t, table)

	d.replace("leader-epoch-checkpoint", []byte("0\n1\n3 2\n"))
	d.segment(2, ledBy(4, plain(t, 2, "c=3")))
	d.remove(0)
	for _, table := range []*store.Table{table, d.open()} {
		require.Equal(t, state{"c": "3"}, stateOf(t, table))
		requireChanges(t, table, end, 2)
		requireGap(t, table, behind)
	}
}

func TestCleaningIsAGapOnlyWhereATombstoneMayHaveGone(t *testing.T) {
	d := newDisk(t)
	d.replace("partition.metadata", []byte("version: 0\ntopic_id: first"))
	put, deleted, newer := plain(t, 0, "a=1"), plain(t, 1, "a"), plain(t, 3, "b=2")
	d.segment(0, put, deleted, plain(t, 2, "b=1"), newer)
	d.segment(4, plain(t, 4, "c=1"))
	table := d.open()
	sawPut, end := afterFirst(t, table), caughtUp(t, table)

	d.segment(0, put, deleted, newer)
	d.checkpoint("cleaner", 4)
	requireChanges(t, table, sawPut, 1, 3, 4)
	requireGap(t, d.open(), sawPut) // A new reader cannot know what offset 2 was.

	late := d.open()
	lateSawPut := afterFirst(t, late)
	d.segment(5, plain(t, 5, "c=2"))
	d.segment(0, newer)
	d.checkpoint("cleaner", 5)
	requireGap(t, table, sawPut)
	requireGap(t, late, lateSawPut)
	requireGap(t, d.open(), lateSawPut)
	requireChanges(t, table, end, 5)
	require.Equal(t, state{"b": "2", "c": "2"}, stateOf(t, table))
}

func TestATombstoneThatCameAndWentUnseenIsAGap(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "a=1"))
	table := d.open()
	end := caughtUp(t, table)
	d.segment(3)
	d.segment(0, plain(t, 2, "b=1"))
	require.Equal(t, state{"b": "1"}, stateOf(t, table))
	requireGap(t, table, end)
}

func TestThePastOfACompactedTopicIsAGap(t *testing.T) {
	d := newDisk(t)
	d.segment(0, plain(t, 0, "a=1", "b=1", "a=2"))
	d.segment(3, plain(t, 3, "a=3", "a=4"))
	table := d.open()
	valueAt := func(at store.Position) (string, error) {
		view, err := table.View(at)
		if err != nil {
			return "", err
		}
		defer view.Close()
		r, err := view.Get("a")
		return string(r.Value), err
	}
	value, err := valueAt(store.AtOffset(2))
	require.NoError(t, err)
	require.Equal(t, "1", value)

	d.segment(0, plain(t, 1, "b=1", "a=2"))
	d.checkpoint("cleaner", 3)
	for _, at := range []store.Position{store.AtOffset(2), store.AtTime(time.UnixMilli(1))} {
		_, err = valueAt(at)
		require.ErrorIs(t, err, store.ErrGap)
	}
	for _, at := range []store.Position{store.AtOffset(4), store.AtTime(time.UnixMilli(3))} {
		value, err = valueAt(at)
		require.NoError(t, err)
		require.Equal(t, "3", value)
	}
}
