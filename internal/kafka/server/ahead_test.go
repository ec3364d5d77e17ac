package server

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/store"
)

func TestCheckingAheadStopsAtDamage(t *testing.T) {
	n := startNode(t)
	table := n.table("t", &store.Config{KeepHistory: true})
	for _, value := range []string{"first.", "second", "third.", "fourth"} {
		put(t, table, "k", value+strings.Repeat(".", 2*minSendfile))
	}
	require.NoError(t, table.Compact(t.Context()))
	data := n.damage("third.", "thirt.")

	n = n.restart()
	w, size := n.dial(), batch.Batch(data).Size()
	assert.Equal(t, data[:size], w.fetch(fetchOf("t", 0, int32(size))).RecordBatches)
	w.requireOpen() // Its answer comes after the check.
	served, state, err := n.catalog.pin("t", 0)
	require.NoError(t, err)
	defer state.Release()
	until, _ := served.clean.from(state, state.Set.Segments[0], 0)
	assert.EqualValues(t, 2, until.Offset, "the second batch is checked before it is asked for")

	assert.Equal(t, data[size:2*size], w.fetch(fetchOf("t", 1, 1<<20)).RecordBatches)
	damaged := w.fetch(fetchOf("t", 2, 1<<20))
	assert.Equal(t, kerr.CorruptMessage.Code, damaged.ErrorCode)
	assert.Empty(t, damaged.RecordBatches)
}
