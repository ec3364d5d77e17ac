package main

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func open(t *testing.T, dir string, cfg *store.Config) (*store.Store, *configs) {
	db, err := store.Open(dir, nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	table, err := db.Table("configs", cfg)
	require.NoError(t, err)
	return db, newConfigs(table)
}

// replay is what a worker that starts now sees.
func replay(t *testing.T, table *store.Table) (seen map[string]Connector) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	worker := newWorker(table, func(connectors map[string]Connector) {
		seen = connectors
		stop()
	})
	require.ErrorIs(t, worker.Run(ctx), context.Canceled)
	return seen
}

func TestProgramShowsEachChangeToTheWorker(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, t.TempDir()))
	require.Equal(t, `add shop:    the worker runs shop.orders shop.items shop.stock
add crm:     the worker runs crm.leads shop.orders shop.items shop.stock
shrink shop: the worker runs crm.leads shop.orders
remove crm:  the worker runs shop.orders
`, out.String())
}

func TestCompactionKeepsTheConfigurationAndOrphansNoTask(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	db, c := open(t, dir, nil)
	must := func(_ int64, err error) { require.NoError(t, err) }

	kept := forTables("a", "b")
	must(c.put(ctx, "kept", Connector{Config: kept.Config}))
	must(c.put(ctx, "kept", forTables("a", "b", "c")))
	must(c.put(ctx, "kept", kept))
	must(c.put(ctx, "kept2", forTables("x", "y")))
	// In Kafka Connect this last config record, once compacted, follows the commit of its own tasks.
	kept.Config["poll.ms"] = "500"
	must(c.typed.Put(ctx, configKey("kept"), kept.Config))
	must(c.remove(ctx, "kept2"))

	want := map[string]Connector{"kept": kept}
	require.Equal(t, want, replay(t, c.table))
	before := c.table.Stats().Bytes
	require.NoError(t, c.table.Compact(ctx))
	require.Less(t, c.table.Stats().Bytes, before)
	require.Equal(t, want, replay(t, c.table))

	require.NoError(t, db.Close())
	_, c = open(t, dir, nil)
	require.Equal(t, want, replay(t, c.table))
	var keys []string
	for r, err := range c.table.Scan("") {
		require.NoError(t, err)
		keys = append(keys, r.Key)
	}
	require.Equal(t, []string{"kept/config", "kept/task/0", "kept/task/1"}, keys)
}

func TestWorkersNeverSeeHalfAChange(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	_, c := open(t, dir, &store.Config{SegmentBytes: 4 << 10})
	follower, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer follower.Close()
	followed, err := follower.Table("configs", nil)
	require.NoError(t, err)

	var workers, writers sync.WaitGroup
	for _, table := range []*store.Table{c.table, followed} {
		workers.Go(func() { checkUntilDone(ctx, t, table) })
	}
	for writer := range 3 {
		writers.Go(func() {
			for round := range 40 {
				var tables []string
				for n := range 1 + (writer+round)%5 {
					tables = append(tables, fmt.Sprintf("t%d-%d-%d", writer, round, n))
				}
				_, err := c.put(ctx, "contended", forTables(tables...))
				assert.NoError(t, err)
				if round%8 == 0 {
					assert.NoError(t, c.table.Compact(ctx))
				}
			}
		})
	}
	writers.Wait()
	_, err = c.put(ctx, "done", forTables("last"))
	assert.NoError(t, err)
	workers.Wait()
}

func checkUntilDone(ctx context.Context, t *testing.T, table *store.Table) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	worker := newWorker(table, func(connectors map[string]Connector) {
		for _, connector := range connectors {
			assert.Equal(t, forTables(strings.Split(connector.Config["tables"], ",")...), connector)
		}
		if _, done := connectors["done"]; done {
			stop()
		}
	})
	assert.ErrorIs(t, worker.Run(ctx), context.Canceled)
}

func TestNameWithASlashIsRefused(t *testing.T) {
	_, c := open(t, t.TempDir(), nil)
	_, err := c.put(t.Context(), "shop/task", forTables("a"))
	require.ErrorIs(t, err, store.ErrInvalid)
	require.Empty(t, replay(t, c.table))
}
