package cluster

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// producer is a transactional producer for one partition. Each of its requests may be sent again, and is
// until it gets an answer or the cluster has had its time. The writer's lock guards it.
type producer struct {
	*leaderClient
	id          string         // It is the transactional id.
	stamp       batch.Producer // It goes on the next batch.
	coordinator *kgo.Broker    // It is nil after a failure.
	protocol    protocol       // It is chosen with each new epoch.
	// strayEnd says that a copy of an EndTxn that got no answer may still arrive. Until there is a new
	// epoch, it would end whichever transaction is open then.
	strayEnd bool
}

func newProducer(leader *leaderClient) producer {
	id := fmt.Sprintf("%s%s/%d", leader.cluster.opts.WriterPrefix, leader.key.Name, leader.key.Partition)
	return producer{leaderClient: leader, id: id}
}

// transactionTimeout is how long the coordinator lets a transaction stay open. A writer that dies in one holds
// up every reader for that long, or until the partition is claimed.
func (p *producer) transactionTimeout() time.Duration {
	return min(max(p.cluster.opts.Timeout/4, 2*time.Second), 5*time.Minute)
}

func (p *producer) toCoordinator(ctx context.Context, request func(context.Context, *kgo.Broker) error) error {
	return p.cluster.retry(ctx, func(ctx context.Context) (err error) {
		if p.coordinator == nil {
			p.coordinator, err = p.findCoordinator(ctx)
			if err != nil {
				return err
			}
		}
		err = request(ctx, p.coordinator)
		if err != nil && !isAny(err, kerr.ConcurrentTransactions) {
			p.coordinator = nil
		}
		return err
	})
}

func (p *producer) findCoordinator(ctx context.Context) (*kgo.Broker, error) {
	const ofTransactions = 1
	req := kmsg.NewPtrFindCoordinatorRequest()
	req.CoordinatorType, req.CoordinatorKeys = ofTransactions, []string{p.id}
	resp, err := req.RequestWith(ctx, p.client)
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
	return p.client.Broker(int(answer.NodeID)), nil
}

// newEpoch gets a new epoch. With batch.NoProducer that fences whoever had the last one; with the
// producer's own stamp it fails if someone else has.
func (p *producer) newEpoch(ctx context.Context, last batch.Producer) error {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID, req.TransactionTimeoutMillis = &p.id, int32(p.transactionTimeout().Milliseconds())
	req.ProducerID, req.ProducerEpoch = last.ID, last.Epoch
	return p.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		enabled, err := askProtocol(ctx, coordinator)
		if err != nil {
			return err
		}
		resp, err := req.RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		if resp.ErrorCode == 0 {
			p.stamp = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
			p.protocol, p.strayEnd = enabled, false
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// begin opens a transaction. The new protocol would do so on Produce, but several times more slowly.
func (p *producer) begin(ctx context.Context) error {
	req := kmsg.NewPtrAddPartitionsToTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch = p.id, p.stamp.ID, p.stamp.Epoch
	req.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: p.key.Name, Partitions: []int32{int32(p.key.Partition)}}}
	return p.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		resp, err := req.RequestWith(ctx, coordinator)
		if err != nil {
			return err
		}
		answer, err := solePartition(resp.Topics, func(t *kmsg.AddPartitionsToTxnResponseTopic) []kmsg.AddPartitionsToTxnResponseTopicPartition {
			return t.Partitions
		})
		if err != nil {
			return err
		}
		if answer.ErrorCode == kerr.UnknownTopicOrPartition.Code {
			if err := p.checkTopic(ctx); err != nil { // It tells what became of the topic.
				return err
			}
		}
		return kerr.ErrorForCode(answer.ErrorCode)
	})
}

// produce sends a batch that has the producer's stamp, and returns its base offset.
func (p *producer) produce(ctx context.Context, b batch.Batch) (base int64, err error) {
	req := kmsg.NewPtrProduceRequest()
	const allInSyncReplicas = -1
	req.Acks = allInSyncReplicas
	req.TransactionID, req.TimeoutMillis = &p.id, int32(p.transactionTimeout().Milliseconds())
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: p.key.Name, TopicID: p.topicID, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: int32(p.key.Partition), Records: b},
	}}}
	err = p.cluster.retry(ctx, func(ctx context.Context) error {
		return p.toLeader(ctx, func(leader *route) error {
			resp, err := send[*kmsg.ProduceResponse](ctx, leader, cappedProduce{req, p.protocol.produce})
			if err != nil {
				return err
			}
			answer, err := solePartition(resp.Topics, func(t *kmsg.ProduceResponseTopic) []kmsg.ProduceResponseTopicPartition { return t.Partitions })
			if err != nil {
				return err
			}
			base = answer.BaseOffset
			return refusal(answer.ErrorCode, answer.ErrorMessage)
		})
	})
	if err == nil {
		p.stamp.Sequence = int32((int64(p.stamp.Sequence) + int64(b.Count())) & math.MaxInt32)
	}
	return base, err
}

func (p *producer) commit(ctx context.Context) error { return p.finish(ctx, true) }
func (p *producer) abort(ctx context.Context) error  { return p.finish(ctx, false) }

// finish commits or aborts the transaction. The new protocol answers with the stamp for the next one.
func (p *producer) finish(ctx context.Context, commit bool) error {
	req := kmsg.NewPtrEndTxnRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Commit = p.id, p.stamp.ID, p.stamp.Epoch, commit
	return p.toCoordinator(ctx, func(ctx context.Context, coordinator *kgo.Broker) error {
		resp, err := send[*kmsg.EndTxnResponse](ctx, coordinator, cappedEndTxn{req, p.protocol.endTxn})
		if err != nil {
			p.strayEnd = !p.protocol.bumpsEpoch
			return err
		}
		if resp.ErrorCode == 0 && resp.ProducerID >= 0 && (resp.ProducerID != p.stamp.ID || resp.ProducerEpoch != p.stamp.Epoch) {
			p.stamp = batch.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}
		}
		return kerr.ErrorForCode(resp.ErrorCode)
	})
}

// staleEpoch reports whether err says that the producer's epoch is no longer the coordinator'p.
func staleEpoch(err error) bool { return isAny(err, kerr.ProducerFenced, kerr.InvalidProducerEpoch) }

// needsNewEpoch reports whether err says that the producer needs a new epoch, if it may have one.
func needsNewEpoch(err error) bool {
	return staleEpoch(err) || isAny(err, kerr.InvalidTxnState, kerr.InvalidProducerIDMapping, kerr.UnknownProducerID,
		kerr.OutOfOrderSequenceNumber, kerr.TransactionAbortable)
}
