package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"
)

var bucket = []byte("bench")

type boltEngine struct {
	db      *bolt.DB
	writers atomic.Int32
}

func openBolt(dir string, synced bool) (engine, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	db, err := bolt.Open(filepath.Join(dir, "db"), 0o666, &bolt.Options{NoSync: !synced, FreelistType: bolt.FreelistMapType})
	if err != nil {
		return nil, err
	}
	db.MaxBatchSize = manyWriters / 2 // so that a full batch need not wait out its timer
	return &boltEngine{db: db}, nil
}

func boltPuts(pairs ...pair) func(*bolt.Tx) error {
	return func(tx *bolt.Tx) error {
		b, err := tx.CreateBucketIfNotExists(bucket)
		for i := 0; i < len(pairs) && err == nil; i++ {
			err = b.Put(raw(pairs[i].key), pairs[i].value)
		}
		return err
	}
}

// Put shares a transaction where there are other writers, as bbolt's documentation advises.
func (e *boltEngine) Put(key string, value []byte) error {
	defer e.writers.Add(-1)
	if e.writers.Add(1) > 1 {
		return e.db.Batch(boltPuts(pair{key, value}))
	}
	return e.db.Update(boltPuts(pair{key, value}))
}

func (e *boltEngine) Write(pairs []pair) error { return e.db.Update(boltPuts(pairs...)) }

func (e *boltEngine) Get(key string) (value []byte, err error) {
	err = e.db.View(func(tx *bolt.Tx) error {
		value = bytes.Clone(tx.Bucket(bucket).Get(raw(key)))
		if value == nil {
			return errors.New("no such key")
		}
		return nil
	})
	return value, err
}

func (e *boltEngine) Scan(visit func(string, []byte) error) error {
	return e.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(key, value []byte) error { return visit(text(key), value) })
	})
}

func (e *boltEngine) Close() error { return e.db.Close() }

func (e *boltEngine) ScanKeys(visit func(string) error) error {
	return e.db.View(func(tx *bolt.Tx) error {
		return tx.Bucket(bucket).ForEach(func(key, _ []byte) error { return visit(text(key)) })
	})
}
