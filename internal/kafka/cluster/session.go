package cluster

import (
	"context"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// A session is a transactional producer for one partition. Each of its requests may be sent again,
// and is until it gets an answer or the cluster has had its time.
type session struct {
	*link
	id          string         // the transactional id
	stamp       batch.Producer // for the next batch
	coordinator *kgo.Broker    // nil after a failure
}

// lifetime is how long the coordinator lets a transaction stay open. A writer that dies in one holds
// up every reader for that long, or until the partition is claimed.
func (s *session) lifetime() time.Duration {
	return min(max(s.cluster.opts.Timeout/4, 2*time.Second), 5*time.Minute)
}

func (s *session) toCoordinator(ctx context.Context, request func(context.Context, *kgo.Broker) error) error {
	return s.cluster.persist(ctx, func(ctx context.Context) (err error) {
		if s.coordinator == nil {
			s.coordinator, err = s.findCoordinator(ctx)
			if err != nil {
				return err
			}
		}
		if err = request(ctx, s.coordinator); err != nil && !isAny(err, kerr.ConcurrentTransactions) {
			s.coordinator = nil
		}
		return err
	})
}

func (s *session) findCoordinator(ctx context.Context) (*kgo.Broker, error) {
	const ofTransactions = 1
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorType, req.CoordinatorKeys = ofTransactions, []string{s.id}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	answer, err := sole(resp.Coordinators)
	if err == nil {
		err = refusal(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil {
		return nil, err
	}
	return s.client.Broker(int(answer.NodeID)), nil
}

// start gets a new epoch. With batch.NoProducer that fences whoever had the last one; with the
// session's own stamp it fails if someone else has.
func (s *session) start(ctx context.Context, last batch.Producer) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &s.id, int32(s.lifetime().Milliseconds())
	req.ProducerID, req.ProducerEpoch = last.ID, last.Epoch
	return s.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		resp, err := req.RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		if resp.ErrorCode == 0 {
			s.stamp = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// begin opens a transaction. Kafka 4 would do so on Produce, but several times more slowly.
func (s *session) begin(ctx context.Context) error {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = s.id, s.stamp.ID, s.stamp.Epoch
	req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: s.key.Name, Partitions: []int32{int32(s.key.Partition)}}}
	return s.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		resp, err := req.RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		p, err := solePartition(resp.Topics, func(t *kmsg.AddPartitionsToTxnResponseTopic) []kmsg.AddPartitionsToTxnResponseTopicPartition {
			return t.Partitions
		})
		if err != nil {
			return err
		}
		if p.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			if _, err := s.locate(ctx); err != nil { // It tells what became of the topic.
				return err
			}
		}
		return kerr.ErrorForCode(p.ErrorCode)
	})
}

// produce sends a batch that has the session's stamp, and returns its base offset.
func (s *session) produce(ctx context.Context, b batch.Batch) (base int64, err error) {
	req := kmsg.NewPtrProduceRequest()
	req.TransactionID, req.TimeoutMillis = &s.id, int32(s.lifetime().Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: s.key.Name, TopicID: s.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: int32(s.key.Partition), Records: b},
	}}}
	err = s.cluster.persist(ctx, func(ctx context.Context) error {
		return s.toLeader(ctx, func(leader *route) error {
			resp, err := req.RequestWith(ctx, leader)
			if err != nil {
				return err
			}
			p, err := solePartition(resp.Topics, func(t *kmsg.ProduceResponseTopic) []kmsg.ProduceResponseTopicPartition { return t.Partitions })
			if err != nil {
				return err
			}
			base = p.BaseOffset
			return refusal(p.ErrorCode, p.ErrorMessage)
		})
	})
	if err == nil {
		s.stamp.Sequence = int32((int64(s.stamp.Sequence) + int64(b.Count())) & math.MaxInt32)
	}
	return base, err
}

// finish commits or aborts the transaction. Kafka 4 answers with the stamp for the next one.
func (s *session) finish(ctx context.Context, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = s.id, s.stamp.ID, s.stamp.Epoch, commit
	return s.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		resp, err := req.RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		if resp.ErrorCode == 0 && resp.ProducerID >= 0 && (resp.ProducerID != s.stamp.ID || resp.ProducerEpoch != s.stamp.Epoch) {
			s.stamp = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// outdated reports whether err says that the session's epoch is no longer the coordinator's.
func outdated(err error) bool { return isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) }

// broken reports whether err says that the session needs a new epoch, if it may have one.
func broken(err error) bool {
	return outdated(err) || isAny(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping, kerr.UnknownProducerID,
		kerr.OutOfOrderSequenceNumber, kerr.TransactionAbortable)
}
