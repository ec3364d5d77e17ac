package cluster

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// noEpoch is Kafka's leader epoch for "not known".
const noEpoch = -1

// Kafka's isolation levels.
const (
	readUncommitted int8 = iota
	readCommitted
)

// lineageID names a leader epoch of one partition of one topic.
func lineageID(topic [16]byte, key manifest.Key, leaderEpoch int32) uint64 {
	return logmeta.ReplicaEpoch(uint32(xxhash.Sum64(binary.BigEndian.AppendUint32(topic[:], uint32(key.Partition)))), leaderEpoch)
}

// leaderClient sends single attempts at requests to the leader of one partition. It has connections of
// its own, because a broker answers those of one connection in turn, and a fetch waits.
type leaderClient struct {
	cluster *Cluster
	key     manifest.Key
	client  *kgo.Client
	topicID [16]byte
	routes  routeCache
}

// A route is a partition's leader, as last heard.
type route struct {
	*kgo.Broker
	epoch      int32
	partitions int // It is how many the topic has.
}

// routeCache remembers the leader between requests.
type routeCache struct {
	mu    sync.Mutex // It is never held across a request.
	route *route     // It is nil after a failure.
	// leastEpoch is the highest leader epoch seen. A leader of an earlier one has been deposed
	// without knowing it, and its log would look like a truncation.
	leastEpoch int32
}

func (c *routeCache) get() *route {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.route
}

func (c *routeCache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.route = nil
}

// offer stores r and returns true, unless its leader has been deposed.
func (c *routeCache) offer(r *route) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.epoch < c.leastEpoch {
		return false
	}
	c.route, c.leastEpoch = r, r.epoch
	return true
}

// connect comes before any request. lastEpoch is the leader epoch of the replica's last record.
func (l *leaderClient) connect(topicID [16]byte, lastEpoch int32) (err error) {
	l.topicID, l.routes = topicID, routeCache{leastEpoch: lastEpoch}
	l.client, err = l.cluster.newClient()
	return err
}

func (l *leaderClient) close() {
	if l.client != nil {
		l.client.Close()
	}
}

// toLeader runs one request. After a failure, the next one looks for the leader anew.
func (l *leaderClient) toLeader(ctx context.Context, request func(*route) error) (err error) {
	r := l.routes.get()
	if r == nil {
		r, err = l.locate(ctx)
		if err != nil {
			return err
		}
	}
	err = request(r)
	if err != nil {
		l.routes.forget()
	}
	return err
}

// checkTopic fails unless the topic's name still belongs to the one that the replica copies.
func (l *leaderClient) checkTopic(ctx context.Context) error {
	_, err := l.locate(ctx)
	return err
}

// locate asks the cluster who leads the partition.
func (l *leaderClient) locate(ctx context.Context) (*route, error) {
	v, err := l.cluster.metadata(ctx, l.client, []string{l.key.Name})
	if err != nil {
		return nil, err
	}
	t, err := l.cluster.heldTopic(v, l.key.Name, l.topicID)
	if err != nil {
		return nil, err
	}
	for _, p := range t.Partitions {
		if int(p.Partition) != l.key.Partition || p.Leader < 0 {
			continue
		}
		r := &route{l.client.Broker(int(p.Leader)), p.LeaderEpoch, len(t.Partitions)}
		current := l.routes.offer(r)
		if current {
			return r, nil
		}
	}
	return nil, fmt.Errorf("partition %s: %w", l.key, kerr.LeaderNotAvailable)
}

// start returns the first offset that the partition has.
func (l *leaderClient) start(ctx context.Context) (int64, error) {
	const earliest = -2
	return l.listOffset(ctx, earliest, readUncommitted)
}

// end returns the high watermark, or under readCommitted the start of the first open transaction.
func (l *leaderClient) end(ctx context.Context, isolation int8) (int64, error) {
	const latest = -1
	return l.listOffset(ctx, latest, isolation)
}

func (l *leaderClient) listOffset(ctx context.Context, which int64, isolation int8) (offset int64, err error) {
	err = l.toLeader(ctx, func(leader *route) error {
		req := kmsg.NewPtrListOffsetsRequest()
		req.IsolationLevel = isolation
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: l.key.Name, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: int32(l.key.Partition), CurrentLeaderEpoch: leader.epoch, Timestamp: which},
		}}}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		p, err := solePartition(resp.Topics, func(t *kmsg.ListOffsetsResponseTopic) []kmsg.ListOffsetsResponseTopicPartition { return t.Partitions })
		if err != nil {
			return err
		}
		offset = p.Offset
		return kerr.ErrorForCode(p.ErrorCode)
	})
	return offset, err
}

// epochEnd returns the last leader epoch that is at most epoch, and the offset at which it ended.
func (l *leaderClient) epochEnd(ctx context.Context, epoch int32) (found int32, end int64, err error) {
	err = l.toLeader(ctx, func(leader *route) error {
		req := kmsg.NewPtrOffsetForLeaderEpochRequest()
		req.ReplicaID = -1
		req.Topics = []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: l.key.Name, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{
			{Partition: int32(l.key.Partition), CurrentLeaderEpoch: leader.epoch, LeaderEpoch: epoch},
		}}}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		p, err := solePartition(resp.Topics, func(t *kmsg.OffsetForLeaderEpochResponseTopic) []kmsg.OffsetForLeaderEpochResponseTopicPartition {
			return t.Partitions
		})
		if err != nil {
			return err
		}
		found, end = p.LeaderEpoch, p.EndOffset
		return kerr.ErrorForCode(p.ErrorCode)
	})
	return found, end, err
}

// solePartition is sole for a response that lists partitions by topic.
func solePartition[T, P any](topics []T, partitions func(*T) []P) (*P, error) {
	t, err := sole(topics)
	if err != nil {
		return nil, err
	}
	return sole(partitions(t))
}
