package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// patience is for what must happen, on however loaded a machine.
const patience = time.Minute

var codecs = []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}

// node is a server on loopback, and its store.
type node struct {
	*Server
	tb      testing.TB
	dir     string
	store   *store.Store
	address string
	log     testutil.Output
	stop    func()
}

func startNode(tb testing.TB) *node { return startNodeIn(tb, tb.TempDir(), nil, defaultLimits) }

func startNodeIn(tb testing.TB, dir string, opts *store.Options, l limits) *node {
	s, err := store.Open(dir, opts)
	require.NoError(tb, err)
	return serveStore(tb, s, l)
}

// startSimulated serves a store on a simulated disk, with no background work.
func startSimulated(tb testing.TB, disk *simfs.Disk) *node {
	return serveStore(tb, (*store.Store)(openSimulated(tb, disk)), defaultLimits)
}

func openSimulated(tb testing.TB, disk *simfs.Disk) *manager.Manager {
	disk.ActLikeWindows() // or each active segment's mapping would be allocated in full
	env := disk.Start().Env()
	env.Clock = vfs.System().Clock
	m, err := manager.Open("/store", manager.Options{Env: env, Manual: true})
	require.NoError(tb, err)
	return m
}

func serveStore(tb testing.TB, s *store.Store, l limits) *node { return serveWith(tb, s, l, Options{}) }

func serveWith(tb testing.TB, s *store.Store, l limits, opts Options) *node {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	n := &node{tb: tb, dir: (*manager.Manager)(s).Dir(), store: s, address: listener.Addr().String()}
	opts.Logger = hclog.New(&hclog.LoggerOptions{Output: &n.log})
	n.Server, err = New((*manager.Manager)(s), opts)
	require.NoError(tb, err)
	n.limits = l
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- n.Serve(ctx, listener) }()
	n.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(tb, <-done)
		assert.NoError(tb, s.Close())
		assert.Zero(tb, n.memory.used.Load(), "memory was not given back")
		assert.NotContains(tb, n.log.String(), "met a bug")
	})
	tb.Cleanup(n.stop)
	return n
}

func (n *node) restart() *node {
	n.stop()
	return startNodeIn(n.tb, n.dir, nil, n.limits)
}

// damage stops the node, alters the first segment of table t, and returns that as it was.
func (n *node) damage(right, wrong string) []byte {
	n.stop()
	path := filepath.Join(n.dir, "t-0", "00000000000000000000.log")
	data, err := os.ReadFile(path)
	require.NoError(n.tb, err)
	require.NoError(n.tb, os.WriteFile(path, bytes.Replace(data, []byte(right), []byte(wrong), 1), 0o600))
	return data
}

func (n *node) table(name string, cfg *store.Config) *store.Table {
	table, err := n.store.Table(name, cfg)
	require.NoError(n.tb, err)
	return table
}

func (n *node) awaitLog(text string) {
	n.tb.Helper()
	require.Eventually(n.tb, func() bool { return strings.Contains(n.log.String(), text) }, patience, time.Millisecond, "no %q in the log", text)
}

func newClient(tb testing.TB, address string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(address), kgo.MetadataMinAge(10*time.Millisecond))...)
	require.NoError(tb, err)
	tb.Cleanup(client.Close)
	return client
}

func patientContext(tb testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	tb.Cleanup(cancel)
	return ctx
}

