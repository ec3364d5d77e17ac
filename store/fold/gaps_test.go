package fold_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// simulatedStore opens a store whose clock and upkeep move only when they are told to.
func simulatedStore(t *testing.T) (*store.Store, *simfs.Clock) {
	disk := simfs.New(1)
	m, err := manager.Open("/db", manager.Options{Env: disk.Start().Env(), Manual: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	return (*store.Store)(m), disk.Clock()
}

func expireTombstones(t *testing.T, events *store.Table, clock *simfs.Clock) {
	require.NoError(t, events.Compact(t.Context()))
	clock.Advance(48 * time.Hour)
	require.NoError(t, events.Compact(t.Context()))
}

// stopAt runs a projection up to the first event of a key.
func stopAt(t *testing.T, p *fold.Projection, key string) {
	stop := errors.New("stop")
	partial := &fold.Projection{Name: p.Name, Source: p.Source, Target: p.Target, Apply: func(tx *fold.Tx, ev store.Event) error {
		if ev.Key == key {
			return stop
		}
		return p.Apply(tx, ev)
	}}
	require.ErrorIs(t, partial.CatchUp(t.Context()), stop)
}

func TestAnExpiredErasureIsAGapOnlyForAProjectionThatBeganBeforeIt(t *testing.T) {
	for _, erasedFirst := range []bool{true, false} {
		db, clock := simulatedStore(t)
		p := newCounter(t, db)
		putKeys(t, p.Source, "erased", "a")
		putKeys(t, p.Source, "b")
		if !erasedFirst {
			stopAt(t, p, "b")
		}
		write(t, p.Source, func(b *store.Batch) { b.Erase("erased") })
		putKeys(t, p.Source, "c")
		stopAt(t, p, "b")
		expireTombstones(t, p.Source, clock)

		err := p.CatchUp(t.Context())
		if erasedFirst {
			require.NoError(t, err)
			require.Equal(t, map[string]int{"a": 1, "b": 1, "c": 1}, counts(t, p.Target, ""))
		} else {
			require.ErrorIs(t, err, store.ErrGap)
		}
	}
}

func TestARebuildFinishesWhileEarlierErasuresExpireOneByOne(t *testing.T) {
	db, clock := simulatedStore(t)
	p := newCounter(t, db)
	const keys = 10
	for i := range keys {
		putKeys(t, p.Source, fmt.Sprint("erased ", i), fmt.Sprint("kept ", i))
	}
	for i := range keys {
		write(t, p.Source, func(b *store.Batch) { b.Erase(fmt.Sprint("erased ", i)) })
		require.NoError(t, p.Source.Compact(t.Context()))
		clock.Advance(time.Hour)
	}
	clock.Advance((24 - keys) * time.Hour)
	for i := range keys {
		stopAt(t, p, fmt.Sprint("kept ", i))
		require.NoError(t, p.Source.Compact(t.Context()))
		clock.Advance(time.Hour)
	}
	require.NoError(t, p.CatchUp(t.Context()))
	require.Len(t, counts(t, p.Target, "kept"), keys)
	require.Empty(t, counts(t, p.Target, "erased"))
}

func TestExecuteDecidesAgainHoweverARivalLeavesTheKeyAbsent(t *testing.T) {
	type account struct{ Events int }
	for name, hide := range map[string]func(*testing.T, *fold.Aggregate[account]){
		"a delete": func(t *testing.T, a *fold.Aggregate[account]) {
			write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
		},
		"an erasure": func(t *testing.T, a *fold.Aggregate[account]) {
			write(t, a.Events, func(b *store.Batch) { b.Erase("k") })
		},
		"a trim": func(t *testing.T, a *fold.Aggregate[account]) {
			require.NoError(t, a.TrimBefore(t.Context(), a.Events.Stats().EndOffset))
		},
		"a delete and a trim": func(t *testing.T, a *fold.Aggregate[account]) {
			write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
			require.NoError(t, a.TrimBefore(t.Context(), a.Events.Stats().EndOffset))
		},
	} {
		t.Run(name, func(t *testing.T) {
			db, _ := simulatedStore(t)
			a := &fold.Aggregate[account]{
				Events:    openTable(t, db, "events", &store.Config{KeepHistory: true, TombstoneRetention: 1<<63 - 1}),
				Snapshots: openTable(t, db, "snapshots", nil),
				Apply:     func(s *account, _ store.Record) error { s.Events++; return nil },
			}
			require.NoError(t, a.TrimBefore(t.Context(), putKeys(t, a.Events, "k")+1))
			var decidedOn []int
			after, _, err := a.Execute(t.Context(), "k", func(s account) ([]store.Record, error) {
				if decidedOn = append(decidedOn, s.Events); len(decidedOn) == 1 {
					putKeys(t, a.Events, "k")
					hide(t, a)
				}
				return []store.Record{{}}, nil
			})
			require.NoError(t, err)
			require.Len(t, decidedOn, 2)
			require.NotEqual(t, decidedOn[0], decidedOn[1])
			require.Equal(t, decidedOn[1]+1, after.Events)
		})
	}
}
