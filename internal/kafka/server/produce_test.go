package server

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/store"
)

func TestWhatFranzGoProducesIsTheState(t *testing.T) {
	n, ctx := startNode(t), patientContext(t)
	compressions := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	for i, compression := range compressions {
		topic, value := codecs[i].String(), bytes.Repeat([]byte("value "), 100)
		table := n.table(topic, nil)
		sent := []*kgo.Record{
			{Key: []byte("gone"), Value: value},
			{Key: []byte("kept"), Value: value, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("x")}}},
			{Key: []byte("gone")},
		}
		client := newClient(t, n.address, kgo.DefaultProduceTopic(topic), kgo.ProducerBatchCompression(compression))
		require.NoError(t, client.ProduceSync(ctx, sent...).FirstErr())

		kept, err := table.Get("kept")
		require.NoError(t, err)
		assert.Equal(t, value, kept.Value)
		assert.Equal(t, []store.Header{{Key: "h", Value: []byte("x")}}, kept.Headers)
		_, err = table.Get("gone")
		assert.ErrorIs(t, err, store.ErrNotFound)

		received := consume(t, n.address, topic, len(sent))
		assert.Equal(t, lines(sent), lines(received))
		assert.EqualValues(t, codecs[i], received[1].Attrs.CompressionType())
	}
}

func TestSubscriberSeesProducedRecords(t *testing.T) {
	n := startNode(t)
	events := n.table("t", &store.Config{KeepHistory: true}).Subscribe(patientContext(t), "", store.Newest())
	n.dial().mustProduce("t", batchOf(batch.LZ4, batch.Record{Value: []byte("no key")}, record("", "empty key")))
	var got []string
	for event, err := range events {
		require.NoError(t, err)
		if event.Kind == store.KindPut {
			got = append(got, fmt.Sprintf("%t %s", event.NoKey, event.Value))
		}
		if len(got) == 2 {
			break
		}
	}
	assert.Equal(t, []string{"true no key", "false empty key"}, got)
}

