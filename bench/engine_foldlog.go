package main

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/store"
)

type foldlogEngine struct {
	db    *store.Store
	table *store.Table
	batch store.Batch
}

func openFoldlog(dir string, synced bool) (engine, error) {
	if synced {
		return openTable(dir, store.Config{})
	}
	return openTable(dir, store.Config{FlushInterval: flushInterval})
}

func openTable(dir string, cfg store.Config) (*foldlogEngine, error) {
	db, err := store.Open(dir, nil)
	if err != nil {
		return nil, err
	}
	table, err := db.Table("bench", &cfg)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &foldlogEngine{db: db, table: table}, nil
}

func (e *foldlogEngine) Put(key string, value []byte) error {
	_, err := e.table.Put(context.Background(), key, value)
	return err
}

func (e *foldlogEngine) Write(pairs []pair) error {
	e.batch.Reset()
	for _, p := range pairs {
		e.batch.Put(p.key, p.value)
	}
	_, err := e.table.Write(context.Background(), &e.batch)
	return err
}

func (e *foldlogEngine) Get(key string) ([]byte, error) {
	r, err := e.table.Get(key)
	return r.Value, err
}

func (e *foldlogEngine) AppendValue(dst []byte, key string) ([]byte, error) {
	return e.table.AppendValue(dst, key)
}

func (e *foldlogEngine) Delete(key string) error {
	_, err := e.table.Delete(context.Background(), key)
	return err
}

func (e *foldlogEngine) First() (string, error) {
	for r, err := range e.table.Scan("") {
		return r.Key, err
	}
	return "", nil
}

func (e *foldlogEngine) Scan(visit func(string, []byte) error) error {
	return e.scan(store.ScanOptions{Borrow: true}, visit)
}

func (e *foldlogEngine) ScanBack(visit func(string, []byte) error) error {
	return e.scan(store.ScanOptions{Borrow: true, Reverse: true}, visit)
}

func (e *foldlogEngine) ScanKeys(visit func(string) error) error {
	for r, err := range e.table.ScanWith(store.ScanOptions{KeysOnly: true}) {
		if err == nil {
			err = visit(r.Key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *foldlogEngine) scan(opts store.ScanOptions, visit func(string, []byte) error) error {
	for r, err := range e.table.ScanWith(opts) {
		if err == nil {
			err = visit(r.Key, r.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *foldlogEngine) Replay(_ int, visit func(string, []byte) error) error {
	for event, err := range e.table.SubscribeWith(context.Background(), store.SubscribeOptions{Borrow: true}) {
		if err == nil && event.Kind == store.KindPut {
			err = visit(event.Key, event.Value)
		}
		if err != nil || event.Kind == store.KindCaughtUp {
			return err
		}
	}
	return nil
}

func (e *foldlogEngine) Watch(ctx context.Context, got func(string, []byte)) error {
	for event, err := range e.table.Subscribe(ctx, "", store.Newest()) {
		if err != nil {
			return err
		}
		if event.Kind == store.KindPut {
			got(event.Key, event.Value)
		}
	}
	return nil
}

func (e *foldlogEngine) Compact() error { return e.table.Compact(context.Background()) }
func (e *foldlogEngine) Close() error   { return e.db.Close() }
