package store_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/archive"
)

// releasedTable is what was written to a table in testdata, as noted when it was written.
type releasedTable struct {
	Config   store.Config
	Start    int64
	Records  []store.Record // all that the log has
	Cursor   store.Position // stored under the name "reader"
	Position store.Position // taken before the last batch
}

// The stores in testdata stand for users' data. If one does not open whole, the code is wrong: never
// write that store again.
func TestAStoreOfFormat1OpensWhole(t *testing.T) { checkReleasedStore(t, "testdata/format1") }

// This store's writer got SIGKILL. Every table has records beyond its key snapshot. One also has zeros
// after its last batch, one has unsynced batches, one a pending erasure, and one a cleaning under way.
func TestAKilledStoreOfFormat1OpensWhole(t *testing.T) {
	checkReleasedStore(t, "testdata/format1-killed")
}

// This store has runs and locators, expiring keys, a zstd batch in pieces, a trim and a consumer group's commit.
func TestAStoreOfFormat2OpensWhole(t *testing.T) { checkReleasedStore(t, "testdata/format2") }

// The archive is of that store, and has a base and later shipments.
func TestAReleasedArchiveRestoresWhole(t *testing.T) {
	source, dir := t.TempDir(), t.TempDir()
	require.NoError(t, os.CopyFS(source, os.DirFS("testdata/format2-archive")))
	a, err := archive.Dir(source)
	require.NoError(t, err)
	_, err = a.Restore(background, dir, time.Time{})
	require.NoError(t, err)
	checkStoreIn(t, dir, "testdata/format2.json")
}

func checkReleasedStore(t *testing.T, source string) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(source)))
	checkStoreIn(t, dir, source+".json")
}

func checkStoreIn(t *testing.T, dir, notes string) {
	text, err := os.ReadFile(notes)
	require.NoError(t, err)
	var want map[string]releasedTable
	require.NoError(t, json.Unmarshal(text, &want))

	eachTable := func(opts store.Options, use func(*store.Table, releasedTable)) {
		db, err := store.Open(dir, &opts)
		require.NoError(t, err)
		tables, err := db.Tables()
		require.NoError(t, err)
		require.Len(t, tables, len(want))
		for _, info := range tables {
			table, err := db.Table(info.Name, nil)
			require.NoError(t, err)
			use(table, want[info.Name])
		}
		require.NoError(t, db.Close())
	}
	// A cleaner that may read one byte a second removes no overwritten record before it has been checked.
	for _, opts := range []store.Options{{ReadOnly: true}, {CleanerRate: 1}} {
		eachTable(opts, func(table *store.Table, want releasedTable) { want.check(t, table) })
	}
	eachTable(store.Options{}, func(table *store.Table, want releasedTable) {
		end := table.Stats().EndOffset
		offset, err := table.Put(background, "new", nil)
		require.NoError(t, err)
		require.Equal(t, end, offset)
		require.NoError(t, table.Compact(background))
	})
}

func (want releasedTable) check(t *testing.T, table *store.Table) {
	from := func(p store.Position) (records []store.Record) {
		events, err := untilCaughtUp(table, "", p)
		require.NoError(t, err)
		for _, e := range events {
			if e.Kind == store.KindPut || e.Kind == store.KindDelete {
				records = append(records, e.Record)
			}
		}
		return records
	}
	require.Equal(t, want.Config, table.Config())
	require.Equal(t, want.Start, table.Stats().StartOffset)
	require.Equal(t, want.Records, from(store.Oldest()))
	require.Equal(t, want.Records[len(want.Records)-2:], from(want.Position))
	cursor, err := table.Cursor("reader")
	require.NoError(t, err)
	require.Equal(t, want.Cursor, cursor)
	require.Equal(t, want.Records[len(want.Records)-3:], from(cursor))

	values := map[string]string{}
	for _, r := range want.Records {
		history := slices.DeleteFunc(slices.Clone(want.Records), func(other store.Record) bool { return other.Key != r.Key })
		require.Equal(t, history, recordsOf(t, table.History(r.Key, 0)))
		if values[r.Key] = string(r.Value); r.Deleted {
			delete(values, r.Key)
		}
	}
	require.Equal(t, values, valuesOf(t, table.Scan("")))
}