func TestBadBatchGetsKafkasCodeAndWritesNothing(t *testing.T) {
	good := func() batch.Batch { return batchOf(batch.None, record("a", "1"), record("b", "2")) }
	edited := func(edit func(*kmsg.RecordBatch)) []byte { return altered(good(), edit) }
	flagged := func(bits int16) []byte { return edited(func(b *kmsg.RecordBatch) { b.Attributes = bits }) }
	second := func(r batch.Record) []byte { return batchOf(batch.Gzip, record("a", "1"), r) }
	dated := func(ms int64) []byte { return second(batch.Record{Time: ms, Key: []byte("k")}) }
	flipped := good()
	flipped[len(flipped)-2]++
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	require.NoError(t, err)
	bomb := encoder.EncodeAll(make([]byte, maxInflatedSize+1), nil)
	now := time.Now().UnixMilli()

	cases := []struct {
		name    string
		records []byte
		want    *kerr.Error
	}{
		{"null", nil, kerr.InvalidRecord},
		{"checksum", flipped, kerr.CorruptMessage},
		{"cut short", good()[:70], kerr.CorruptMessage},
		{"two batches", slices.Concat(good(), good()), kerr.InvalidRecord},
		{"magic 1", edited(func(b *kmsg.RecordBatch) { b.Magic = 1 }), kerr.UnsupportedForMessageFormat},
		{"magic 3", edited(func(b *kmsg.RecordBatch) { b.Magic = 3 }), kerr.InvalidRecord},
		{"base offset", edited(func(b *kmsg.RecordBatch) { b.FirstOffset = 5 }), kerr.InvalidRecord},
		{"no records", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }), kerr.InvalidRecord},
		{"last delta", edited(func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 }), kerr.InvalidRecord},
		{"counts too few", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }), kerr.InvalidRecord},
		{"counts too many", edited(func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = math.MaxInt32, math.MaxInt32-1 }), kerr.InvalidRecord},
		{"offset delta", edited(func(b *kmsg.RecordBatch) { b.Records[3] = 2 }), kerr.InvalidRecord},
		{"not gzip", flagged(1), kerr.InvalidRecord},
		{"unknown codec", flagged(5), kerr.UnsupportedCompressionType},
		{"append time", flagged(0x08), kerr.InvalidTimestamp},
		{"transactional", flagged(0x10), kerr.InvalidRecord},
		{"control", flagged(0x20), kerr.InvalidRecord},
		{"delete horizon", flagged(0x40), kerr.InvalidRecord},
		{"bomb", edited(func(b *kmsg.RecordBatch) { b.Attributes, b.Records = 4, bomb }), kerr.MessageTooLarge},
		{"no sequence", stamped(1, 0, -1, record("a", "1")), kerr.InvalidRecord},
		{"null key", second(batch.Record{Time: now, Value: []byte("v")}), kerr.InvalidRecord},
		{"long key", second(record(strings.Repeat("k", batch.MaxKeyBytes+1), "")), kerr.InvalidRecord},
		{"cursor", second(record(batch.CursorPrefix+"c", "")), kerr.InvalidRecord},
		{"erasure", second(batch.Record{Time: now, Key: []byte("a"), Headers: batch.EraseHeaders}), kerr.InvalidRecord},
		{"any reserved header", second(batch.Record{Time: now, Key: []byte("a"), Headers: reservedHeaders}), kerr.InvalidRecord},
		{"future", dated(now + 2*time.Hour.Milliseconds()), kerr.InvalidTimestamp},
		{"remote past", dated(math.MinInt64), kerr.InvalidTimestamp},
		{"no time under retention", dated(noTime), kerr.InvalidTimestamp},
		{"over a segment", batchOf(batch.None, record("k", strings.Repeat("v", 150<<10))), kerr.RecordListTooLarge},
		{"over the batch limit", batchOf(batch.None, record("k", strings.Repeat("v", 250<<10))), kerr.MessageTooLarge},
	}
	n := startNode(t)
	table := n.table("t", &store.Config{SegmentBytes: 100 << 10, MaxBatchBytes: 200 << 10, RetentionTime: time.Hour})
	w := n.dial()
	for _, c := range cases {
		_, err := w.produce("t", c.records)
		assert.Equal(t, c.want, err, c.name)
	}
	assert.Zero(t, table.Stats().EndOffset)
	assert.Zero(t, w.mustProduce("t", second(record(strings.Repeat("k", batch.MaxKeyBytes), ""))))
}

func TestWrongLargestTimeIsCorrected(t *testing.T) {
	n := startNode(t)
	n.table("t", nil)
	w := n.dial()
	for _, claimed := range []int64{-1, math.MaxInt64} {
		b := batchOf(batch.Snappy, batch.Record{Time: 30, Key: []byte("a")}, batch.Record{Time: 20, Key: []byte("b")})
		offset := w.mustProduce("t", altered(b, func(b *kmsg.RecordBatch) { b.MaxTimestamp = claimed }))
		stored, err := batch.Parse(w.fetch(fetchOf("t", offset, 1)).RecordBatches)
		require.NoError(t, err)
		assert.EqualValues(t, 30, stored.MaxTime())
	}
}

