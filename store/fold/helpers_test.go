package fold_test

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

const patience = time.Minute

var history = &store.Config{KeepHistory: true}

func TestMain(m *testing.M) {
	runChildIfAsked()
	// msgpack keeps one goroutine for each type of embedded pointer that it has decoded.
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("github.com/vmihailenco/msgpack/v5.cachedValue.func1"))
}

func testContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(tb.Context(), patience)
	tb.Cleanup(cancel)
	return ctx
}

func openStore(tb testing.TB, dir string, opts *store.Options) *store.Store {
	db, err := store.Open(dir, opts)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	return db
}

func newStore(tb testing.TB) *store.Store {
	return openStore(tb, tb.TempDir(), nil)
}

func openTable(tb testing.TB, db *store.Store, name string, cfg *store.Config) *store.Table {
	table, err := db.Table(name, cfg)
	require.NoError(tb, err)
	return table
}

func write(tb testing.TB, table *store.Table, fill func(b *store.Batch)) int64 {
	tb.Helper()
	var batch store.Batch
	fill(&batch)
	offset, err := table.Write(tb.Context(), &batch)
	require.NoError(tb, err)
	return offset
}

// putKeys writes one batch, with each key as its own value.
func putKeys(tb testing.TB, table *store.Table, keys ...string) int64 {
	tb.Helper()
	return write(tb, table, func(b *store.Batch) {
		for _, key := range keys {
			b.Put(key, []byte(key))
		}
	})
}

func increment(tx *fold.Tx, key string) error {
	count, err := tx.Get(key)
	if errors.Is(err, store.ErrNotFound) {
		count = make([]byte, 8)
	} else if err != nil {
		return err
	}
	binary.BigEndian.PutUint64(count, binary.BigEndian.Uint64(count)+1)
	tx.Put(key, count)
	return nil
}

func countByKey(tx *fold.Tx, ev store.Event) error {
	return increment(tx, ev.Key)
}

// newCounter counts the events of each key from table source into table target.
func newCounter(tb testing.TB, db *store.Store) *fold.Projection {
	return &fold.Projection{
		Name:   "counter",
		Source: openTable(tb, db, "source", history),
		Target: openTable(tb, db, "target", nil),
		Apply:  countByKey,
	}
}

func counts(tb testing.TB, table *store.Table, prefix string) map[string]int {
	all := make(map[string]int)
	for r, err := range table.Scan(prefix) {
		require.NoError(tb, err)
		all[r.Key] = int(binary.BigEndian.Uint64(r.Value))
	}
	return all
}

func cursorOffset(tb testing.TB, p *fold.Projection) int64 {
	cursor, err := p.Target.Cursor(p.Name)
	require.NoError(tb, err)
	return cursor.Offset()
}

// start runs p until the test ends or stop is called, which returns Run's error.
func start(t *testing.T, p interface{ Run(context.Context) error }) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- p.Run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}
