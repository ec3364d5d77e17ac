package kafka_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func leaseExpiresAndIsDeleted(t *testing.T, s subject) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	table := openTable(t, s.Store, s.name, &store.Config{Compression: "zstd"})
	held, err := table.PutFor(ctx, "held", []byte("a"), time.Hour)
	require.NoError(t, err)
	_, err = table.PutFor(ctx, "lapsed", []byte("a"), 50*time.Millisecond)
	require.NoError(t, err)
	for event, err := range table.Subscribe(ctx, "", store.Oldest()) {
		require.NoError(t, err)
		if event.Kind == store.KindDelete {
			require.True(t, event.Key == "lapsed" && event.Expired, "%+v", event)
			break
		}
	}
	take := func(key string) error {
		var b store.Batch
		b.Expect(key, store.Absent)
		b.Add(store.Record{Key: key, Value: []byte("b"), Expires: time.Now().Add(time.Hour)})
		_, err := table.Write(ctx, &b)
		return err
	}
	require.NoError(t, take("lapsed"))
	var conflict *store.ConflictError
	require.ErrorAs(t, take("held"), &conflict)
	assert.Equal(t, store.ConflictError{Key: "held", Want: store.Absent, Got: held}, *conflict)
	assert.Equal(t, []string{"lapsed=b", "lapsed deleted", "lapsed=a"}, pairs(t, table.HistoryBefore("lapsed", math.MaxInt64)))
}

func prefixIsDeleted(t *testing.T, s subject) {
	table, err := s.EnsureTable(s.name, &store.Config{MaxCompactionLag: time.Hour})
	require.NoError(t, err)
	for _, key := range []string{"a/1", "a/2", "a0", "b"} {
		put(t, table, key, "v")
	}
	table, err = s.reopen().EnsureTable(s.name, &store.Config{MaxCompactionLag: time.Minute})
	require.NoError(t, err)
	assert.Equal(t, time.Hour, table.Config().MaxCompactionLag)
	n, err := table.DeletePrefix(t.Context(), "a/")
	require.NoError(t, err)
	assert.EqualValues(t, 2, n)
	assert.Equal(t, []string{"b=v", "a0=v"}, pairs(t, table.ScanWith(store.ScanOptions{Reverse: true})))
}
