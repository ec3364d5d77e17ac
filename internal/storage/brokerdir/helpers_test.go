package brokerdir_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func openReadOnly(t *testing.T, dir string) *store.Store {
	t.Helper()
	s, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

func openPartition(t *testing.T, s *store.Store, name string, n int) *store.Table {
	t.Helper()
	table, err := s.Partition(name, n, nil)
	require.NoError(t, err)
	return table
}

// changes returns the puts and deletes from a position to the log's end, and the position there.
func changes(table *store.Table, from store.Position) (records []store.Record, next store.Position, err error) {
	for event, err := range table.Subscribe(context.Background(), "", from) {
		if err != nil || event.Kind == store.KindCaughtUp {
			return records, event.Next, err
		}
		if event.Kind == store.KindPut || event.Kind == store.KindDelete {
			records = append(records, event.Record)
		}
	}
	return records, next, nil
}

func allRecords(t *testing.T, table *store.Table) []store.Record {
	t.Helper()
	records, _, err := changes(table, store.Oldest())
	require.NoError(t, err)
	return records
}

func offsetsOf(records []store.Record) []int64 {
	offsets := []int64{}
	for _, r := range records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// A state is each live key's value.
type state map[string]string

func (s state) apply(records ...store.Record) state {
	for _, r := range records {
		if r.Deleted {
			delete(s, r.Key)
		} else if !r.NoKey {
			s[r.Key] = string(r.Value)
		}
	}
	return s
}

func stateOf(t require.TestingT, table *store.Table) state {
	s := state{}
	for r, err := range table.Scan("") {
		require.NoError(t, err)
		s.apply(r)
	}
	return s
}

// contents returns the files that match a pattern, by name.
func contents(t *testing.T, pattern string) map[string][]byte {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	require.NoError(t, err)
	files := map[string][]byte{}
	for _, path := range paths {
		files[filepath.Base(path)], err = os.ReadFile(path)
		require.NoError(t, err)
	}
	return files
}

func segmentName(base int64, suffix string) string { return fmt.Sprintf("%020d%s", base, suffix) }
