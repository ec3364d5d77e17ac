//go:build kafka

package kafka_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/test/kafkatest"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

func TestKafkaRefusedLoginIsNamed(t *testing.T) {
	login := func(password string) kafka.Options {
		return kafka.Options{
			Brokers: shared.Get(t).SASLBrokers(),
			Client:  []kgo.Opt{kgo.SASL(plain.Auth{User: kafkatest.User, Pass: password}.AsMechanism())},
		}
	}
	dir := t.TempDir()
	s := openIn(t, dir, login(kafkatest.Password))
	put(t, openTable(t, s, newName(t), nil), "k", "v")
	require.NoError(t, s.Close())
	for _, dir := range []string{dir, t.TempDir()} {
		_, err := kafka.Open(t.Context(), dir, login("wrong"))
		assert.ErrorContains(t, err, "refused the login")
	}
}

func TestKafkaTopicMadeAgainIsRefused(t *testing.T) {
	name, dir, opts := newName(t), t.TempDir(), kafka.Options{Timeout: 4 * time.Second}
	put(t, onEmptyReplica(t, name, nil), "first", "1") // That takes longer on brokers that have just started.
	s := openIn(t, dir, opts)
	old := openTable(t, s, name, nil)
	put(t, old, "second", "2")
	deleteTopic(t, name)
	eventually(t, func() bool { return errors.Is(old.Stats().Err, store.ErrNotFound) })

	successor := onEmptyReplica(t, name, nil)
	eventually(t, func() bool { return errors.Is(old.Stats().Err, store.ErrInvalid) })
	for range 2 { // before and after the new topic has a writer
		_, err := old.Put(t.Context(), "stray", nil)
		require.ErrorContains(t, err, "deleted and made again")
		require.NotErrorIs(t, err, store.ErrOutcomeUnknown)
		put(t, successor, "new", "3")
	}
	assert.Equal(t, []string{"first=1", "second=2"}, pairs(t, old.Scan("")))
	require.NoError(t, s.Close())

	s = openIn(t, dir, opts)
	_, err := s.Table(name, nil)
	assert.ErrorContains(t, err, "deleted and made again")
	assert.ErrorContains(t, s.Drop(name), "deleted and made again")
	put(t, successor, "newer", "4")
	assert.Equal(t, []string{"new=3", "newer=4"}, pairs(t, successor.Scan("")))

	files, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer files.Close()
	assert.Equal(t, []string{"first=1", "second=2"}, pairs(t, openTable(t, files, name, nil).Scan("")))
}

func TestKafkaReplicaServesOnlyItsOwnCluster(t *testing.T) {
	name, dir := newName(t), t.TempDir()
	s := openIn(t, dir, kafka.Options{})
	put(t, openTable(t, s, name, nil), "k", "v")
	backup := t.TempDir()
	require.NoError(t, s.Backup(t.Context(), backup))
	require.NoError(t, s.Close())

	restored, err := store.Open(backup, nil)
	require.NoError(t, err, "a replica's backup is an embedded store")
	defer restored.Close()
	table := openTable(t, restored, name, nil)
	put(t, table, "l", "w")
	assert.Equal(t, []string{"k=v", "l=w"}, pairs(t, table.Scan("")))

	_, err = store.Open(dir, nil)
	require.ErrorIs(t, err, store.ErrReadOnly)
	assert.ErrorContains(t, err, "replica")

	fs := vfs.System().FS
	listed, err := manifest.Read(fs, dir)
	require.NoError(t, err)
	listed.Cluster = "elsewhere"
	require.NoError(t, manifest.Write(fs, dir, listed))
	_, err = kafka.Open(t.Context(), dir, kafka.Options{Brokers: shared.Get(t).Brokers()})
	require.ErrorIs(t, err, store.ErrInvalid)
	assert.ErrorContains(t, err, "another cluster (elsewhere)")
}

func TestKafkaBatchOverALimitLoweredElsewhereIsTooLarge(t *testing.T) {
	name := newName(t)
	table := onEmptyReplica(t, name, nil)
	put(t, table, "k", "1")
	require.NoError(t, onEmptyReplica(t, name, nil).Configure(store.Config{MaxBatchBytes: 1000}))

	var b store.Batch
	b.Put("k", []byte("2"))
	b.Put("large", make([]byte, 2000))
	// The leader enforces a limit a moment after it reports it.
	var err error
	for try := 0; err == nil && try < 100; try++ {
		put(t, table, "k", "1")
		_, err = table.Write(t.Context(), &b)
	}
	require.ErrorIs(t, err, store.ErrTooLarge)
	assert.ErrorContains(t, err, "max.message.bytes")
	assert.EqualValues(t, 1000, table.Config().MaxBatchBytes)
	put(t, table, "l", "3")
	assert.Equal(t, []string{"k=1"}, pairs(t, table.Scan("k")))
}
