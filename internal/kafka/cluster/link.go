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

// A link sends single attempts at requests to the leader of one partition. It has connections of
// its own, because a broker answers those of one connection in turn, and a fetch waits.
type link struct {
	cluster *Cluster
	client  *kgo.Client
	key     manifest.Key
	topicID [16]byte

	mu    sync.Mutex // never held across a request
	route *route     // nil after a failure
	// leastEpoch is the highest leader epoch seen. A leader of an earlier one has been deposed
	// without knowing it, and its log would look like a truncation.
	leastEpoch int32
}

// A route is a partition's leader, as last heard.
type route struct {
	*kgo.Broker
	epoch      int32
	partitions int // of the topic
}

// toLeader runs one request. After a failure, the next one looks for the leader anew.
func (l *link) toLeader(ctx context.Context, request func(*route) error) (err error) {
	l.mu.Lock()
	r := l.route
	l.mu.Unlock()
	if r == nil {
		r, err = l.locate(ctx)
		if err != nil {
			return err
		}
	}
	if err = request(r); err != nil {
		l.mu.Lock()
		l.route = nil
		l.mu.Unlock()
	}
	return err
}

func (l *link) locate(ctx context.Context) (*route, error) {
	v, err := l.cluster.look(ctx, l.client, []string{l.key.Name})
	if err != nil {
		return nil, err
	}
	t, err := l.cluster.heldTopic(v, l.key.Name, l.topicID)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range t.Partitions {
		if int(p.Partition) == l.key.Partition && p.Leader >= 0 && p.LeaderEpoch >= l.leastEpoch {
			l.route, l.leastEpoch = &route{l.client.Broker(int(p.Leader)), p.LeaderEpoch, len(t.Partitions)}, p.LeaderEpoch
			return l.route, nil
		}
	}
	return nil, fmt.Errorf("partition %s: %w", l.key, kerr.LeaderNotAvailable)
}

// start returns the first offset that the partition has.
func (l *link) start(ctx context.Context) (int64, error) {
	const earliest = -2
	return l.listOffset(ctx, earliest, readUncommitted)
}

// end returns the high watermark, or under readCommitted the start of the first open transaction.
func (l *link) end(ctx context.Context, isolation int8) (int64, error) {
	const latest = -1
	return l.listOffset(ctx, latest, isolation)
}

func (l *link) listOffset(ctx context.Context, which int64, isolation int8) (offset int64, err error) {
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
func (l *link) epochEnd(ctx context.Context, epoch int32) (found int32, end int64, err error) {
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
