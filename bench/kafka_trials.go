package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

const dirtyRatio = "min.cleanable.dirty.ratio"

// topicSettings are the same for both brokers. No log is ever dirtier than 1, so the cleaners
// rest until they are called.
var topicSettings = map[string]string{
	"cleanup.policy": "compact",
	"segment.bytes":  fmt.Sprint(64 << 20),
	"segment.ms":     fmt.Sprint(segmentAge.Milliseconds()),
	dirtyRatio:       "1",
}

var brokerTrials = []struct {
	topic    string
	settings map[string]string
	run      func(*brokerSubject, context.Context) error
}{
	{syncedTopic, map[string]string{"flush.messages": "1"}, (*brokerSubject).produceSynced},
	{logTopic, map[string]string{"flush.ms": fmt.Sprint(flushInterval.Milliseconds())}, (*brokerSubject).produceFetchClean},
}

// A brokerSubject is one topic on one broker, and what was measured there.
type brokerSubject struct {
	broker
	topic   string
	data    *workload
	figures figures
}

// create returns once the topic is served.
func (s *brokerSubject) create(ctx context.Context, own map[string]string) error {
	topic := kmsg.CreateTopicsRequestTopic{Topic: s.topic, NumPartitions: 1, ReplicationFactor: 1}
	settings := maps.Clone(topicSettings)
	maps.Copy(settings, own)
	for name, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	return withClient(ctx, s, func(c *client) error {
		r, err := ask[*kmsg.CreateTopicsResponse](c, &kmsg.CreateTopicsRequest{
			Version: 5, TimeoutMillis: int32(brokerPatience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic},
		})
		for _, t := range r.Topics {
			err = errors.Join(err, refusal(t.ErrorCode, t.ErrorMessage))
		}
		if err != nil {
			return err
		}
		return await(ctx, "the new topic", func() (bool, error) {
			if _, err := c.fetch(s.topic, 0, 0); !kerr.IsRetriable(err) {
				return true, err
			}
			return false, nil
		})
	})
}

// produceSynced has one record in flight on each connection.
func (s *brokerSubject) produceSynced(ctx context.Context) error {
	singles := s.data.singles
	log := slices.Repeat([]placed{{offset: -1}}, len(singles))
	return withClients(ctx, s, manyWriters, func(clients []*client) (err error) {
		var taken atomic.Int32
		s.figures["produce-64"], err = spread(len(singles), len(clients), 3*time.Second, func() func(int) error {
			c := clients[taken.Add(1)-1]
			return func(i int) (err error) {
				if _, err = c.Write(singles[i].frame); err == nil {
					log[i].record = i
					log[i].offset, err = c.acknowledgement()
				}
				return err
			}
		})
		if err != nil {
			return err
		}
		log = slices.DeleteFunc(log, func(p placed) bool { return p.offset < 0 })
		slices.SortFunc(log, func(a, b placed) int { return int(a.offset - b.offset) })
		return s.checkLog(clients[0], log, int64(len(log)))
	})
}

func (s *brokerSubject) produceFetchClean(ctx context.Context) error {
	records := int64(len(s.data.log) * requestRecords)
	if err := withClient(ctx, s, func(c *client) error { return s.produceAndFetch(c, records) }); err != nil {
		return err
	}
	took, err := s.clean(ctx, s.topic)
	if err != nil {
		return err
	}
	s.figures["clean"] = float64(records) / took.Seconds()
	return withClient(ctx, s, func(c *client) error { return s.checkLog(c, s.data.survivors, records+1) })
}

func (s *brokerSubject) produceAndFetch(c *client, records int64) (err error) {
	const inFlight = 5
	began := time.Now()
	if err := c.produce(s.data.log, inFlight, 0); err != nil {
		return err
	}
	s.figures["produce"] = float64(records) / time.Since(began).Seconds()
	time.Sleep(2 * flushInterval) // The last flush is not to slow the fetches.
	for _, name := range []string{"fetch", "fetch-again"} {
		s.figures[name], err = s.fetchLog(c, records, false)
		if err != nil {
			return err
		}
	}
	if _, err := s.fetchLog(c, records, true); err != nil {
		return err
	}
	return c.produce([]prebuilt{s.data.closing}, 1, records)
}

// fetchLog returns the bytes of whole batches fetched in a second. It compares each batch's
// offset, size and header with what was produced and, if everyByte is set, the rest too.
func (s *brokerSubject) fetchLog(c *client, end int64, everyByte bool) (float64, error) {
	count, size, began := 0, 0, time.Now()
	err := c.fetchAll(s.topic, end, func(b batch.Batch) error {
		if count == len(s.data.log) || b.BaseOffset() != int64(count*requestRecords) {
			return fmt.Errorf("batch %d was fetched with offset %d", count, b.BaseOffset())
		}
		sent, upTo := s.data.log[count].batch, batch.HeaderSize
		if everyByte {
			upTo = len(sent)
		}
		if len(b) != len(sent) || b.Checksum() != sent.Checksum() || !bytes.Equal(b[batch.FrameSize:upTo], sent[batch.FrameSize:upTo]) {
			return fmt.Errorf("the batch at offset %d is not the one produced", b.BaseOffset())
		}
		count, size = count+1, size+len(b)
		return nil
	})
	return float64(size) / time.Since(began).Seconds(), err
}

// checkLog fails unless the topic ends at end, and has exactly the records wanted.
func (s *brokerSubject) checkLog(c *client, want []placed, end int64) error {
	var records batch.Records
	err := c.fetchAll(s.topic, end, func(b batch.Batch) error {
		if !b.Valid() {
			return fmt.Errorf("offset %d: %w", b.BaseOffset(), batch.ErrChecksum)
		}
		for records.Reset(b); records.Next(); want = want[1:] {
			if len(want) == 0 {
				return fmt.Errorf("the record at offset %d is one too many", records.Offset)
			}
			if err := s.data.checkRecord(&records.Record, want[0]); err != nil {
				return err
			}
		}
		return records.Err()
	})
	if err == nil && len(want) > 0 {
		return fmt.Errorf("the last %d records are missing", len(want))
	}
	return err
}
