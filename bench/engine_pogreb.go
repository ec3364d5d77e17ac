package main

import (
	"io"
	"log"

	"github.com/akrylysov/pogreb"
)

type pogrebEngine struct{ db *pogreb.DB }

func openPogreb(dir string, synced bool) (engine, error) {
	pogreb.SetLogger(log.New(io.Discard, "", 0))
	opts := &pogreb.Options{BackgroundSyncInterval: flushInterval}
	if synced {
		opts.BackgroundSyncInterval = -1
	}
	db, err := pogreb.Open(dir, opts)
	return pogrebEngine{db}, err
}

func (e pogrebEngine) Put(key string, value []byte) error { return e.db.Put(raw(key), value) }
func (e pogrebEngine) Get(key string) ([]byte, error)     { return e.db.Get(raw(key)) }
func (e pogrebEngine) Close() error                       { return e.db.Close() }
