package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

const manyWriters = 64

// figures are what one trial measured, by name.
type figures map[string]float64

// A trial is one workload on one engine, in a process of its own. It returns nil if the engine
// lacks the operation.
type trial struct {
	name   string
	synced bool
	loaded bool // it reopens the store that the "load" trial left, rather than a new one
	run    func(s *subject) (figures, error)
}

type subject struct {
	engine
	dir      string
	opening  time.Duration
	heapThen uint64 // before it was opened
	opener   func() (engine, error)
}

func (s *subject) open() (err error) {
	s.heapThen = liveHeap()
	began := time.Now()
	e, err := s.opener()
	s.opening = time.Since(began)
	if err == nil {
		s.engine = e
	}
	return err
}

// Close closes the engine, if it is open.
func (s *subject) Close() error {
	e := s.engine
	s.engine = nil
	if e == nil {
		return nil
	}
	return e.Close()
}

var peerTrials = []trial{
	{"put", false, false, func(s *subject) (figures, error) { return puts(s.engine, "put", 1, 3*time.Second) }},
	{"put-disk", false, false, diskAfterPuts},
	{"put-synced", true, false, func(s *subject) (figures, error) { return puts(s.engine, "put-synced", 1, time.Second) }},
	{"put-64", true, false, func(s *subject) (figures, error) { return puts(s.engine, "put-64", manyWriters, 2*time.Second) }},
	{"batch", true, false, batches},
	{"open", false, true, firstGet},
	{"get", false, true, gets},
	{"scan", false, true, scan},
	{"scan-back", false, true, scanBack},
	{"scan-keys", false, true, scanKeys},
	{"replay", false, true, replay},
	{"latency", false, false, latency},
	{"overwrite", true, false, overwrite},
	{"mixed", false, false, mixed},
}

var loadTrial = trial{"load", false, true, func(s *subject) (figures, error) {
	err := load(s, newKeys(tableKeys, keyBytes), valueBytes, 0)
	if c, ok := s.engine.(compacter); ok && err == nil {
		err = c.Compact()
	}
	return figures{}, err
}}

// spread runs op(i) for i up to n, or until limit has passed, on several goroutines, and returns the
// operations a second. newOp makes each goroutine's op.
func spread(n, goroutines int, limit time.Duration, newOp func() func(i int) error) (float64, error) {
	done, errs := make([]int, goroutines), make([]error, goroutines)
	var running sync.WaitGroup
	began := time.Now()
	for g := range goroutines {
		running.Go(func() {
			op, share, count := newOp(), n/goroutines, 0
			for ; count < share && errs[g] == nil && (count%16 != 0 || time.Since(began) < limit); count++ {
				if err := op(g*share + count); err != nil {
					errs[g] = err
				}
			}
			done[g] = count
		})
	}
	running.Wait()
	total := 0
	for _, count := range done {
		total += count
	}
	return float64(total) / time.Since(began).Seconds(), errors.Join(errs...)
}

func puts(e engine, name string, writers int, limit time.Duration) (figures, error) {
	keys := newKeys(tableKeys, keyBytes)
	rate, err := spread(keys.len(), writers, limit, func() func(int) error {
		value := make([]byte, valueBytes)
		return func(i int) error { return e.Put(keys.at(i), fillValue(value, keys.at(i), 0)) }
	})
	return figures{name: rate}, errors.Join(err, checkGet(e, keys.at(0), 0, valueBytes))
}

func checkGet(e engine, key string, version, size int) error {
	value, err := e.Get(key)
	if err != nil {
		return err
	}
	return checkValue(value, key, version, size)
}

// batchesOf returns an operation that writes the i-th batch of keys.
func batchesOf(write func([]pair) error, keys keySet, perBatch, size, version int) func(int) error {
	pairs := make([]pair, perBatch)
	for i := range pairs {
		pairs[i].value = make([]byte, size)
	}
	return func(i int) error {
		for j := range pairs {
			pairs[j].key = keys.at(i*perBatch + j)
			fillValue(pairs[j].value, pairs[j].key, version)
		}
		return write(pairs)
	}
}

