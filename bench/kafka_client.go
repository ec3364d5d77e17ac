package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

const (
	// Every request has a flexible version, and these are the last that name a topic.
	produceVersion = 12
	fetchVersion   = 12

	fetchBytes       = 1 << 20
	maxResponseBytes = 2 * fetchBytes
	// brokerPatience bounds each connection's life, and each wait for a broker.
	brokerPatience = 5 * time.Minute
)

var formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID("bench"))

// encodeRequest reuses buf. Responses come in order and are checked by their offsets, so one
// correlation id serves for all.
func encodeRequest(buf []byte, r kmsg.Request) []byte { return formatter.AppendRequest(buf[:0], r, 0) }

// A client is one bare connection to a broker, for partition 0 of its topics.
type client struct {
	net.Conn
	in                *bufio.Reader
	request, response []byte
	produced          kmsg.ProduceResponse
}

// withClient runs use on a new connection, which the end of ctx cuts.
func withClient(ctx context.Context, b broker, use func(*client) error) error {
	return withClients(ctx, b, 1, func(clients []*client) error { return use(clients[0]) })
}

func withClients(ctx context.Context, b broker, n int, use func([]*client) error) error {
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	clients := make([]*client, n)
	for i := range clients {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", b.address())
		if err != nil {
			return err
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
		clients[i] = &client{Conn: conn, in: bufio.NewReader(conn), produced: kmsg.ProduceResponse{Version: produceVersion}}
	}
	return use(clients)
}

// receive decodes the next response, whose bytes are valid until the one after it.
func (c *client) receive(response kmsg.Response) error {
	const sizeBytes, headerBytes = 4, 5 // the header is a correlation id and no tags
	head, err := c.in.Peek(sizeBytes)
	if err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head))
	if size < headerBytes || size > maxResponseBytes {
		return fmt.Errorf("a response claims %d bytes", size)
	}
	c.response = slices.Grow(c.response[:0], sizeBytes+size)[:sizeBytes+size]
	if _, err := io.ReadFull(c.in, c.response); err != nil {
		return err
	}
	return response.ReadFrom(c.response[sizeBytes+headerBytes:])
}

// ask sends a request and waits for its response, which is an R.
func ask[R kmsg.Response](c *client, request kmsg.Request) (R, error) {
	response := request.ResponseKind().(R)
	c.request = encodeRequest(c.request, request)
	if _, err := c.Write(c.request); err != nil {
		return response, err
	}
	return response, c.receive(response)
}

var errNotOne = errors.New("a response does not have exactly one answer")

func refusal(code int16, message *string) error {
	if code != 0 && message != nil {
		return fmt.Errorf("%w: %s", kerr.ErrorForCode(code), *message)
	}
	return kerr.ErrorForCode(code)
}

// acknowledgement returns the first offset that the oldest request in flight was given.
func (c *client) acknowledgement() (int64, error) {
	r := &c.produced
	if err := c.receive(r); err != nil {
		return 0, err
	}
	if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
		return 0, errNotOne
	}
	p := &r.Topics[0].Partitions[0]
	return p.BaseOffset, refusal(p.ErrorCode, p.ErrorMessage)
}

// produce sends requests, several in flight, whose records must get the offsets from next on.
func (c *client) produce(requests []prebuilt, inFlight int, next int64) error {
	sent := 0
	for done, request := range requests {
		for ; sent < min(done+inFlight, len(requests)); sent++ {
			if _, err := c.Write(requests[sent].frame); err != nil {
				return err
			}
		}
		offset, err := c.acknowledgement()
		if err != nil {
			return err
		}
		if offset != next {
			return fmt.Errorf("a batch was given offset %d, not %d", offset, next)
		}
		next += int64(request.batch.Count())
	}
	return nil
}

// fetch returns batches from offset on, of which the last may be cut short. The log must end at end.
func (c *client) fetch(topic string, offset, end int64) ([]byte, error) {
	partition, request := kmsg.NewFetchRequestTopicPartition(), kmsg.NewPtrFetchRequest()
	partition.FetchOffset, partition.PartitionMaxBytes = offset, fetchBytes
	request.Version, request.ReplicaID, request.MaxBytes = fetchVersion, -1, fetchBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	r, err := ask[*kmsg.FetchResponse](c, request)
	if err == nil {
		err = kerr.ErrorForCode(r.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	if len(r.Topics) != 1 || len(r.Topics[0].Partitions) != 1 {
		return nil, errNotOne
	}
	p := &r.Topics[0].Partitions[0]
	if p.ErrorCode == 0 && p.HighWatermark != end {
		return nil, fmt.Errorf("the log ends at offset %d, not %d", p.HighWatermark, end)
	}
	return p.RecordBatches, kerr.ErrorForCode(p.ErrorCode)
}

// fetchAll visits every batch of a log that must end at end. It reads only their headers.
func (c *client) fetchAll(topic string, end int64, visit func(batch.Batch) error) error {
	for next := int64(0); next < end; {
		asked := next
		data, err := c.fetch(topic, asked, end)
		if err != nil {
			return err
		}
		for len(data) >= batch.HeaderSize && batch.Batch(data).Size() <= int64(len(data)) {
			if _, err := batch.Peek(data); err != nil {
				return err
			}
			b := batch.First(data)
			if err := visit(b); err != nil {
				return err
			}
			data, next = data[len(b):], b.NextOffset()
		}
		if next <= asked {
			return fmt.Errorf("a fetch from offset %d brought nothing new", asked)
		}
	}
	return nil
}

// await calls done until it reports true or fails.
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, brokerPatience)
	defer cancel()
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(200 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		}
	}
}