// consume reads count records of a topic from its start, with franz-go.
func consume(tb testing.TB, address, topic string, count int, opts ...kgo.Opt) (records []*kgo.Record) {
	client, ctx := newClient(tb, address, append(opts, kgo.ConsumeTopics(topic))...), patientContext(tb)
	defer client.Close()
	for len(records) < count {
		fetches := client.PollFetches(ctx)
		require.NoError(tb, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

// wire is a connection on which a test decides every byte.
type wire struct {
	net.Conn
	tb testing.TB
}

func (n *node) dial() *wire {
	socket, err := net.Dial("tcp", n.address)
	require.NoError(n.tb, err)
	n.tb.Cleanup(func() { _ = socket.Close() })
	require.NoError(n.tb, socket.SetDeadline(time.Now().Add(2*patience)))
	return &wire{socket, n.tb}
}

const correlation = 7

func frameOf(r kmsg.Request) []byte {
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID("test")).AppendRequest(nil, r, correlation)
}

func (w *wire) write(data []byte) {
	_, err := w.Write(data)
	require.NoError(w.tb, err)
}

// readFrame returns a response without its size, in buf if that is large enough.
func (w *wire) readFrame(buf []byte) ([]byte, error) {
	buf = append(buf[:0], 0, 0, 0, 0)
	if _, err := io.ReadFull(w, buf); err != nil {
		return nil, err
	}
	if size := int(be.Uint32(buf)); size <= cap(buf) {
		buf = buf[:size]
	} else {
		buf = make([]byte, size)
	}
	_, err := io.ReadFull(w, buf)
	return buf, err
}

// answerTo reads a response, and requires that kmsg would have encoded it in the same bytes.
func (w *wire) answerTo(r kmsg.Request) kmsg.Response {
	frame, err := w.readFrame(nil)
	require.NoError(w.tb, err)
	require.EqualValues(w.tb, correlation, be.Uint32(frame))
	response, body := r.ResponseKind(), frame[4:]
	if r.IsFlexible() && r.Key() != int16(kmsg.ApiVersions) {
		body = body[1:]
	}
	require.NoError(w.tb, response.ReadFrom(body))
	require.Len(w.tb, response.AppendTo(nil), len(body))
	return response
}

func (w *wire) ask(r kmsg.Request) kmsg.Response {
	w.write(frameOf(r))
	return w.answerTo(r)
}

func (w *wire) requireClosed() {
	w.tb.Helper()
	_, err := w.readFrame(nil)
	require.Error(w.tb, err, "the request was answered")
	var failure net.Error
	require.False(w.tb, errors.As(err, &failure) && failure.Timeout(), "the connection stayed open")
}

func (w *wire) requireOpen() {
	w.tb.Helper()
	require.NotEmpty(w.tb, w.ask(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys)
}

func produceOf(topic string, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 12, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}}
}

// produce returns the batch's base offset, or the error of its code.
func (w *wire) produce(topic string, records []byte) (int64, error) {
	answer := w.ask(produceOf(topic, records)).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

func (w *wire) mustProduce(topic string, records []byte) int64 {
	w.tb.Helper()
	offset, err := w.produce(topic, records)
	require.NoError(w.tb, err)
	return offset
}

func fetchOf(topic string, offset int64, maxBytes int32) *kmsg.FetchRequest {
	r, p := kmsg.NewPtrFetchRequest(), kmsg.NewFetchRequestTopicPartition()
	p.FetchOffset, p.PartitionMaxBytes = offset, maxBytes
	r.Version, r.Topics = 12, []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	return r
}

func (w *wire) fetch(r *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	return w.ask(r).(*kmsg.FetchResponse).Topics[0].Partitions[0]
}

// recordsIn decodes a fetched partition with franz-go, and returns where that leaves a consumer.
func recordsIn(tb testing.TB, p kmsg.FetchResponseTopicPartition, from int64) ([]*kgo.Record, int64) {
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, KeepControlRecords: true}
	decoded, next := kgo.ProcessFetchPartition(opts, &p, kgo.DefaultDecompressor(), nil)
	require.NoError(tb, decoded.Err)
	return decoded.Records, next
}

// drain fetches from an offset to the end, and requires every fetch to advance.
func (w *wire) drain(topic string, from int64, maxBytes int32) (all []*kgo.Record) {
	for {
		p := w.fetch(fetchOf(topic, from, maxBytes))
		records, next := recordsIn(w.tb, p, from)
		if from == p.HighWatermark {
			require.Empty(w.tb, p.RecordBatches)
			return all
		}
		require.Greater(w.tb, next, from, "a consumer is stuck")
		all, from = append(all, records...), next
	}
}

// lines shows records as "offset key=value".
func lines(records []*kgo.Record) (all []string) {
	for _, r := range records {
		all = append(all, fmt.Sprintf("%d %s=%s", r.Offset, r.Key, r.Value))
	}
	return all
}

func record(key, value string) batch.Record {
	return batch.Record{Time: time.Now().UnixMilli(), Key: []byte(key), Value: []byte(value)}
}

func batchOf(codec batch.Codec, records ...batch.Record) batch.Batch {
	var builder batch.Builder
	builder.Reset(0, codec)
	for i, r := range records {
		r.Offset = int64(i)
		builder.Add(&r)
	}
	b, err := builder.Finish()
	if err != nil {
		panic(err)
	}
	return b
}

func stamped(id int64, epoch int16, sequence int32, records ...batch.Record) batch.Batch {
	b := batchOf(batch.None, records...)
	b.Rebrand(batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}, false)
	return b
}

// altered returns b after an edit, with a length and a checksum that fit.
func altered(b batch.Batch, edit func(*kmsg.RecordBatch)) []byte {
	var decoded kmsg.RecordBatch
	if err := decoded.ReadFrom(b); err != nil {
		panic(err)
	}
	edit(&decoded)
	return resealed(decoded.AppendTo(nil))
}

func resealed(b []byte) []byte {
	if len(b) >= batch.HeaderSize {
		be.PutUint32(b[8:], uint32(len(b)-12))
		be.PutUint32(b[17:], batch.CRC(0, b[batch.FrameSize:]))
	}
	return b
}

func put(tb testing.TB, table *store.Table, key, value string) {
	_, err := table.Put(context.Background(), key, []byte(value))
	require.NoError(tb, err)
}

func apply(tb testing.TB, table *store.Table, fill func(*store.Batch)) {
	var b store.Batch
	fill(&b)
	_, err := table.Write(context.Background(), &b)
	require.NoError(tb, err)
}

// moveCursor adds a cursor's record to b, under a name that is new.
func moveCursor(table *store.Table, b *store.Batch) {
	b.MoveCursor(fmt.Sprint("cursor", table.Stats().EndOffset), store.Position{}, store.AtOffset(0))
}

// socketPair returns the two ends of a connection over loopback.
func socketPair(tb testing.TB) (net.Conn, *wire) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	defer listener.Close()
	w := (&node{tb: tb, address: listener.Addr().String()}).dial()
	socket, err := listener.Accept()
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = socket.Close() })
	return socket, w
}
