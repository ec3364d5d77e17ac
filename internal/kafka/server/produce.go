package server

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// maxParallelCommits is how many partitions of one request wait for their syncs together.
const maxParallelCommits = 16

// produceRequest is a Produce request, with its response laid out.
type produceRequest struct {
	version       int16
	transactional bool
	acks          int16
	batches       []producedBatch
	response      kmsg.ProduceResponse
}

type producedBatch struct {
	records     []byte
	topic, slot int // where its answer is in the response
}

func decodeProduce(r request) (*produceRequest, error) {
	d, p := r.decoder(), &produceRequest{version: r.version}
	p.transactional = r.version >= 3 && d.nullableString() != nil
	p.acks = d.Int16()
	d.Int32() // the timeout, which is for replicas
	d.each(func() {
		t := kmsg.ProduceResponseTopic{Topic: d.string()}
		d.each(func() {
			answer := kmsg.NewProduceResponseTopicPartition()
			answer.Partition, answer.BaseOffset = d.Int32(), -1
			p.batches = append(p.batches, producedBatch{d.nullableBytes(), len(p.response.Topics), len(t.Partitions)})
			t.Partitions = append(t.Partitions, answer)
		})
		p.response.Topics = append(p.response.Topics, t)
	})
	d.skipTags()
	return p, d.verdict(r)
}

func (c *conn) produce(ctx context.Context, r request) error {
	p, err := decodeProduce(r)
	if err != nil {
		return err
	}
	var refused atomic.Bool
	inParallel(p.batches, func(b producedBatch) {
		t := &p.response.Topics[b.topic]
		answer := &t.Partitions[b.slot]
		if err := c.contain(func() error { return c.store(p, t.Topic, b.records, answer) }); err != nil {
			answer.ErrorCode, answer.ErrorMessage = c.explain(err)
			c.warn("refused a batch", "client", c.socket.RemoteAddr(), "topic", fmt.Sprintf("%.250s", t.Topic), "error", err)
			refused.Store(true)
		}
	})
	switch {
	case p.acks != 0:
		return c.reply(ctx, r, &p.response)
	case refused.Load():
		return errors.New("closing the connection is the only way to tell a producer with acks=0 of an error")
	}
	return nil
}

func inParallel(batches []producedBatch, commit func(producedBatch)) {
	if len(batches) == 1 {
		commit(batches[0])
		return
	}
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(len(batches), maxParallelCommits) {
		running.Go(func() {
			for i := next.Add(1); i <= int64(len(batches)); i = next.Add(1) {
				commit(batches[i-1])
			}
		})
	}
	running.Wait()
}

var writes = sync.Pool{New: func() any { return new(commit.Write) }}

// store returns once the batch is as durable as a Put would be, whatever acks says.
func (c *conn) store(p *produceRequest, topic string, records []byte, answer *kmsg.ProduceResponseTopicPartition) error {
	switch {
	case p.transactional:
		return c.refuseTransaction()
	case p.acks < -1 || p.acks > 1:
		return refuse(kerr.InvalidRequiredAcks, "acks is %d; use 0, 1 or all", p.acks)
	}
	if err := c.mayWrite(topic); err != nil {
		return err
	}
	t, err := c.catalog.partition(topic, answer.Partition)
	if errors.Is(err, errs.ErrCorrupt) {
		return refuse(kerr.KafkaStorageError, "%v", err) // To a producer, CORRUPT_MESSAGE blames its batch.
	} else if err != nil {
		return err
	}
	_, settings := t.Settings()
	return c.validate(records, p.version, settings, t.Env().Clock.Now(), func(b batch.Batch) error {
		w := writes.Get().(*commit.Write)
		w.Batch = b
		err := t.Write(context.Background(), w)
		if err == nil {
			answer.BaseOffset, answer.LogStartOffset = w.Last-int64(b.Count())+1, t.States().Last().Start()
		}
		w.Batch = nil
		writes.Put(w)
		return err
	})
}

// initProducerID draws each id from 2^62, above all that a broker gives out. Unlike a counter, that
// cannot repeat itself after a crash, a restored backup or a repair.
func (c *conn) initProducerID(_ context.Context, r *kmsg.InitProducerIDRequest) kmsg.Response {
	if r.TransactionalID != nil {
		return &kmsg.InitProducerIDResponse{ErrorCode: c.code(c.refuseTransaction()), ProducerID: -1, ProducerEpoch: -1}
	}
	const least = 1 << 62
	return &kmsg.InitProducerIDResponse{ProducerID: least + rand.Int64N(least)}
}
