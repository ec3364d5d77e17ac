package main

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// mixedSize gives a key's value from 20 bytes to 4 KB, as many in each doubling.
func mixedSize(key string) int {
	share := float64(valueSeed(key, -1)>>11) / (1 << 53)
	return int(20 * math.Pow(4000/20, share))
}

// mixed times gets and a scan over values of many sizes, in the engines that those rows are compared with.
func mixed(s *subject) (figures, error) {
	const count = 250_000
	switch s.engine.(type) {
	case *foldlogEngine, *pebbleEngine, pogrebEngine:
	default:
		return nil, nil
	}
	keys, value := newKeys(count, keyBytes), make([]byte, 4000)
	var pairs []pair
	for i := range count {
		key := keys.at(i)
		b, batches := s.engine.(batcher)
		if !batches {
			if err := s.Put(key, fillValue(value[:mixedSize(key)], key, 0)); err != nil {
				return nil, err
			}
			continue
		}
		pairs = append(pairs, pair{key, fillValue(make([]byte, mixedSize(key)), key, 0)})
		if len(pairs) == batchSize/2 {
			if err := b.Write(pairs); err != nil {
				return nil, err
			}
			pairs = pairs[:0]
		}
	}
	if c, ok := s.engine.(compacter); ok {
		if err := c.Compact(); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(s.Close(), s.open()); err != nil {
		return nil, err
	}

	picked := randomKeys(2*count, count, keyBytes, 1)
	sizes := make([]int16, picked.len())
	for i := range sizes {
		sizes[i] = int16(mixedSize(picked.at(i)))
	}
	rate, err := spread(picked.len(), 1, time.Second, func() func(int) error {
		return func(i int) error { return checkGet(s, picked.at(i), 0, int(sizes[i])) }
	})
	f := figures{"mixed-get": rate}
	if e, ok := s.engine.(scanner); ok && err == nil {
		f["mixed-scan"], err = scanRate(e, count)
	}
	return f, err
}

// scanRate times a scan of so many keys, whose values may have any size.
func scanRate(e scanner, count int) (float64, error) {
	seen, began := 0, time.Now()
	err := e.Scan(func(key string, value []byte) error {
		seen++
		return checkValue(value, key, 0, max(len(value), 8))
	})
	if err == nil && seen != count {
		err = fmt.Errorf("it gave %d keys", seen)
	}
	return float64(count) / time.Since(began).Seconds(), err
}

// diskAfterPuts measures a compacted store whose keys were written one at a time.
func diskAfterPuts(s *subject) (figures, error) {
	const count = 100_000
	c, ok := s.engine.(compacter)
	if !ok {
		return nil, nil
	}
	keys, value := newKeys(count, keyBytes), make([]byte, valueBytes)
	for i := range count {
		if err := s.Put(keys.at(i), fillValue(value, keys.at(i), 0)); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(c.Compact(), s.Close(), s.open(), s.Close()); err != nil {
		return nil, err
	}
	size, err := diskUse(s.dir)
	return figures{"put-disk": float64(size) / (count * (keyBytes + valueBytes))}, err
}
