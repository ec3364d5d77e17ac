package batch_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// outsideRecords decodes a batch with franz-go alone.
func outsideRecords(t *testing.T, data []byte) (records []batch.Record) {
	var b kmsg.RecordBatch
	require.NoError(t, b.ReadFrom(data))
	require.EqualValues(t, 2, b.Magic)
	payload, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&7))
	require.NoError(t, err)
	for range b.NumRecords {
		var r kmsg.Record
		require.NoError(t, r.ReadFrom(payload))
		payload = payload[len(r.AppendTo(nil)):]
		record := batch.Record{Offset: b.FirstOffset + int64(r.OffsetDelta), Time: b.FirstTimestamp + r.TimestampDelta64, Key: r.Key, Value: r.Value}
		if b.Attributes&8 != 0 {
			record.Time = b.MaxTimestamp
		}
		for _, h := range r.Headers {
			record.Headers = record.Headers.Add(h.Key, h.Value)
		}
		records = append(records, record)
	}
	require.Empty(t, payload)
	return records
}

func ourRecords(t *testing.T, data []byte) (records []batch.Record) {
	b, err := batch.Parse(data)
	require.NoError(t, err)
	var it batch.Records
	for it.Reset(b); it.Next(); {
		records = append(records, it.Record)
	}
	require.NoError(t, it.Err())
	return records
}

func TestAnOutsideDecoderReadsOurBatchesInEveryCodec(t *testing.T) {
	want := []batch.Record{
		{Offset: 1 << 40, Time: 1_700_000_000_000, Key: []byte("k"), Value: bytes.Repeat([]byte("long "), 30_000)},
		{Offset: 1<<40 + 1, Time: -5, Key: []byte{}, Value: []byte{}, Headers: batch.Headers(nil).Add("h", nil).Add("h", []byte{})},
		{Offset: 1<<40 + 7, Time: 1_800_000_000_000},
	}
	for codec := batch.None; codec <= batch.Zstd; codec++ {
		var builder batch.Builder
		builder.Reset(1<<40, codec)
		for i := range want {
			builder.Add(&want[i])
		}
		b, err := builder.Finish()
		require.NoError(t, err)
		require.Equal(t, codec, b.Codec())
		require.Equal(t, want[2].Time, b.MaxTime())
		require.Equal(t, want[2].Offset, b.LastOffset())
		require.Equal(t, want, outsideRecords(t, b), codec)
		require.Equal(t, want, ourRecords(t, b), codec)
		if codec != batch.None {
			_, err = b.PayloadWithin(nil, 100_000)
			require.ErrorIs(t, err, batch.ErrPayloadLimit, codec)
		}
	}
}

func TestWeReadWhatRealBrokersWrote(t *testing.T) {
	for name, want := range map[string][2]int{ // batches and records
		"connect-configs-0": {45, 54}, "streams-changelog-lz4-0": {11, 11}, "log-append-time-lz4-0": {11, 22},
		"purchases-snappy-0": {9, 9}, "offsets-compacted-17": {3, 4}, "offsets-mid-swap-13": {37, 38},
		"kraft-control-0": {506, 510}, "three-segments-0": {882, 882},
	} {
		files, err := filepath.Glob(filepath.Join(testutil.SharedData(t, "kafka-real/"+name), "*.log"))
		require.NoError(t, err)
		var got [2]int
		for _, file := range files {
			data, err := os.ReadFile(file)
			require.NoError(t, err)
			for len(data) > 0 {
				records := ourRecords(t, data)
				require.Equal(t, outsideRecords(t, batch.First(data)), records)
				got, data = [2]int{got[0] + 1, got[1] + len(records)}, data[len(batch.First(data)):]
			}
		}
		require.Equal(t, want, got, name)
	}
}
