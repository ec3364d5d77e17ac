package batch

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// FuzzBatch feeds the parser batches whose length and checksum are right and whose rest is not.
func FuzzBatch(f *testing.F) {
	for codec := None; codec <= Zstd; codec++ {
		var w Builder
		w.Reset(7, codec)
		w.Add(&Record{Offset: 7, Time: 1e12, Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 9)})
		w.Add(&Record{Offset: 8, Time: -1, Key: []byte("gone"), Headers: EraseHeaders})
		w.Add(&Record{Offset: 11, Value: []byte{}, Headers: Headers(nil).Add("a", []byte("b")).Add("", nil)})
		b, err := w.Finish()
		require.NoError(f, err)
		f.Add([]byte(b))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, err := Parse(data); err == nil {
			require.Equal(t, b.Size(), int64(len(b)))
		}
		if len(data) < HeaderSize {
			return
		}
		forged := Batch(bytes.Clone(data))
		be.PutUint32(forged[atLength:], uint32(len(forged)-atLeaderEpoch))
		forged.seal()
		b, err := Parse(forged)
		if err != nil {
			require.NotErrorIs(t, err, ErrChecksum)
			return
		}
		if decompressesWithinLimits(t, b) {
			survivesRewriting(t, b)
		}
	})
}

func decompressesWithinLimits(t *testing.T, b Batch) bool {
	const limit = 1 << 20
	allowed := int64(32<<20 + 8*len(b)) // lz4 has two buffers of up to 8 MiB
	if b.Codec() == Zstd {
		allowed += 2 * maxZstdWindow
	}
	var payload []byte
	var err error
	testutil.AllocatesAtMost(t, allowed, func() { payload, err = b.PayloadWithin(nil, limit) })
	if err != nil {
		require.ErrorIs(t, err, ErrMalformed)
	}
	require.LessOrEqual(t, len(payload), max(limit, len(b)))
	return err == nil
}

// survivesRewriting checks that the cleaner would keep the meaning of whatever the reader accepts.
func survivesRewriting(t *testing.T, b Batch) {
	records, err := decodeEvery(b)
	if err != nil {
		require.ErrorIs(t, err, ErrMalformed)
		return
	}
	require.Len(t, records, int(b.Count()))
	var w Builder
	w.Rewrite(b)
	for i := range records {
		w.Add(&records[i])
	}
	rewritten, err := w.Finish()
	require.NoError(t, err)
	rewritten, err = Parse(rewritten)
	require.NoError(t, err)
	again, err := decodeEvery(rewritten)
	require.NoError(t, err)
	require.Equal(t, records, again)
}

func decodeEvery(b Batch) (records []Record, err error) {
	var it Records
	for it.Reset(b); it.Next(); {
		records = append(records, it.Record)
	}
	return records, it.Err()
}
