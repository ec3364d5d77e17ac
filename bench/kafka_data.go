package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/foldlog/foldlog/internal/format/batch"
)

const (
	logTopic    = "log"
	syncedTopic = "synced"

	requestRecords = 125
	recordsPerKey  = 10
	maxSingles     = 400_000
	segmentAge     = time.Hour
)

// A workload is every Produce request, built once for both brokers. Record i has the key
// keys.at(i), and that key's value of version i.
type workload struct {
	keys    keySet
	log     []prebuilt // all records but the last, in batches
	closing prebuilt   // the last record, late enough to close the segment that holds the others
	singles []prebuilt // the first records, one each

	survivors []placed // what cleaning must leave of log and closing
}

// prebuilt is a request as it goes on the wire.
type prebuilt struct {
	frame []byte
	batch batch.Batch // within frame
}

// placed says which record belongs at an offset.
type placed struct {
	offset int64
	record int
}

func newWorkload(records int) (w *workload, err error) {
	keyCount, random, latest := records/recordsPerKey, rand.New(rand.NewPCG(1, 0)), make([]int, records/recordsPerKey+1)
	w = &workload{keys: pickKeys(records+1, keyBytes, func(i int) int {
		key := keyCount
		if i < records {
			key = random.IntN(keyCount)
		}
		latest[key] = i + 1
		return key
	})}
	slices.Sort(latest)
	for _, after := range latest {
		if after > 0 {
			w.survivors = append(w.survivors, placed{int64(after - 1), after - 1})
		}
	}
	now := time.Now()
	w.log, err = w.build(logTopic, 0, records, requestRecords, now.Add(-2*segmentAge))
	if err != nil {
		return nil, err
	}
	w.singles, err = w.build(syncedTopic, 0, min(records, maxSingles), 1, now)
	if err != nil {
		return nil, err
	}
	closing, err := w.build(logTopic, records, records+1, 1, now)
	if err != nil {
		return nil, err
	}
	w.closing = closing[0]
	return w, nil
}

func (w *workload) build(topic string, from, to, perBatch int, at time.Time) (requests []prebuilt, err error) {
	var builder batch.Builder
	var frame []byte
	value := make([]byte, valueBytes)
	for first := from; first < to; first += perBatch {
		builder.Reset(0, batch.None)
		for i := range perBatch {
			key := w.keys.at(first + i)
			builder.Add(&batch.Record{Offset: int64(i), Time: at.UnixMilli(), Key: raw(key), Value: fillValue(value, key, first+i)})
		}
		b, err := builder.Finish()
		if err != nil {
			return nil, err
		}
		frame = encodeRequest(frame, &kmsg.ProduceRequest{
			Version: produceVersion, Acks: -1, TimeoutMillis: int32(brokerPatience.Milliseconds()),
			Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b}}}},
		})
		kept := slices.Clone(frame)
		requests = append(requests, prebuilt{kept, kept[bytes.Index(kept, b[:batch.HeaderSize]):][:len(b)]})
	}
	return requests, nil
}

func (w *workload) checkRecord(r *batch.Record, want placed) error {
	key := w.keys.at(want.record)
	if r.Offset != want.offset || text(r.Key) != key {
		return fmt.Errorf("key %q at offset %d stands where key %q at offset %d belongs", r.Key, r.Offset, key, want.offset)
	}
	return checkValue(r.Value, key, want.record, valueBytes)
}
