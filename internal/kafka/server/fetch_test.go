package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/engine/commit"
	engine "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// subscribed lists what a subscriber gets, in the form of lines.
func subscribed(t *testing.T, table *store.Table, from int64) (all []string) {
	for event, err := range table.Subscribe(t.Context(), "", store.Oldest()) {
		require.NoError(t, err)
		if event.Kind == store.KindCaughtUp {
			break
		}
		if (event.Kind == store.KindPut || event.Kind == store.KindDelete) && event.Offset >= from {
			all = append(all, fmt.Sprintf("%d %s=%s", event.Offset, event.Key, event.Value))
		}
	}
	return all
}

func TestConsumersGetWhatSubscribersGet(t *testing.T) {
	seed := testutil.Seed(t)
	for i, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			// Background cleaning would make the two readers differ.
			n := startNodeIn(t, t.TempDir(), &store.Options{CheckInterval: time.Hour}, defaultLimits)
			table := n.table("t", &store.Config{
				KeepHistory: random.IntN(2) == 0, Compression: codec.String(), SegmentBytes: 64 << 10, MinDirtyRatio: 1, FlushInterval: time.Hour,
			})
			follower := startNodeIn(t, n.dir, &store.Options{ReadOnly: true}, defaultLimits)
			wires := []*wire{n.dial(), follower.dial()}
			for range 60 {
				for range random.IntN(8) {
					changeAtRandom(t, random, table)
				}
				stats := table.Stats()
				from := stats.StartOffset + random.Int64N(stats.EndOffset-stats.StartOffset+1)
				for _, from := range []int64{from, stats.StartOffset} {
					got := wires[random.IntN(2)].drain("t", from, 1<<random.IntN(20))
					require.Equal(t, subscribed(t, table, from), lines(got))
				}
			}
		})
	}
}

func changeAtRandom(t *testing.T, random *rand.Rand, table *store.Table) {
	key := func() string { return fmt.Sprint("key", random.IntN(60)) }
	switch stats, jitterSeed := table.Stats(), random.IntN(40); jitterSeed {
	case 0:
		require.NoError(t, table.Compact(t.Context()))
	case 1:
		require.NoError(t, table.TrimBefore(t.Context(), min(stats.StartOffset+random.Int64N(30), stats.EndOffset)))
	case 2, 3:
		apply(t, table, func(b *store.Batch) { b.Erase(key()) })
	case 4, 5, 6:
		apply(t, table, func(b *store.Batch) { moveCursor(table, b) })
	default:
		apply(t, table, func(b *store.Batch) {
			for range 1 + random.IntN(6) {
				b.Put(key(), fmt.Appendf(nil, "%0*d", random.IntN(1500), random.Uint64()))
			}
			if b.Delete(key()); jitterSeed < 12 {
				moveCursor(table, b)
			}
		})
	}
}

func TestConsumerMirrorsATableThatIsWrittenAndCleanedMeanwhile(t *testing.T) {
	const batches, keys = 300, 40
	n := startNode(t)
	table := n.table("t", &store.Config{SegmentBytes: 256 << 10, FlushInterval: time.Hour})
	producer, consumer, want := n.dial(), n.dial(), map[string]string{}
	var frames [][]byte
	for i := range batches {
		key, value := fmt.Sprint(i*i%keys), fmt.Sprintf("%010000d", i)
		frames, want[key] = append(frames, frameOf(produceOf("t", batchOf(batch.None, record(key, value))))), value
	}
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { assert.NoError(t, pump(producer, frames, batches, 5)) })
	running.Go(func() {
		for table.Stats().EndOffset < batches && assert.NoError(t, table.Compact(t.Context())) {
			time.Sleep(time.Millisecond)
		}
	})
	for range 3 {
		got := map[string]string{}
		for from := int64(0); from < batches; {
			var records []*kgo.Record
			records, from = recordsIn(t, consumer.fetch(waiting(fetchOf("t", from, 100<<10))), from)
			for _, r := range records {
				got[string(r.Key)] = string(r.Value)
			}
		}
		assert.Equal(t, want, got)
	}
}

