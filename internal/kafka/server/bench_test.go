package server

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/store"
)

// produceFrames returns requests that together write each of keys 16-byte keys once, with 100 bytes each.
func produceFrames(keys, perBatch int) (frames [][]byte) {
	random := rand.NewChaCha8([32]byte{})
	for range keys / perBatch {
		records := make([]batch.Record, perBatch)
		for i := range records {
			data := make([]byte, 116)
			_, _ = random.Read(data)
			records[i] = batch.Record{Time: time.Now().UnixMilli(), Key: data[:16], Value: data[16:]}
		}
		frames = append(frames, frameOf(produceOf("t", batchOf(batch.None, records...))))
	}
	return frames
}

// pump sends count requests with several in flight, and reads their responses without decoding them.
func pump(w *wire, frames [][]byte, count, inFlight int) (err error) {
	var buf []byte
	for i := 0; i < count+inFlight && err == nil; i++ {
		if i >= inFlight {
			buf, err = w.readFrame(buf)
		}
		if i < count && err == nil {
			_, err = w.Write(frames[i%len(frames)])
		}
	}
	return err
}

func BenchmarkProduceBatches(b *testing.B) {
	const perBatch = 125
	n := startNode(b)
	table, frames := n.table("t", &store.Config{FlushInterval: time.Second}), produceFrames(1_000_000, perBatch)
	b.ResetTimer()
	require.NoError(b, pump(n.dial(), frames, b.N, 5))
	b.StopTimer()
	require.EqualValues(b, b.N*perBatch, table.Stats().EndOffset)
	b.ReportMetric(float64(b.N*perBatch)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkProduceSyncedFrom64Connections(b *testing.B) {
	const connections = 64
	n := startNode(b)
	table, frames, each := n.table("t", nil), produceFrames(10_000, 1), b.N/connections+1
	var running sync.WaitGroup
	b.ResetTimer()
	for range connections {
		w := n.dial()
		running.Go(func() { _ = pump(w, frames, each, 1) }) // The end offset tells.
	}
	running.Wait()
	b.StopTimer()
	require.EqualValues(b, each*connections, table.Stats().EndOffset)
	b.ReportMetric(float64(each*connections)/b.Elapsed().Seconds(), "records/s")
}

func BenchmarkFetch(b *testing.B) {
	const perBatch, records, size = 125, 1_000_000, 1 << 20
	n := startNode(b)
	n.table("t", &store.Config{KeepHistory: true, FlushInterval: time.Second})
	w := n.dial()
	require.NoError(b, pump(w, produceFrames(records, perBatch), records/perBatch, 5))
	var buf []byte
	var err error
	b.SetBytes(size)
	for offset := int64(0); b.Loop(); offset = (offset + size/128) % (records - size/100) {
		w.write(frameOf(fetchOf("t", offset, size)))
		if buf, err = w.readFrame(buf); err != nil || len(buf) < size*9/10 {
			b.Fatal(len(buf), err)
		}
	}
}