// load writes every key, as fast as the engine can.
func load(s *subject, keys keySet, size, version int) (err error) {
	write := func(pairs []pair) (err error) {
		for i := 0; i < len(pairs) && err == nil; i++ {
			err = s.Put(pairs[i].key, pairs[i].value)
		}
		return err
	}
	switch e := s.engine.(type) {
	case batcher:
		write = e.Write
	case *natsEngine:
		write = e.load
	}
	op := batchesOf(write, keys, batchSize, size, version)
	for i := 0; i < keys.len()/batchSize && err == nil; i++ {
		err = op(i)
	}
	return err
}

func batches(s *subject) (figures, error) {
	b, ok := s.engine.(batcher)
	if !ok {
		return nil, nil
	}
	keys := newKeys(tableKeys, keyBytes)
	rate, err := spread(keys.len()/batchSize, 1, 3*time.Second, func() func(int) error {
		return batchesOf(b.Write, keys, batchSize, valueBytes, 0)
	})
	return figures{"batch": rate * batchSize}, errors.Join(err, checkGet(s, keys.at(0), 0, valueBytes))
}

func firstGet(s *subject) (figures, error) {
	key := newKeys(1, keyBytes).at(0)
	began := time.Now()
	err := checkGet(s, key, 0, valueBytes)
	took := s.opening + time.Since(began)
	return figures{"open": took.Seconds(), "heap": (float64(liveHeap()) - float64(s.heapThen)) / tableKeys}, err
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only ages what pools hold.
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func getRate(e engine, keys keySet, readers, size int, limit time.Duration) (float64, error) {
	return spread(keys.len(), readers, limit, func() func(int) error {
		return func(i int) error { return checkGet(e, keys.at(i), 0, size) }
	})
}

// appendRate is getRate into a buffer, for an engine that can.
func appendRate(e engine, keys keySet, readers int, limit time.Duration) (float64, error) {
	a, ok := e.(appender)
	if !ok {
		return getRate(e, keys, readers, valueBytes, limit)
	}
	return spread(keys.len(), readers, limit, func() func(int) error {
		buffer := make([]byte, 0, valueBytes)
		return func(i int) error {
			value, err := a.AppendValue(buffer, keys.at(i))
			if err != nil {
				return err
			}
			return checkValue(value, keys.at(i), 0, valueBytes)
		}
	})
}

// gets times one reader from the cold start, then one with a buffer of its own, and then two such.
func gets(s *subject) (figures, error) {
	one, err := getRate(s.engine, randomKeys(2*tableKeys, tableKeys, keyBytes, 1), 1, valueBytes, 2*time.Second)
	appended, appendErr := appendRate(s.engine, randomKeys(2*tableKeys, tableKeys, keyBytes, 3), 1, time.Second)
	two, twoErr := appendRate(s.engine, randomKeys(3*tableKeys, tableKeys, keyBytes, 2), 2, time.Second)
	return figures{"get": one, "append": appended, "append-2": two}, errors.Join(err, appendErr, twoErr)
}

// readAll times one pass that must give every key: in rising order with 1, in falling with -1, in any with 0.
func readAll(name string, order int, check func(string, []byte) error, read func(func(string, []byte) error) error) (figures, error) {
	count, last, began := 0, make([]byte, 0, keyBytes), time.Now()
	err := read(func(key string, value []byte) error {
		if count > 0 && order != 0 && strings.Compare(key, text(last)) != order {
			return fmt.Errorf("key %q is out of order", key)
		}
		count++
		last = append(last[:0], key...)
		return check(key, value)
	})
	if err == nil && count != tableKeys {
		err = fmt.Errorf("it gave %d keys", count)
	}
	return figures{name: tableKeys / time.Since(began).Seconds()}, err
}

func checkLoaded(key string, value []byte) error { return checkValue(value, key, 0, valueBytes) }

func scanBack(s *subject) (figures, error) {
	if e, ok := s.engine.(reverseScanner); ok {
		return readAll("scan-back", -1, checkLoaded, e.ScanBack)
	}
	return nil, nil
}

func scanKeys(s *subject) (figures, error) {
	e, ok := s.engine.(keyScanner)
	if !ok {
		return nil, nil
	}
	count, last, began := 0, make([]byte, 0, keyBytes), time.Now()
	err := e.ScanKeys(func(key string) error {
		if key <= text(last) {
			return fmt.Errorf("key %q is out of order", key)
		}
		count, last = count+1, append(last[:0], key...)
		return nil
	})
	if err == nil && count != tableKeys {
		err = fmt.Errorf("it gave %d keys", count)
	}
	return figures{"scan-keys": tableKeys / time.Since(began).Seconds()}, err
}

func scan(s *subject) (figures, error) {
	if e, ok := s.engine.(scanner); ok {
		return readAll("scan", 1, checkLoaded, e.Scan)
	}
	return nil, nil
}

func replay(s *subject) (figures, error) {
	if e, ok := s.engine.(replayer); ok {
		return readAll("replay", 0, checkLoaded, func(visit func(string, []byte) error) error { return e.Replay(tableKeys, visit) })
	}
	return nil, nil
}

// latency times each put from its call to the subscriber's, with one put under way at a time.
func latency(s *subject) (figures, error) {
	const samples = 10_000
	w, ok := s.engine.(watcher)
	if !ok {
		return nil, nil
	}
	type arrival struct {
		at  time.Time
		key string
		err error
	}
	ctx, cancel := context.WithCancel(context.Background())
	arrivals := make(chan arrival, samples)
	var watching sync.WaitGroup
	watching.Go(func() {
		arrivals <- arrival{err: w.Watch(ctx, func(key string, value []byte) {
			arrivals <- arrival{time.Now(), key, checkValue(value, key, 0, valueBytes)}
		})}
	})
	defer watching.Wait()
	defer cancel()
	time.Sleep(200 * time.Millisecond) // Not every engine says when it has begun to watch.
	keys, value, delays := newKeys(samples, keyBytes), make([]byte, valueBytes), make([]time.Duration, samples)
	timeout := time.After(time.Minute)
	for i := range delays {
		fillValue(value, keys.at(i), 0)
		began := time.Now()
		if err := s.Put(keys.at(i), value); err != nil {
			return nil, err
		}
		select {
		case a := <-arrivals:
			delays[i] = a.at.Sub(began)
			if a.err != nil || a.key != keys.at(i) {
				return nil, fmt.Errorf("put %d arrived as key %q: %w", i, a.key, a.err)
			}
		case <-timeout:
			return nil, fmt.Errorf("put %d never arrived", i)
		}
	}
	return figures{"latency": percentile(delays, 0.5).Seconds()}, nil
}

func percentile[T ~int64 | ~float64](values []T, share float64) T {
	slices.Sort(values)
	return values[int(share*float64(len(values)-1))]
}

func overwrite(s *subject) (figures, error) {
	const keyCount, versions = 100_000, 20
	c, ok := s.engine.(compacter)
	if !ok {
		return nil, nil
	}
	keys, began := newKeys(keyCount, keyBytes), time.Now()
	for version := range versions {
		if err := load(s, keys, valueBytes, version); err != nil {
			return nil, err
		}
	}
	if err := c.Compact(); err != nil {
		return nil, err
	}
	took := time.Since(began)
	for i := range keyCount {
		if err := checkGet(s, keys.at(i), versions-1, valueBytes); err != nil {
			return nil, err
		}
	}
	// Reopening lets each engine drop the write-ahead files that it keeps for reuse.
	if err := errors.Join(s.Close(), s.open(), s.Close()); err != nil {
		return nil, err
	}
	size, err := diskUse(s.dir)
	return figures{"overwrite": took.Seconds(), "disk": float64(size) / (keyCount * (keyBytes + valueBytes))}, err
}
