package main

import (
	"context"
	"runtime"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/pb"
)

type badgerEngine struct{ db *badger.DB }

func openBadger(dir string, synced bool) (engine, error) {
	db, err := badger.Open(badger.DefaultOptions(dir).WithSyncWrites(synced).WithLoggingLevel(badger.ERROR))
	return badgerEngine{db}, err
}

func (e badgerEngine) Put(key string, value []byte) error { return e.Write([]pair{{key, value}}) }

func (e badgerEngine) Write(pairs []pair) error {
	return e.db.Update(func(tx *badger.Txn) error {
		for _, p := range pairs {
			if err := tx.Set(raw(p.key), p.value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (e badgerEngine) Get(key string) (value []byte, err error) {
	err = e.db.View(func(tx *badger.Txn) error {
		item, err := tx.Get(raw(key))
		if err == nil {
			value, err = item.ValueCopy(nil)
		}
		return err
	})
	return value, err
}

func (e badgerEngine) Scan(visit func(string, []byte) error) error {
	return e.db.View(func(tx *badger.Txn) (err error) {
		// Values this short lie beside their keys, where prefetching only costs.
		it := tx.NewIterator(badger.IteratorOptions{})
		defer it.Close()
		for it.Rewind(); it.Valid() && err == nil; it.Next() {
			item := it.Item()
			err = item.Value(func(value []byte) error { return visit(text(item.Key()), value) })
		}
		return err
	})
}

func (e badgerEngine) Watch(ctx context.Context, got func(string, []byte)) error {
	return e.db.Subscribe(ctx, func(list *badger.KVList) error {
		for _, kv := range list.Kv {
			if len(kv.Key) == keyBytes {
				got(text(kv.Key), kv.Value)
			}
		}
		return nil
	}, []pb.Match{{}})
}

func (e badgerEngine) Compact() error { return e.db.Flatten(runtime.NumCPU()) }
func (e badgerEngine) Close() error   { return e.db.Close() }
