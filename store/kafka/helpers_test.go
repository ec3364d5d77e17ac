package kafka_test

import (
	"fmt"
	"iter"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// patience bounds a wait for something that must happen, on a machine that may be very busy.
const patience = 90 * time.Second

var (
	names      atomic.Int64
	notInTopic = regexp.MustCompile(`[^a-zA-Z0-9]+`)
)

// newName returns a table name that no other test has, since they share a cluster.
func newName(tb testing.TB) string {
	return fmt.Sprint(notInTopic.ReplaceAllString(tb.Name(), "-"), "-", names.Add(1))
}

func openTable(tb testing.TB, s *store.Store, name string, cfg *store.Config) *store.Table {
	tb.Helper()
	table, err := s.Table(name, cfg)
	require.NoError(tb, err)
	return table
}

func put(tb testing.TB, table *store.Table, key, value string) int64 {
	tb.Helper()
	offset, err := table.Put(tb.Context(), key, []byte(value))
	require.NoError(tb, err)
	return offset
}

func pair(r store.Record) string {
	if r.Deleted {
		return r.Key + " deleted"
	}
	return r.Key + "=" + string(r.Value)
}

func pairs(tb testing.TB, records iter.Seq2[store.Record, error]) (all []string) {
	tb.Helper()
	for r, err := range records {
		require.NoError(tb, err)
		all = append(all, pair(r))
	}
	return all
}