func TestEachPartitionOfARequestHasItsOwnVerdict(t *testing.T) {
	n := startNode(t)
	r := produceOf("missing", batchOf(batch.None, record("k", "v")))
	r.Topics = append(r.Topics, kmsg.ProduceRequestTopic{Topic: "t"})
	const partitions = maxParallelCommits + 3
	for i := range int32(partitions) {
		_, err := n.store.Partition("t", int(i), nil)
		require.NoError(t, err)
		r.Topics[1].Partitions = append(r.Topics[1].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: i + 1, Records: batchOf(batch.None, record("k", fmt.Sprint(i+1)))})
	}
	response := n.dial().ask(r).(*kmsg.ProduceResponse)
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, response.Topics[0].Partitions[0].ErrorCode)
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, response.Topics[1].Partitions[partitions-1].ErrorCode)
	for _, answer := range response.Topics[1].Partitions[:partitions-1] {
		require.Zero(t, answer.ErrorCode)
		table, err := n.store.Partition("t", int(answer.Partition), nil)
		require.NoError(t, err)
		got, err := table.Get("k")
		require.NoError(t, err)
		assert.Equal(t, fmt.Sprint(answer.Partition), string(got.Value))
	}
}

func TestAcksZeroHasNoResponseAndClosesOnError(t *testing.T) {
	n := startNode(t)
	n.table("t", nil)
	w, r := n.dial(), produceOf("t", batchOf(batch.None, record("k", "v")))
	r.Acks = 0
	w.write(frameOf(r))
	assert.Equal(t, []string{"0 k=v"}, lines(w.drain("t", 0, 1000)))

	r.Acks = 2
	assert.Equal(t, kerr.InvalidRequiredAcks.Code, w.ask(r).(*kmsg.ProduceResponse).Topics[0].Partitions[0].ErrorCode)

	r.Acks, r.Topics[0].Topic = 0, "missing"
	w.write(frameOf(r))
	w.requireClosed()
}

func TestEveryVersionOfProduceAndFetch(t *testing.T) {
	n := startNode(t)
	n.table("t", nil)
	w := n.dial()
	for version := range int16(13) {
		produce := produceOf("t", batchOf(batch.None, record("k", fmt.Sprint(version))))
		fetch := fetchOf("t", int64(version), 1000)
		produce.Version, fetch.Version = version, max(version, 4)
		produce.UnknownTags.Set(9, []byte("tag"))
		fetch.Topics[0].Partitions[0].UnknownTags.Set(9, []byte("tag"))
		assert.EqualValues(t, version, w.ask(produce).(*kmsg.ProduceResponse).Topics[0].Partitions[0].BaseOffset)
		records, _ := recordsIn(t, w.fetch(fetch), 0)
		assert.Equal(t, []string{fmt.Sprintf("%d k=%d", version, version)}, lines(records))
	}
}

func TestDialectsThatJavaCannotReadAreRefused(t *testing.T) {
	var records []batch.Record
	for i := range 3000 {
		records = append(records, record(fmt.Sprint("key", i), strings.Repeat("value ", 20)))
	}
	plain := batchOf(batch.None, records...)
	as := func(codec batch.Codec, compressed []byte) []byte {
		return altered(plain, func(b *kmsg.RecordBatch) { b.Attributes, b.Records = int16(codec), compressed })
	}
	payload, frame := plain[batch.HeaderSize:], []byte(batchOf(batch.LZ4, records...)[batch.HeaderSize:])
	n := startNode(t)
	n.table("t", nil)
	w := n.dial()
	refusal := func(records []byte) string {
		answer := w.ask(produceOf("t", records)).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		require.Equal(t, kerr.InvalidRecord.Code, answer.ErrorCode)
		return *answer.ErrorMessage
	}
	assert.Contains(t, refusal(as(batch.Snappy, s2.EncodeBetter(nil, payload))), "S2") //nolint:staticcheck // Clients still send it.
	assert.Contains(t, refusal(as(batch.LZ4, slices.Concat([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"), frame))), "one standard frame")
	const linkedHeader = "\x04\x22\x4d\x18\x40\x40\xc0"
	assert.Contains(t, refusal(as(batch.LZ4, slices.Concat([]byte(linkedHeader), frame[len(linkedHeader):]))), "linked")
	w.mustProduce("t", as(batch.Snappy, s2.EncodeSnappyBest(nil, payload)))
	w.mustProduce("t", as(batch.LZ4, frame))
}