func TestHiddenBytesNeverReachTheSocket(t *testing.T) {
	n := startNode(t)
	table, w := n.table("t", &store.Config{KeepHistory: true}), n.dial()
	apply(t, table, func(b *store.Batch) { b.Put("trimmed", []byte("old")); b.Put("kept", []byte("1")) })
	apply(t, table, func(b *store.Batch) { b.Put("person", []byte("secret")); b.Put("kept", []byte("2")) })
	require.Contains(t, string(w.fetch(fetchOf("t", 0, 1<<20)).RecordBatches), "secret") // The range is now known to be clean.

	sent := func() string { return string(w.fetch(fetchOf("t", 1, 1<<20)).RecordBatches) }
	require.NoError(t, table.TrimBefore(t.Context(), 1))
	assert.NotContains(t, sent(), "trimmed")
	apply(t, table, func(b *store.Batch) { b.Erase("person") })
	apply(t, table, func(b *store.Batch) { moveCursor(table, b) })
	for range 2 {
		assert.NotRegexp(t, "trimmed|secret|foldlog/", sent())
	}
	assert.Equal(t, []string{"1 kept=1", "3 kept=2", "4 person="}, lines(w.drain("t", 1, 1<<20)))
}

func TestOffsetOutsideTheLogIsOutOfRange(t *testing.T) {
	n := startNode(t)
	table, w := n.table("t", nil), n.dial()
	put(t, table, "a", "1")
	put(t, table, "b", "2")
	require.NoError(t, table.TrimBefore(t.Context(), 1))
	for _, offset := range []int64{-1, 0, 3} {
		p := w.fetch(waiting(fetchOf("t", offset, 1000)))
		assert.Equal(t, kerr.OffsetOutOfRange.Code, p.ErrorCode)
		assert.Equal(t, [2]int64{1, 2}, [2]int64{p.LogStartOffset, p.HighWatermark})
	}
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, w.fetch(waiting(fetchOf("no/name", 0, 1000))).ErrorCode)
}

func waiting(r *kmsg.FetchRequest) *kmsg.FetchRequest {
	r.MinBytes, r.MaxWaitMillis = 1, int32(maxFetchWait.Milliseconds())
	return r
}

func TestFetchWaitsForData(t *testing.T) {
	n := startNode(t)
	n.table("quiet", nil)
	busy := n.table("busy", nil)
	follower := startNodeIn(t, n.dir, &store.Options{ReadOnly: true}, defaultLimits)
	for _, w := range []*wire{n.dial(), follower.dial()} {
		for _, topics := range []int{1, 2} {
			end := busy.Stats().EndOffset
			r := waiting(fetchOf("busy", end, 1000))
			r.MinBytes, r.Topics = 100, append(r.Topics, fetchOf("quiet", 0, 1000).Topics...)[:topics]
			w.write(frameOf(r))
			for _, key := range []string{"less than", "and more than the minimum"} {
				time.Sleep(20 * time.Millisecond) // A server that does not wait has answered by now.
				put(t, busy, key, "")
			}
			records, _ := recordsIn(t, w.answerTo(r).(*kmsg.FetchResponse).Topics[0].Partitions[0], end)
			assert.Len(t, records, 2)
		}
		r := waiting(fetchOf("quiet", 0, 1000))
		r.MaxWaitMillis = 10
		assert.Empty(t, w.fetch(r).RecordBatches)
	}
}

