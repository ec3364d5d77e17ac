package main

import (
	"context"
	"time"
)

// An engine is a store under test. Get returns bytes that the caller may keep.
type engine interface {
	Put(key string, value []byte) error
	Get(key string) ([]byte, error)
	Close() error
}

// What only some engines can do. A visit may use its arguments only until it returns.
type (
	batcher interface {
		// Write stores the pairs atomically.
		Write(pairs []pair) error
	}
	scanner interface {
		// Scan visits every key in byte order.
		Scan(visit func(key string, value []byte) error) error
	}
	keyScanner interface {
		// ScanKeys is Scan that needs no value.
		ScanKeys(visit func(key string) error) error
	}
	reverseScanner interface {
		// ScanBack is Scan from the last key.
		ScanBack(visit func(key string, value []byte) error) error
	}
	appender interface {
		// AppendValue is Get into the caller's buffer.
		AppendValue(dst []byte, key string) ([]byte, error)
	}
	queuer interface {
		Delete(key string) error
		// First returns the lowest key.
		First() (string, error)
	}
	replayer interface {
		// Replay visits the first n records in the order of their writing.
		Replay(n int, visit func(key string, value []byte) error) error
	}
	watcher interface {
		// Watch calls got for each write from about now on, until ctx ends.
		Watch(ctx context.Context, got func(key string, value []byte)) error
	}
	compacter interface {
		// Compact frees the room of overwritten values.
		Compact() error
	}
)

// flushInterval is how often an engine syncs when it is not to sync every write.
const flushInterval = time.Second

const ours = "foldlog"

// engines lists each engine in the order of the report's columns.
var engines = []struct {
	name string
	open func(dir string, synced bool) (engine, error)
}{
	{ours, openFoldlog},
	{"Pebble", openPebble},
	{"Pebble-64M", openRoomyPebble},
	{"Badger", openBadger},
	{"bbolt", openBolt},
	{"pogreb", openPogreb},
	{"NATS", openNATS},
}
