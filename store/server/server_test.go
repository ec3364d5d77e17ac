package server_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/server"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleServe() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "shop")
	check(err)
	defer os.RemoveAll(dir)
	db, err := store.Open(dir, nil)
	check(err)
	defer db.Close()
	orders, err := db.Table("orders", nil)
	check(err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- server.Serve(ctx, db, listener, &server.Options{ReadOnly: true}) }()

	// The program writes as before, and any of Kafka's clients gets the changes.
	_, err = orders.Put(ctx, "order/7", []byte("paid"))
	check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(listener.Addr().String()), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
	check(err)
	client.PollFetches(ctx).EachRecord(func(r *kgo.Record) { fmt.Printf("%s is %s\n", r.Key, r.Value) })
	client.Close()

	stop()
	check(<-served)
	// Output: order/7 is paid
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func TestReadOnlyRefusesChangesWhileGroupsCommit(t *testing.T) {
	ctx, listener := t.Context(), listen(t)
	db, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	_, err = db.Table("t", nil)
	require.NoError(t, err)
	served := make(chan error)
	go func() { served <- server.Serve(ctx, db, listener, &server.Options{ReadOnly: true}) }()
	client, err := kgo.NewClient(kgo.SeedBrokers(listener.Addr().String()))
	require.NoError(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)

	assert.ErrorIs(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Key: []byte("k")}).FirstErr(), kerr.TopicAuthorizationFailed)
	_, err = admin.DeleteTopic(ctx, "t")
	assert.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	var offsets kadm.Offsets
	offsets.AddOffset("t", 0, 3, -1)
	require.NoError(t, admin.CommitAllOffsets(ctx, "g", offsets))
	fetched, err := admin.FetchOffsets(ctx, "g")
	require.NoError(t, err)
	assert.EqualValues(t, 3, fetched["t"][0].At)

	second := listen(t)
	assert.ErrorIs(t, server.Serve(ctx, db, second, nil), store.ErrLocked)
	assert.ErrorIs(t, second.Close(), net.ErrClosed)

	require.NoError(t, db.Close())
	assert.ErrorIs(t, <-served, store.ErrClosed)
}

// The store in testdata stands for users' data, and is never written again.
func TestAReleasedStoreKeepsItsGroupsCommits(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("../testdata/format2")))
	db, err := store.Open(dir, nil)
	require.NoError(t, err)
	listener, served := listen(t), make(chan error)
	go func() { served <- server.Serve(t.Context(), db, listener, nil) }()
	client, err := kgo.NewClient(kgo.SeedBrokers(listener.Addr().String()))
	require.NoError(t, err)
	offsets, err := kadm.NewClient(client).FetchOffsets(t.Context(), "billing")
	client.Close()
	require.NoError(t, err)
	assert.EqualValues(t, 17, offsets["history"][0].At)
	require.NoError(t, db.Close())
	require.ErrorIs(t, <-served, store.ErrClosed)
}
