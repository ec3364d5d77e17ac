package fold_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

func copyEvent(tx *fold.Tx, ev store.Event) error {
	tx.Put(ev.Key, ev.Value)
	return nil
}

// storedBatches returns the keys of each batch in table.
func storedBatches(t *testing.T, table *store.Table) (batches [][]string) {
	var keys []string
	for ev, err := range table.Subscribe(t.Context(), "", store.Oldest()) {
		require.NoError(t, err)
		if ev.Kind == store.KindCaughtUp {
			break
		}
		if ev.Kind != store.KindPut {
			continue
		}
		keys = append(keys, ev.Key)
		if !ev.More {
			batches = append(batches, keys)
			keys = nil
		}
	}
	return batches
}

// A table with Target's settings is the judge of what fits, so the test needs no sums of its own.
func TestASourceBatchIsSplitOnlyIfTargetRefusesItAlone(t *testing.T) {
	const limit, roomForCursor = 2048, 80
	for _, compression := range []string{"none", "snappy"} {
		t.Run(compression, func(t *testing.T) {
			rng, db := rand.New(rand.NewPCG(testutil.Seed(t), 0)), newStore(t)
			cfg := store.Config{KeepHistory: true, FlushRecords: 1 << 20, Compression: compression}
			p := &fold.Projection{Name: "p", Source: openTable(t, db, "source", &cfg), Apply: copyEvent}
			cfg.MaxBatchBytes = limit
			p.Target = openTable(t, db, "target", &cfg)
			cfg.MaxBatchBytes -= roomForCursor
			judge := openTable(t, db, "judge", &cfg)

			var all []string
			var fitting [][]string
			for range 150 {
				var batch store.Batch
				first, size := len(all), 1<<rng.IntN(9)
				for range 1 + rng.IntN(1<<rng.IntN(8)) {
					all = append(all, fmt.Sprint(len(all)))
					batch.Put(all[len(all)-1], make([]byte, rng.IntN(size)))
				}
				_, err := p.Source.Write(t.Context(), &batch)
				require.NoError(t, err)
				if _, err := judge.Write(t.Context(), &batch); err == nil {
					fitting = append(fitting, all[first:])
				}
			}
			require.NotEmpty(t, fitting)

			require.NoError(t, p.CatchUp(testContext(t)))
			commits := storedBatches(t, p.Target)
			require.Equal(t, all, slices.Concat(commits...))
			for _, keys := range fitting {
				i := slices.IndexFunc(commits, func(commit []string) bool { return slices.Contains(commit, keys[0]) })
				require.Contains(t, commits[i], keys[len(keys)-1], "the batch that starts with key %s was split", keys[0])
			}
		})
	}
}

func TestASourceBatchWhoseLaterEventsShrinkItsWritesStaysWhole(t *testing.T) {
	p := newCounter(t, newStore(t))
	require.NoError(t, p.Target.Configure(store.Config{MaxBatchBytes: 2048}))
	p.Apply = copyEvent
	write(t, p.Source, func(b *store.Batch) {
		b.Put("a", make([]byte, 1500))
		b.Put("b", make([]byte, 1500))
		b.Put("a", nil)
	})
	require.NoError(t, p.CatchUp(testContext(t)))
	require.Equal(t, [][]string{{"a", "b"}}, storedBatches(t, p.Target))
}

func TestASourceBatchThatCannotFitIsNotHeldInMemory(t *testing.T) {
	p := newCounter(t, newStore(t))
	require.NoError(t, p.Target.Configure(store.Config{Compression: "lz4", FlushRecords: 1 << 20}))
	value, mostHeld := make([]byte, 4<<20), int64(0)
	p.Apply = func(tx *fold.Tx, ev store.Event) error {
		mostHeld = max(mostHeld, ev.Offset+1-cursorOffset(t, p))
		tx.Put(fmt.Sprint(ev.Offset), value)
		return nil
	}
	putKeys(t, p.Source, slices.Repeat([]string{"k"}, 24)...)
	require.NoError(t, p.CatchUp(testContext(t)))
	require.EqualValues(t, 24, p.Target.Stats().Keys)
	require.LessOrEqual(t, mostHeld*int64(len(value)), int64(64<<20))
}
