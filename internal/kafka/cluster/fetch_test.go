package cluster

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// brokerBatch has a record at each offset, and spans them all.
func brokerBatch(t *testing.T, leaderEpoch uint32, offsets ...int64) batch.Batch {
	var out batch.Builder
	out.Reset(offsets[0], batch.Gzip)
	for _, offset := range offsets {
		out.Add(&batch.Record{Offset: offset, Key: []byte("k"), Value: []byte("v")})
	}
	b, err := out.Finish()
	require.NoError(t, err)
	binary.BigEndian.PutUint32(b[12:], leaderEpoch)
	return b
}

func answer(data ...batch.Batch) *kmsg.FetchResponseTopicPartition {
	p := kmsg.NewFetchResponseTopicPartition()
	p.RecordBatches = slices.Concat(data...)
	return &p
}

func storedOffsets(t *testing.T, c *chunk) (offsets []int64) {
	var it batch.Records
	for _, e := range c.entries {
		require.True(t, e.Batch.Valid())
		assert.False(t, e.Batch.Transactional())
		assert.Equal(t, batch.NoProducer, e.Batch.Producer())
		for it.Reset(e.Batch); it.Next(); {
			offsets = append(offsets, it.Offset)
		}
		require.NoError(t, it.Err())
	}
	return offsets
}

func TestChunkCountsHolesAndEpochs(t *testing.T) {
	c := &chunk{to: position{1, 0}}
	cut := brokerBatch(t, 3, 11)
	require.NoError(t, c.decode(answer(brokerBatch(t, 0, 0, 1), brokerBatch(t, 3, 5), brokerBatch(t, 3, 6, 9), brokerBatch(t, 3, 10), cut[:len(cut)-1])))
	assert.Equal(t, []int64{1, 5, 6, 9, 10}, storedOffsets(t, c))
	assert.Equal(t, position{11, 3}, c.to)
	assert.Equal(t, []epochChange{{epoch: 3, after: 2, first: 5}}, c.epochs)
	assert.EqualValues(t, 3+2, c.missing)
	assert.EqualValues(t, 10, c.holeEnd)
}

func TestChunkRefusesDamageAndDivergence(t *testing.T) {
	damaged := brokerBatch(t, 0, 0)
	damaged[len(damaged)-1] ^= 1
	require.ErrorIs(t, new(chunk).decode(answer(damaged)), batch.ErrChecksum)

	diverged := answer()
	diverged.DivergingEpoch.Epoch, diverged.DivergingEpoch.EndOffset = 0, 0
	require.ErrorIs(t, new(chunk).decode(diverged), errDiverged)
	outOfRange := answer()
	outOfRange.ErrorCode = kerr.OffsetOutOfRange.Code
	require.ErrorIs(t, new(chunk).decode(outOfRange), errDiverged)
}

func TestAbortedTransactionEndsAtItsMarker(t *testing.T) {
	const control, atAttributes = 0x20, 22
	inTransaction := func(b batch.Batch, producer int64) batch.Batch {
		b.Rebrand(batch.Producer{ID: producer}, true)
		return b
	}
	marker := func(offset, producer int64, kind byte) batch.Batch {
		var out batch.Builder
		out.Reset(offset, batch.None)
		out.Add(&batch.Record{Offset: offset, Key: []byte{0, 0, 0, kind}})
		b, err := out.Finish()
		require.NoError(t, err)
		b[atAttributes] |= control
		return inTransaction(b, producer)
	}
	p := answer(
		inTransaction(brokerBatch(t, 0, 0), 7), marker(1, 7, 1),
		inTransaction(brokerBatch(t, 0, 2), 7), inTransaction(brokerBatch(t, 0, 3), 8), brokerBatch(t, 0, 4),
		inTransaction(brokerBatch(t, 0, 5), 7), marker(6, 7, 0), inTransaction(brokerBatch(t, 0, 7), 7),
	)
	p.AbortedTransactions = []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 7, FirstOffset: 2}}
	c := new(chunk)
	require.NoError(t, c.decode(p))
	assert.Equal(t, []int64{0, 3, 4, 7}, storedOffsets(t, c))
	assert.Zero(t, c.missing)
}

func TestChunkOfARealConfigTopicHasEveryRecord(t *testing.T) {
	segments, err := filepath.Glob(filepath.Join(testutil.SharedData(t, "kafka-real/connect-configs-0"), "*.log"))
	require.NoError(t, err)
	var files [][]byte
	for _, path := range segments {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		files = append(files, data)
	}
	log, records := bytes.Join(files, nil), 0
	for rest := log; len(rest) > 0; rest = rest[batch.Batch(rest).Size():] {
		if b := batch.Batch(rest); !b.Control() {
			records += int(b.Count())
		}
	}
	c := &chunk{to: position{0, noEpoch}}
	require.NoError(t, c.decode(answer(log)))
	require.NotZero(t, records)
	assert.Len(t, storedOffsets(t, c), records)
}
