package server

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/kafka/group"
	"github.com/foldlog/foldlog/store"
)

func startLimited(t *testing.T, edit func(*limits)) *node {
	l := defaultLimits
	edit(&l)
	return startNodeIn(t, t.TempDir(), nil, l)
}

// claiming returns a frame with another size.
func claiming(size int, frame []byte) []byte {
	return append(be.AppendUint32(nil, uint32(size)), frame[sizeBytes:]...)
}

func TestBadRequestCostsOnlyItsConnection(t *testing.T) {
	// No limit on time can be what closes these connections.
	n := startLimited(t, func(l *limits) { l.transfer = time.Hour })
	table, bystander := n.table("t", nil), n.dial()
	produce := produceOf("t", batchOf(batch.None, record("k", "v")))
	good := frameOf(produce)
	produce.Topics = append(produce.Topics, make([]kmsg.ProduceRequestTopic, maxEntries)...)
	fetch := fetchOf("t", 0, 1)
	fetch.Topics[0].Partitions = make([]kmsg.FetchRequestTopicPartition, maxEntries)
	metadata := frameOf(&kmsg.MetadataRequest{Version: 1})

	for name, frame := range map[string][]byte{
		"HTTP":               []byte("GET / HTTP/1.1\r\n\r\n"),
		"negative size":      claiming(-1, good),
		"no header":          claiming(3, good),
		"huge produce":       claiming(maxProduceBytes+1, good),
		"huge metadata":      claiming(maxRequestBytes+1, metadata),
		"cut short":          claiming(len(good)-sizeBytes-2, good),
		"unknown key":        slices.Concat(good[:4], []byte{0x7f, 0}, good[6:]),
		"unknown version":    frameOf(&kmsg.FetchRequest{Version: 99}),
		"group":              frameOf(kmsg.NewPtrShareGroupHeartbeatRequest()),
		"claimed array":      append(metadata[:len(metadata)-4:len(metadata)-4], 0x7f, 0xff, 0xff, 0xff),
		"long produce array": frameOf(produce),
		"long fetch array":   frameOf(fetch),
		"long other array":   frameOf(&kmsg.DeleteTopicsRequest{TopicNames: slices.Repeat([]string{"t"}, maxEntries+1)}),
	} {
		t.Log(name)
		w := n.dial()
		w.write(frame)
		w.requireClosed()
		bystander.requireOpen()
	}
	stats := table.Stats()
	assert.NoError(t, stats.Err)
	assert.Zero(t, stats.EndOffset)
}

func TestIdleAndStalledConnectionsAreClosed(t *testing.T) {
	startLimited(t, func(l *limits) { l.idle = 20 * time.Millisecond }).dial().requireClosed()

	n := startLimited(t, func(l *limits) { l.transfer = 20 * time.Millisecond })
	frame := frameOf(produceOf("t", make([]byte, 2*bufferBytes)))
	for _, sent := range []int{2, 6, 100, len(frame) - 1} {
		w := n.dial()
		w.write(frame[:sent])
		w.requireClosed()
	}
	n.awaitLog("was not whole")
}

func TestConnectionsAreLimited(t *testing.T) {
	n := startLimited(t, func(l *limits) { l.connections = 1 })
	first := n.dial()
	first.requireOpen()
	n.dial().requireClosed()
	first.write([]byte("nonsense"))
	first.requireClosed()
	n.dial().requireOpen()
}

func TestStalledRequestsGiveWayToOneThatNeedsTheirMemory(t *testing.T) {
	const size = 400 << 10
	n := startLimited(t, func(l *limits) { l.memory, l.stall, l.transfer = 1<<20, 20*time.Millisecond, time.Hour })
	n.table("t", nil)
	large := batchOf(batch.None, record("k", strings.Repeat("v", size)))
	frame := frameOf(produceOf("t", large))

	for range 2 {
		n.dial().write(frame[:len(frame)-1])
	}
	require.Eventually(t, func() bool { return n.memory.used.Load() == n.limits.memory }, patience, time.Millisecond)
	assert.Zero(t, n.dial().mustProduce("t", large))
	n.awaitLog("closed a stalled connection")
}

func TestClaimedSizeHoldsNoMemory(t *testing.T) {
	n := startLimited(t, func(l *limits) { l.memory, l.stall, l.transfer = 1<<20, time.Hour, time.Hour })
	n.table("t", nil)
	large := batchOf(batch.None, record("k", strings.Repeat("v", 2*bufferBytes)))
	for range 4 {
		n.dial().write(claiming(maxProduceBytes, frameOf(produceOf("t", large))[:100]))
		n.dial().mustProduce("t", large)
	}
}

func TestFetchWithinLittleMemoryStillReachesTheEnd(t *testing.T) {
	const memory, count = 256 << 10, 100
	n := startLimited(t, func(l *limits) { l.memory = memory })
	table := n.table("t", &store.Config{KeepHistory: true, FlushInterval: time.Hour})
	for range count {
		apply(t, table, func(b *store.Batch) { b.Put("k", make([]byte, 20<<10)); moveCursor(table, b) })
	}
	w := n.dial()
	assert.LessOrEqual(t, len(w.fetch(fetchOf("t", 0, maxFetchBytes)).RecordBatches), memory+creditBytes)
	assert.Len(t, w.drain("t", 0, maxFetchBytes), count)
}

func TestClientThatReadsNothingDelaysNoOne(t *testing.T) {
	n := startNode(t)
	table := n.table("t", nil)
	put(t, table, "k", strings.Repeat("v", 1<<20))
	n.dial().write(slices.Repeat(frameOf(fetchOf("t", 0, 1<<20)), 200))
	w := n.dial()
	w.mustProduce("t", batchOf(batch.None, record("k", "small")))
	require.NoError(t, table.Compact(t.Context()))
	assert.Equal(t, []string{"1 k=small"}, lines(w.drain("t", 0, 1<<20)))
}

func TestUnreadListingsDoNotPileUp(t *testing.T) {
	const groups, metadata = 16, 900 << 10 // A listing is more than a socket's buffers take.
	n := startLimited(t, func(l *limits) { l.stall, l.transfer, l.memory = 20*time.Millisecond, time.Hour, 8<<20 })
	w, r := n.dial(), kmsg.NewPtrDescribeGroupsRequest()
	var answers []<-chan *kmsg.JoinGroupResponse
	for i := range groups {
		join := joinOf(fmt.Sprint(i))
		join.Protocols[0].Metadata = make([]byte, metadata)
		answer, err := n.groups.Join(group.Caller{}, join)
		require.NoError(t, err)
		r.Groups, answers = append(r.Groups, join.Group), append(answers, answer)
	}
	for i, answer := range answers {
		joined := <-answer
		w.ask(&kmsg.SyncGroupRequest{Group: r.Groups[i], MemberID: joined.MemberID, Generation: joined.Generation})
	}
	for range 20 {
		n.dial().write(frameOf(r))
	}
	var peak int64
	require.Eventually(t, func() bool {
		peak = max(peak, n.memory.used.Load())
		n.conns.mu.Lock()
		defer n.conns.mu.Unlock()
		return peak > n.limits.memory && len(n.conns.all) <= 1+maxListings
	}, patience, time.Millisecond)
	assert.Less(t, peak, n.limits.memory+maxListings*2*groups*metadata)
}