func TestWaitingFetchEndsWithItsTableOrTheServer(t *testing.T) {
	n := startNode(t)
	n.table("dropped", nil)
	n.table("kept", nil)
	w, r := n.dial(), waiting(fetchOf("dropped", 0, 1000))
	w.write(frameOf(r))
	require.NoError(t, n.store.Drop("dropped"))
	assert.Equal(t, kerr.UnknownTopicOrPartition.Code, w.answerTo(r).(*kmsg.FetchResponse).Topics[0].Partitions[0].ErrorCode)

	w.write(frameOf(waiting(fetchOf("kept", 0, 1000))))
	began := time.Now()
	n.stop()
	assert.Less(t, time.Since(began), maxFetchWait/2)
}

func TestOnlyTheFirstBatchOfAResponseMayExceedItsLimits(t *testing.T) {
	n := startNode(t)
	for _, name := range []string{"a", "b"} {
		for range 3 {
			put(t, n.table(name, nil), "k", strings.Repeat("v", 1000))
		}
	}
	w, r := n.dial(), fetchOf("a", 0, 10)
	r.Topics = append(r.Topics, fetchOf("b", 0, 10).Topics...)
	counts := func(total, each int32) (counts []int) {
		r.MaxBytes, r.Topics[0].Partitions[0].PartitionMaxBytes, r.Topics[1].Partitions[0].PartitionMaxBytes = total, each, each
		for _, topic := range w.ask(r).(*kmsg.FetchResponse).Topics {
			records, _ := recordsIn(t, topic.Partitions[0], 0)
			counts = append(counts, len(records))
		}
		return counts
	}
	for range 2 { // before and after the ranges have been checked
		assert.Equal(t, []int{1, 0}, counts(1<<20, 10))
		assert.Equal(t, []int{2, 1}, counts(3700, 2500))
		assert.Equal(t, []int{3, 3}, counts(1<<20, 1<<20))
	}
}

func TestDamagedBatchIsNeverSent(t *testing.T) {
	n := startNode(t)
	table := n.table("t", &store.Config{KeepHistory: true})
	for _, value := range []string{"first", "second", "third"} {
		put(t, table, "k", value+strings.Repeat(".", minSendfile))
	}
	require.NoError(t, table.Compact(t.Context()))
	data := n.damage("second", "sec0nd")

	n = n.restart()
	w := n.dial()
	for range 2 {
		before := w.fetch(fetchOf("t", 0, 1<<20))
		assert.Equal(t, []byte(batch.First(data)), before.RecordBatches)
		damaged := w.fetch(fetchOf("t", 1, 1<<20))
		assert.Equal(t, kerr.CorruptMessage.Code, damaged.ErrorCode)
		assert.Empty(t, damaged.RecordBatches)
		assert.Len(t, w.drain("t", 2, 1<<20), 1)
	}
	n.awaitLog("foldlog repair")
}

func TestAConsumerThatIsBehindFindsItsNextBatchesChecked(t *testing.T) {
	n := startNode(t)
	for range 20 {
		put(t, n.table("t", nil), "k", strings.Repeat("v", 1000))
	}
	w := n.dial()
	_, next := recordsIn(t, w.fetch(fetchOf("t", 0, 5500)), 0)
	require.EqualValues(t, 5, next)
	w.requireOpen() // Its answer comes after the check.

	p, state, err := n.catalog.pin("t", 0)
	require.NoError(t, err)
	defer state.Release()
	checked, _ := p.clean.from(state, state.Set.Active(), 0)
	assert.EqualValues(t, 10, checked.Offset)
}

func TestCheckingAheadPassesNothingDamagedOrHidden(t *testing.T) {
	n := startNode(t)
	table, padding := n.table("t", &store.Config{KeepHistory: true}), strings.Repeat(".", 1000)
	put(t, table, "k", "first"+padding)
	apply(t, table, func(b *store.Batch) { moveCursor(table, b) })
	for _, value := range []string{"third", "fourth"} {
		put(t, table, "k", value+padding)
	}
	require.NoError(t, table.Compact(t.Context()))
	n.damage("fourth", "f0urth")

	w := n.restart().dial()
	for offset := range int64(3) { // Each is one batch, so the next is looked at ahead.
		answer := w.fetch(fetchOf("t", offset, 1))
		require.Zero(t, answer.ErrorCode)
		assert.NotContains(t, string(answer.RecordBatches), batch.ReservedPrefix)
	}
	assert.Equal(t, kerr.CorruptMessage.Code, w.fetch(fetchOf("t", 3, 1<<20)).ErrorCode)
}

