package main

import (
	"bytes"
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
)

type pebbleEngine struct {
	db    *pebble.DB
	write *pebble.WriteOptions
}

// quietLogger keeps Pebble's errors, and drops its notes.
type quietLogger struct{ pebble.Logger }

func (quietLogger) Infof(string, ...any) {}

func openPebble(dir string, synced bool) (engine, error) { return openPebbleWith(dir, synced, 0) }

// openRoomyPebble raises the memtable from its default of 4 MiB, as write-heavy users do.
func openRoomyPebble(dir string, synced bool) (engine, error) {
	return openPebbleWith(dir, synced, 64<<20)
}

func openPebbleWith(dir string, synced bool, memTable uint64) (engine, error) {
	opts := &pebble.Options{
		CacheSize: 256 << 20, MemTableSize: memTable, FormatMajorVersion: pebble.FormatNewest,
		Logger: quietLogger{pebble.DefaultLogger},
	}
	for i := range opts.Levels {
		opts.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
	}
	db, err := pebble.Open(dir, opts)
	return &pebbleEngine{db, &pebble.WriteOptions{Sync: synced}}, err
}

func (e *pebbleEngine) Put(key string, value []byte) error { return e.db.Set(raw(key), value, e.write) }

func (e *pebbleEngine) Write(pairs []pair) error {
	b := e.db.NewBatch()
	for _, p := range pairs {
		if err := b.Set(raw(p.key), p.value, nil); err != nil {
			return err
		}
	}
	return errors.Join(b.Commit(e.write), b.Close())
}

func (e *pebbleEngine) Get(key string) ([]byte, error) {
	value, closer, err := e.db.Get(raw(key))
	if err != nil {
		return nil, err
	}
	value = bytes.Clone(value)
	return value, closer.Close()
}

func (e *pebbleEngine) Scan(visit func(string, []byte) error) error {
	it, err := e.db.NewIter(nil)
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		err = visit(text(it.Key()), it.Value())
	}
	return errors.Join(err, it.Close())
}

func (e *pebbleEngine) Compact() error {
	return e.db.Compact(context.Background(), []byte{0}, []byte{0xff}, true)
}

func (e *pebbleEngine) Close() error { return e.db.Close() }

func (e *pebbleEngine) Delete(key string) error { return e.db.Delete(raw(key), e.write) }

func (e *pebbleEngine) First() (key string, _ error) {
	it, err := e.db.NewIter(nil)
	if err != nil {
		return "", err
	}
	if it.First() {
		key = string(it.Key())
	}
	return key, it.Close()
}

func (e *pebbleEngine) ScanBack(visit func(string, []byte) error) error {
	it, err := e.db.NewIter(nil)
	if err != nil {
		return err
	}
	for it.Last(); it.Valid() && err == nil; it.Prev() {
		err = visit(text(it.Key()), it.Value())
	}
	return errors.Join(err, it.Close())
}

func (e *pebbleEngine) ScanKeys(visit func(string) error) error {
	it, err := e.db.NewIter(nil)
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		err = visit(text(it.Key()))
	}
	return errors.Join(err, it.Close())
}
