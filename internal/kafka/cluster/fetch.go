package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

const (
	fetchBytes = 4 << 20 // A larger batch comes alone.
	fetchWait  = 500 * time.Millisecond
)

// errDiverged says that the replica's end is not in the partition: retention has passed it, or an
// unclean election has cut the log below it.
var errDiverged = errors.New("the partition does not continue the replica")

// A position is a replica's end, and the leader epoch of the offset before it.
type position struct {
	offset int64
	epoch  int32
}

// A chunk is what one fetch brought, decoded for the replica. Markers and aborted batches are left out,
// and the rest lose their producer's stamp, so that the local log reads like any other table's. A hole
// is an offset at which the broker has no batch or record at all, as its cleaner has been there.
type chunk struct {
	from, to position
	askedAt  time.Time
	// These are the partition's start, the start of its first open transaction, and its high watermark.
	start, stable, high int64

	entries      []partition.Entry // These are the committed records, as plain batches.
	epochs       []epochChange
	transactions []transaction

	missing int64 // It counts the offsets that are holes.
	holeEnd int64 // It is above them all.
}

// An epochChange is a leader epoch that began somewhere from after to first, which differ at a hole.
type epochChange struct {
	epoch        int32
	after, first int64
}

// A transaction is what became of one batch of a transactional producer.
type transaction struct {
	stamp   batch.Producer
	end     int64
	outcome outcome
}

// fetch returns the batches from a position up to the first open transaction. If there are none and
// wait is set, the broker holds its answer back for a moment, in case some come.
func (l *leaderClient) fetch(ctx context.Context, from position, wait bool) (c *chunk, err error) {
	err = l.toLeader(ctx, func(leader *route) error {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.CurrentLeaderEpoch, asked.PartitionMaxBytes = int32(l.key.Partition), leader.epoch, fetchBytes
		asked.FetchOffset, asked.LastFetchedEpoch = from.offset, from.epoch
		req := kmsg.NewPtrFetchRequest()
		req.MinBytes, req.MaxBytes, req.IsolationLevel = 1, fetchBytes, readCommitted
		if wait {
			req.MaxWaitMillis = int32(fetchWait.Milliseconds())
		}
		req.Topics = []kmsg.FetchRequestTopic{{Topic: l.key.Name, TopicID: l.topicID, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
		c = &chunk{from: from, to: from, askedAt: time.Now()}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
			return err
		}
		p, err := solePartition(resp.Topics, func(t *kmsg.FetchResponseTopic) []kmsg.FetchResponseTopicPartition { return t.Partitions })
		if err != nil {
			return err
		}
		return c.decode(p)
	})
	return c, err
}

// decode changes the response's batches in place.
func (c *chunk) decode(p *kmsg.FetchResponseTopicPartition) error {
	if p.ErrorCode == kerr.OffsetOutOfRange.Code || p.ErrorCode == 0 && p.DivergingEpoch.EndOffset >= 0 {
		return errDiverged
	}
	if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
		return err
	}
	c.start, c.stable, c.high = p.LogStartOffset, p.LastStableOffset, p.HighWatermark
	aborts := newAborts(p.AbortedTransactions)
	for data := p.RecordBatches; len(data) > 0; {
		b, err := batch.Parse(data)
		if errors.Is(err, batch.ErrShort) {
			break // A broker cuts its answer at a number of bytes.
		}
		if err == nil {
			data = data[len(b):]
			err = c.add(b, aborts.covers(b))
		}
		if err != nil {
			return fmt.Errorf("the broker's batch at offset %d cannot be read: %w", c.to.offset, err)
		}
	}
	return nil
}

// add takes the next batch. rolledBack says that it belongs to an aborted transaction.
func (c *chunk) add(b batch.Batch, rolledBack bool) (err error) {
	from := c.to.offset
	if b.NextOffset() <= from {
		return nil
	}
	if b.LeaderEpoch() > c.to.epoch {
		c.epochs = append(c.epochs, epochChange{b.LeaderEpoch(), from, max(from, b.BaseOffset())})
		c.to.epoch = b.LeaderEpoch()
	}
	c.to.offset = b.NextOffset()
	if gap := b.BaseOffset() - from; gap > 0 {
		c.missing, c.holeEnd = c.missing+gap, b.BaseOffset()
	}
	if b.Control() {
		return nil
	}
	if rolledBack {
		c.transactions = append(c.transactions, transaction{b.Producer(), b.NextOffset(), aborted})
		return nil
	}
	if b.Transactional() && b.Count() > 0 {
		c.transactions = append(c.transactions, transaction{b.Producer(), b.NextOffset(), committed})
	}
	if removed := b.NextOffset() - b.BaseOffset() - int64(b.Count()); removed > 0 {
		c.missing, c.holeEnd = c.missing+removed, b.NextOffset()
	}
	if b.BaseOffset() < from {
		b, err = rest(b, from)
		if err != nil {
			return err
		}
	} else if b.Transactional() || b.Producer() != batch.NoProducer {
		b.Rebrand(batch.NoProducer, false)
	}
	if b.Count() > 0 {
		c.entries = append(c.entries, partition.Entry{Batch: b})
	}
	return nil
}

// rest returns a batch of b's records from an offset on, for a log that was trimmed inside b.
func rest(b batch.Batch, from int64) (batch.Batch, error) {
	var out batch.Builder
	var it batch.Records
	out.Reset(from, batch.None)
	for it.Reset(b); it.Next(); {
		if it.Offset >= from {
			out.Add(&it.Record)
		}
	}
	if err := it.Err(); err != nil {
		return nil, err
	}
	return out.Finish()
}

// aborts follows, batch by batch, which producers are inside a transaction that was rolled back.
type aborts struct {
	ahead  []kmsg.FetchResponseTopicPartitionAbortedTransaction
	inside map[int64]bool
}

func newAborts(list []kmsg.FetchResponseTopicPartitionAbortedTransaction) *aborts {
	slices.SortFunc(list, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	return &aborts{ahead: list, inside: map[int64]bool{}}
}

// covers must be given every batch, in order.
func (a *aborts) covers(b batch.Batch) bool {
	for ; len(a.ahead) > 0 && a.ahead[0].FirstOffset <= b.LastOffset(); a.ahead = a.ahead[1:] {
		a.inside[a.ahead[0].ProducerID] = true
	}
	id := b.Producer().ID
	if a.inside[id] && b.Control() && isAbortMarker(b) {
		delete(a.inside, id)
	}
	return b.Transactional() && a.inside[id]
}

func isAbortMarker(b batch.Batch) bool {
	var it batch.Records
	it.Reset(b)
	if !it.Next() {
		return false
	}
	kind, ok := it.ControlType()
	return ok && kind == batch.AbortMarker
}