func TestReservedRecordsAreHiddenHoweverTheyWereIndexed(t *testing.T) {
	n := startNode(t)
	for _, size := range []int{0, 1, 40, 200} { // The last is decoded while it is synced.
		table := n.table("t", &store.Config{KeepHistory: true})
		for _, reserved := range []func(*store.Batch){
			func(b *store.Batch) { moveCursor(table, b) },
			func(b *store.Batch) { b.Add(store.Record{Key: "lease", Expires: time.Now().Add(time.Hour)}) },
		} {
			from := table.Stats().EndOffset
			apply(t, table, func(b *store.Batch) {
				reserved(b)
				for range size {
					b.Put("k", []byte("a value of some length"))
				}
			})
			put(t, table, "k", "a value of some length")
			assert.NotContains(t, string(n.dial().fetch(fetchOf("t", from, 1<<20)).RecordBatches), batch.ReservedPrefix)
		}
	}
	for range 2 { // The first opening replays the log, and the second finds it all in a run.
		n = n.restart()
		answer := n.dial().fetch(fetchOf("t", 0, 1<<20))
		assert.NotEmpty(t, answer.RecordBatches)
		assert.NotContains(t, string(answer.RecordBatches), batch.ReservedPrefix)
		require.NoError(t, n.table("t", nil).Compact(t.Context()))
	}
}

func TestPinnedSegmentIsNotConfusedWithItsSuccessor(t *testing.T) {
	n := startNode(t)
	table := n.table("t", nil)
	for _, key := range []string{"a", "b", "a"} {
		put(t, table, key, strings.Repeat(key, minSendfile))
	}
	f := &fetchRequest{maxBytes: 1 << 20, topics: []fetchTopic{{"t", []fetchPartition{{maxBytes: 1 << 20}}}}}
	ours, theirs := socketPair(t)
	c := newConn(n.Server, ours)
	c.gather(f)
	defer f.release()
	pieces := f.topics[0].partitions[0].pieces
	require.Len(t, pieces, 1)
	if pieces[0].segment == nil {
		t.Skip("the active segment is not mapped on this system")
	}
	want := slices.Clone(pieces[0].bytes)
	file := pieces[0].segment.OpenMapped()
	require.NotNil(t, file, "sendfile would not be used")
	require.NoError(t, file.Close())

	require.NoError(t, table.Compact(t.Context()))
	assert.Nil(t, pieces[0].segment.OpenMapped())
	go func() {
		assert.NoError(t, c.write([]piece{{bytes: be.AppendUint32(nil, uint32(len(want)))}, pieces[0]}))
	}()
	got, err := theirs.readFrame(nil)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestReadOnlyServerFollowsAndRefusesChanges(t *testing.T) {
	writer := startNode(t)
	n := startNodeIn(t, writer.dir, &store.Options{ReadOnly: true}, defaultLimits)
	w := n.dial()
	put(t, writer.table("t", nil), "k", "first")
	assert.Equal(t, []string{"0 k=first"}, lines(consume(t, n.address, "t", 1)))

	client := newClient(t, n.address)
	assert.ErrorIs(t, client.ProduceSync(patientContext(t), &kgo.Record{Topic: "t", Key: []byte("k")}).FirstErr(), kerr.TopicAuthorizationFailed)
	deleted := w.ask(&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}}).(*kmsg.DeleteTopicsResponse)
	assert.Equal(t, kerr.TopicAuthorizationFailed.Code, deleted.Topics[0].ErrorCode)

	require.NoError(t, writer.store.Drop("t"))
	put(t, writer.table("t", nil), "k", "anew")
	w.fetch(fetchOf("t", 0, 1000)) // It may meet the old table's end.
	assert.Equal(t, []string{"0 k=anew"}, lines(w.drain("t", 0, 1000)))
}

