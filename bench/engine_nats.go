package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	natsBucket  = "bench"
	natsSubject = "$KV." + natsBucket + "."
)

type natsEngine struct {
	server *server.Server
	conn   *nats.Conn
	js     jetstream.JetStream
	kv     jetstream.KeyValue
}

// openNATS embeds a server that listens on no socket.
func openNATS(dir string, synced bool) (_ engine, err error) {
	e := new(natsEngine)
	e.server, err = server.NewServer(&server.Options{
		JetStream: true, StoreDir: dir, DontListen: true, NoSigs: true, NoLog: true, SyncAlways: synced, SyncInterval: flushInterval,
	})
	if err != nil {
		return nil, err
	}
	e.server.Start()
	if !e.server.ReadyForConnections(time.Minute) {
		return nil, errors.New("NATS did not start")
	}
	e.conn, err = nats.Connect("", nats.InProcessServer(e.server))
	if err != nil {
		return nil, err
	}
	e.js, err = jetstream.New(e.conn)
	if err != nil {
		return nil, err
	}
	e.kv, err = e.js.CreateKeyValue(context.Background(), jetstream.KeyValueConfig{Bucket: natsBucket})
	return e, err
}

func (e *natsEngine) Put(key string, value []byte) error {
	_, err := e.kv.Put(context.Background(), key, value)
	return err
}

// load stores pairs without waiting for each. It is not atomic, so it only fills the store for reads.
func (e *natsEngine) load(pairs []pair) error {
	for _, p := range pairs {
		if _, err := e.js.PublishAsync(natsSubject+p.key, p.value); err != nil {
			return err
		}
	}
	<-e.js.PublishAsyncComplete()
	return nil
}

func (e *natsEngine) Get(key string) ([]byte, error) {
	entry, err := e.kv.Get(context.Background(), key)
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

func (e *natsEngine) Replay(n int, visit func(string, []byte) error) error {
	consumer, err := e.js.OrderedConsumer(context.Background(), "KV_"+natsBucket, jetstream.OrderedConsumerConfig{})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessages(5000))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for ; n > 0 && err == nil; n-- {
		var m jetstream.Msg
		m, err = messages.Next()
		if err == nil {
			err = visit(strings.TrimPrefix(m.Subject(), natsSubject), m.Data())
		}
	}
	return err
}

func (e *natsEngine) Watch(ctx context.Context, got func(string, []byte)) error {
	w, err := e.kv.WatchAll(ctx, jetstream.UpdatesOnly())
	if err != nil {
		return err
	}
	for {
		select {
		case entry := <-w.Updates():
			if entry != nil {
				got(entry.Key(), entry.Value())
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (e *natsEngine) Close() error {
	e.conn.Close()
	e.server.Shutdown()
	e.server.WaitForShutdown()
	return nil
}
