package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/store"
)

// A shape is foldlog alone under data or use unlike the comparison's. The first is the baseline.
type shape struct {
	name, label string
	run         func(dir string) (figures, error)
}

// layout describes the data of a table that is loaded, reopened and read.
type layout struct {
	keys, keySize, valueSize, perBatch int
	codec                              string
	skewed                             bool
}

// fewFiles is the default of OpenFiles under a limit of 1,024 descriptors.
const fewFiles = 256

var shapes = []shape{
	{"base", "1M keys, as above", layout{tableKeys, keyBytes, valueBytes, batchSize, "", false}.run},
	{"10m", "10M keys", layout{10 * tableKeys, keyBytes, valueBytes, batchSize, "", false}.run},
	{"long-keys", "keys of 200 bytes", layout{tableKeys, 200, valueBytes, batchSize, "", false}.run},
	{"long-values", "50,000 values of 10 KB", layout{50_000, keyBytes, 10_000, 100, "", false}.run},
	{"skewed", "Zipfian gets", layout{tableKeys, keyBytes, valueBytes, batchSize, "", true}.run},
	{"large-batches", "batches of 100,000", layout{tableKeys, keyBytes, valueBytes, 100_000, "", false}.run},
	{"zstd-small", "zstd, 200,000 keys (within the cache)", layout{200_000, keyBytes, valueBytes, batchSize, "zstd", false}.run},
	{"zstd", "zstd, 1M keys (beyond the cache)", layout{tableKeys, keyBytes, valueBytes, batchSize, "zstd", false}.run},
	{"alone", "single puts, interval flush", func(dir string) (figures, error) { return singlePuts(dir, nil, 1, 0, false) }},
	{"scans", "… each followed by a short prefix scan", func(dir string) (figures, error) { return singlePuts(dir, nil, 1, 0, true) }},
	{"tables", "… over 1,000 tables", func(dir string) (figures, error) { return singlePuts(dir, nil, 1000, 0, false) }},
	{"few-files", "… over 1,000 tables, with `OpenFiles` of 256", func(dir string) (figures, error) {
		return singlePuts(dir, &store.Options{OpenFiles: fewFiles}, 1000, 0, false)
	}},
	{"subscribers", "… with 1,000 idle subscribers", func(dir string) (figures, error) { return singlePuts(dir, nil, 1, 1000, false) }},
}

func runShapes(dir string) (string, error) {
	var names []string
	for _, s := range shapes {
		names = append(names, s.name)
	}
	measured := samples{}
	for range *rounds {
		for _, name := range names {
			if chosen(name, names) {
				f, err := measureShape(name, filepath.Join(dir, name))
				if err != nil {
					return "", err
				}
				measured.add(name+"/", f)
			}
		}
	}
	lines := [][]string{{"data or use", "writes", "gets", "reopen", "reopen after a kill"}}
	for _, s := range shapes {
		at := func(u unit, figure string) string { return u.format(measured.median(s.name + "/" + figure)) }
		lines = append(lines, []string{s.label, at(perSecond, "write"), at(perSecond, "get"), at(seconds, "reopen"), at(seconds, "recover")})
	}
	return markdown(lines), nil
}

// measureShape runs a shape's writer, which exits without closing, and then its reader if it has one.
func measureShape(name, dir string) (figures, error) {
	defer os.RemoveAll(dir)
	f, err := spawn("shapes/"+name, dir)
	if err != nil || f["unclosed"] == 0 {
		return f, err
	}
	more, err := spawn("shapes/"+name, dir)
	if err == nil {
		more["write"] = f["write"]
	}
	return more, err
}

func runShape(name, dir string) (figures, error) {
	if i := slices.IndexFunc(shapes, func(s shape) bool { return s.name == name }); i >= 0 {
		return shapes[i].run(dir)
	}
	return nil, fmt.Errorf("there is no shape %s", name)
}

func (l layout) run(dir string) (figures, error) {
	cfg := store.Config{Compression: l.codec}
	if _, err := os.Stat(dir); err == nil {
		return l.read(dir, cfg)
	}
	e, err := openTable(dir, cfg)
	if err != nil {
		return nil, err
	}
	keys := newKeys(l.keys, l.keySize)
	rate, err := spread(l.keys/l.perBatch, 1, time.Hour, func() func(int) error {
		return batchesOf(e.Write, keys, l.perBatch, l.valueSize, 0)
	})
	return figures{"write": rate * float64(l.perBatch), "unclosed": 1}, err
}

func (l layout) read(dir string, cfg store.Config) (figures, error) {
	f, first := figures{}, newKeys(1, l.keySize).at(0)
	s := &subject{opener: func() (engine, error) { return openTable(dir, cfg) }}
	for _, name := range []string{"recover", "reopen"} {
		if err := errors.Join(s.Close(), warm(dir), s.open()); err != nil {
			return nil, err
		}
		began := time.Now()
		if err := checkGet(s, first, 0, l.valueSize); err != nil {
			return nil, err
		}
		f[name] = (s.opening + time.Since(began)).Seconds()
	}
	const gets = 3_000_000
	keys := randomKeys(gets, l.keys, l.keySize, 1)
	if l.skewed {
		zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 0)), 1.1, 1, uint64(l.keys-1))
		keys = pickKeys(gets, l.keySize, func(int) int { return int(zipf.Uint64()) })
	}
	var err error
	f["get"], err = getRate(s.engine, keys, 1, l.valueSize, 3*time.Second)
	return f, errors.Join(err, s.Close())
}

// singlePuts writes new keys to tables in turn. Its subscribers want a prefix that no key has.
func singlePuts(dir string, opts *store.Options, tableCount, subscribers int, scans bool) (figures, error) {
	db, err := store.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	tables := make([]*store.Table, tableCount)
	for i := range tables {
		tables[i], err = db.Table(fmt.Sprint("t", i), &store.Config{FlushInterval: flushInterval})
		if err != nil {
			return nil, err
		}
		// The first write after opening commits the table's metadata, which is not what is measured.
		if _, err := tables[i].Delete(context.Background(), "first"); err != nil {
			return nil, err
		}
	}
	var idle sync.WaitGroup
	var failure atomic.Pointer[error]
	for range subscribers {
		idle.Go(func() {
			for _, err := range tables[0].Subscribe(context.Background(), "/", store.Newest()) {
				if err != nil && !errors.Is(err, store.ErrClosed) {
					failure.Store(&err)
				}
			}
		})
	}
	keys, value := newKeys(tableKeys, keyBytes), make([]byte, valueBytes)
	rate, err := spread(keys.len(), 1, 2*time.Second, func() func(int) error {
		return func(i int) error {
			table, key := tables[i%tableCount], keys.at(i)
			if _, err := table.Put(context.Background(), key, fillValue(value, key, 0)); err != nil || !scans {
				return err
			}
			return checkPrefix(table, key)
		}
	})
	err = errors.Join(err, db.Close())
	idle.Wait()
	if failure.Load() != nil {
		return nil, *failure.Load()
	}
	return figures{"write": rate}, err
}

func checkPrefix(table *store.Table, key string) error {
	found := false
	for r, err := range table.Scan(key[:3]) {
		if err == nil {
			err = checkValue(r.Value, r.Key, 0, valueBytes)
		}
		found = found || r.Key == key
		if err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("a scan missed key %q", key)
	}
	return nil
}