func TestBrokersDirectoryIsServedAsItsConsumerReadIt(t *testing.T) {
	n := startNodeIn(t, testutil.SharedData(t, "kafka-4.4/broker"), &store.Options{ReadOnly: true}, defaultLimits)
	for _, topic := range []string{"cleaned", "codecs", "parts", "trimmed", "txn", "txn-cleaned"} {
		data, err := os.ReadFile(testutil.SharedData(t, "kafka-4.4/consumed/"+topic+".jsonl"))
		require.NoError(t, err)
		var want, got []string
		for line := range bytes.Lines(data) {
			var r struct {
				Partition, Offset, Millis int64
				Key, Value                string
			}
			require.NoError(t, json.Unmarshal(line, &r))
			want = append(want, fmt.Sprintln(r.Partition, r.Offset, r.Millis, r.Key, r.Value))
		}
		records := consume(t, n.address, topic, len(want))
		for _, r := range records {
			got = append(got, fmt.Sprintln(r.Partition, r.Offset, r.Timestamp.UnixMilli(), string(r.Key), string(r.Value)))
		}
		assert.ElementsMatch(t, want, got, topic)

		first := slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Partition != 0 })
		assert.Equal(t, lines(first), lines(n.dial().drain(topic, first[0].Offset, 100)), topic)
	}
}

// reservedHeaders have one of the engine's, of a name that no release knows, between two of a user's.
var reservedHeaders = batch.Headers(nil).Add("before", nil).Add(batch.ReservedPrefix+"future", []byte("x")).Add("after", nil)

func TestEveryReservedHeaderIsHidden(t *testing.T) {
	n := startNode(t)
	for _, codec := range codecs {
		table, r := n.table(codec.String(), nil), record("k", "v")
		r.Headers = reservedHeaders
		require.NoError(t, (*engine.Table)(table).Write(t.Context(), &commit.Write{Batch: batchOf(codec, r)}))
		for range 2 {
			got := n.dial().drain(codec.String(), 0, 1<<20)
			assert.Equal(t, []kgo.RecordHeader{{Key: "before"}, {Key: "after"}}, got[0].Headers)
		}
	}
}

func TestOldClientNeverGetsALoneEmptyBatch(t *testing.T) {
	n := startNode(t)
	table, w := n.table("t", &store.Config{KeepHistory: true}), n.dial()
	fetch := func(offset int64) kmsg.FetchResponseTopicPartition {
		r := fetchOf("t", offset, 1)
		r.Version, r.SessionID, r.SessionEpoch = loneEmptyVersion-1, -1, -1 // as kafka-go sends it
		return w.fetch(r)
	}
	put(t, table, "a", "1")
	for range 3 {
		apply(t, table, func(b *store.Batch) { moveCursor(table, b) })
		assert.Empty(t, fetch(1).RecordBatches)
		assert.EqualValues(t, 1, fetch(1).HighWatermark)
	}
	put(t, table, "b", "2")
	for offset, want := range map[int64]string{0: "0 a=1", 1: "4 b=2", 2: "4 b=2"} {
		records, _ := recordsIn(t, fetch(offset), offset)
		assert.Equal(t, []string{want}, lines(records))
	}
}

func TestIncrementalFetchIsToldThatThereIsNoSession(t *testing.T) {
	r := fetchOf("t", 0, 1)
	r.SessionID, r.SessionEpoch = 5, 1
	assert.Equal(t, kerr.FetchSessionIDNotFound.Code, startNode(t).dial().ask(r).(*kmsg.FetchResponse).ErrorCode)
}
