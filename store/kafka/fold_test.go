package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/typed"
)

func consumerResumesAtItsCursor(t *testing.T, s subject) {
	var got []string
	failed := false
	consume := func(table *store.Table, last string) {
		ctx, stop := context.WithTimeout(t.Context(), patience)
		defer stop()
		c := fold.Consumer{Name: "mail", Source: table, Cursors: table, Handle: func(_ context.Context, events []store.Event) error {
			if !failed {
				failed = true
				return errors.New("no route")
			}
			for _, ev := range events {
				got = append(got, ev.Key)
			}
			if got[len(got)-1] == last {
				stop()
			}
			return nil
		}}
		require.ErrorIs(t, c.Run(ctx), context.Canceled)
	}
	table := openTable(t, s.Store, s.name, nil)
	put(t, table, "a", "")
	put(t, table, "b", "")
	consume(table, "b")
	table = openTable(t, s.reopen(), s.name, nil)
	put(t, table, "c", "")
	consume(table, "c")
	assert.Equal(t, []string{"a", "b", "c"}, got)
}

func mirrorFollowsAReset(t *testing.T, s subject) {
	table := openTable(t, s.Store, s.name, &store.Config{KeepHistory: true})
	rank := &fold.Projection{Name: "rank", Source: table, Target: table, Prefix: "event/", Apply: func(tx *fold.Tx, ev store.Event) error {
		earlier := 0
		for _, err := range tx.ScanWith(store.ScanOptions{Prefix: "rank/", KeysOnly: true}) {
			if err != nil {
				return err
			}
			earlier++
		}
		tx.Put("rank/"+string(ev.Value), fmt.Append(nil, earlier))
		return nil
	}}
	ranks := &fold.Mirror[int]{Source: table, Prefix: "rank/", Codec: typed.JSON}
	ctx, stop := context.WithTimeout(t.Context(), patience)
	var running sync.WaitGroup
	running.Go(func() { _ = ranks.Run(ctx) }) // Wait reports whatever stops it.
	defer running.Wait()
	defer stop()
	expect := func(want map[string]int) {
		require.NoError(t, ranks.Wait(ctx, put(t, table, "other", "")))
		got, err := ranks.Snapshot()
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}

	put(t, table, "event/1", "ann")
	put(t, table, "event/2", "bob")
	for range 2 {
		require.NoError(t, rank.CatchUp(ctx))
		expect(map[string]int{"rank/ann": 0, "rank/bob": 1})
		require.NoError(t, rank.Reset(ctx, "rank/"))
		expect(map[string]int{})
	}
}
