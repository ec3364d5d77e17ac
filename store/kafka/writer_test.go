//go:build kafka

package kafka_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
	"github.com/foldlog/foldlog/store/kafka"
)

func TestKafkaFirstWriteFencesTheLastWriter(t *testing.T) {
	name := newName(t)
	first := onEmptyReplica(t, name, nil)
	put(t, first, "k", "1")
	second := onEmptyReplica(t, name, nil)
	offset := put(t, first, "k", "2")

	// Neither opening, nor a bare expectation, nor a write that is refused takes the partition.
	var b store.Batch
	b.Expect("k", offset)
	_, err := second.Write(t.Context(), &b)
	require.NoError(t, err)
	b.Erase("k")
	_, err = second.Write(t.Context(), &b)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	put(t, first, "k", "3")

	put(t, second, "l", "4")
	for range 2 {
		_, err = first.Put(t.Context(), "k", []byte("lost"))
		require.ErrorIs(t, err, kafka.ErrFenced)
	}
	require.NoError(t, kafka.Claim(t.Context(), first))
	assert.Equal(t, []string{"k=3", "l=4"}, pairs(t, first.Scan("")))
	_, err = second.Put(t.Context(), "k", []byte("lost"))
	require.ErrorIs(t, err, kafka.ErrFenced)
	put(t, first, "m", "5")
}

// This is also what a writer meets whose transactional id has expired.
func TestKafkaWriterUnderAnotherIDFencesThroughTheLog(t *testing.T) {
	name := newName(t)
	first := onEmptyReplica(t, name, nil)
	put(t, first, "k", "1")
	second := openTable(t, openIn(t, t.TempDir(), kafka.Options{WriterPrefix: "other/"}), name, nil)
	put(t, second, "k", "2")
	_, err := first.Put(t.Context(), "k", []byte("lost"))
	require.ErrorIs(t, err, kafka.ErrFenced)
	put(t, second, "l", "3")
	assert.Equal(t, []string{"k=2", "l=3"}, pairs(t, second.Scan("")))
}

func TestKafkaExpectSeesAPlainProducersWrites(t *testing.T) {
	name := newName(t)
	table, plain := onEmptyReplica(t, name, &store.Config{KeepHistory: true}), newClient(t)
	put(t, table, "claim", "")

	// Each write of ours names the record that it expected, which must be the one before it.
	expected, conflicts := map[int64]int64{}, 0
	for round := range 45 {
		old, _ := table.Get("k")
		var producing sync.WaitGroup
		if round%3 != 0 {
			producing.Go(func() {
				assert.NoError(t, plain.ProduceSync(t.Context(), &kgo.Record{Topic: name, Key: []byte("k"), Value: []byte("plain")}).FirstErr())
			})
		}
		if round%3 == 2 {
			producing.Wait()
		}
		var b store.Batch
		b.Expect("k", old.Offset)
		b.Put("k", []byte("ours"))
		if offset, err := table.Write(t.Context(), &b); errors.Is(err, store.ErrConflict) {
			conflicts++
		} else {
			require.NoError(t, err)
			expected[offset] = old.Offset
		}
		producing.Wait()
	}
	assert.GreaterOrEqual(t, conflicts, 15)
	assert.GreaterOrEqual(t, len(expected), 15)
	previous, ours := store.Absent, 0
	for r, err := range table.History("k", 0) {
		require.NoError(t, err)
		if string(r.Value) == "ours" {
			assert.Equal(t, previous, expected[r.Offset])
			ours++
		}
		previous = r.Offset
	}
	assert.Equal(t, len(expected), ours)
}

func TestKafkaReadOnlyFollowsAndChangesNothing(t *testing.T) {
	name := newName(t)
	sum := fold.Aggregate[int]{
		Events: onEmptyReplica(t, name, &store.Config{KeepHistory: true}), Snapshots: onEmptyReplica(t, name+".s", nil),
		Every: 1, Apply: func(n *int, _ store.Record) error { *n++; return nil },
	}
	s := openIn(t, t.TempDir(), kafka.Options{Store: store.Options{ReadOnly: true}})
	reader := openTable(t, s, name, nil)
	put(t, sum.Events, "k", "v")
	require.NoError(t, kafka.CatchUp(t.Context(), reader))
	assert.Equal(t, []string{"k=v"}, pairs(t, reader.Scan("")))
	assert.Zero(t, reader.Stats().ReplicaLag)

	_, err := reader.Put(t.Context(), "k", nil)
	for _, err := range []error{
		err, kafka.Claim(t.Context(), reader), reader.Configure(store.Config{}), reader.TrimBefore(t.Context(), 1), s.Drop(name),
	} {
		assert.ErrorIs(t, err, store.ErrReadOnly)
	}
	_, err = s.Table(name+".missing", nil)
	require.ErrorIs(t, err, store.ErrNotFound)

	_, _, err = sum.Load(t.Context(), "k")
	require.NoError(t, err)
	assert.Zero(t, sum.Snapshots.Stats().EndOffset, "a load must not claim the snapshots")
}

func TestKafkaRefusesWhatItCannotDo(t *testing.T) {
	name := newName(t)
	s := openIn(t, t.TempDir(), kafka.Options{})
	table := openTable(t, s, name, &store.Config{RetentionTime: time.Hour})
	for what, stage := range map[string]func(*store.Batch){
		"erase":  func(b *store.Batch) { b.Erase("k") },
		"1970":   func(b *store.Batch) { b.Add(store.Record{Key: "k", Time: time.UnixMilli(-1)}) },
		"cursor": func(b *store.Batch) { b.MoveCursor("c", store.Oldest(), store.AtOffset(1)) },
	} {
		var b store.Batch
		stage(&b)
		_, err := table.Write(t.Context(), &b)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		assert.ErrorContains(t, err, what)
	}
	assert.Zero(t, table.Stats().EndOffset)
	require.ErrorIs(t, table.Configure(store.Config{FlushRecords: 10}), errors.ErrUnsupported)
	_, err := s.Table(name+".flushed", &store.Config{FlushInterval: time.Second})
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = s.Table(name+".tiny", &store.Config{SegmentBytes: 1 << 10})
	require.ErrorIs(t, err, store.ErrInvalid)
	assert.ErrorContains(t, err, "segment.bytes")

	require.NoError(t, table.Configure(store.Config{}))
	var b store.Batch
	b.MoveCursor("c", store.Oldest(), store.AtOffset(1))
	_, err = table.Write(t.Context(), &b)
	require.NoError(t, err)
	require.ErrorIs(t, table.Configure(store.Config{RetentionBytes: 1 << 30}), errors.ErrUnsupported)
	require.ErrorIs(t, onEmptyReplica(t, name, nil).TrimBefore(t.Context(), 1), errors.ErrUnsupported)

	createTopic(t, name+".compact", map[string]string{"cleanup.policy": "compact"})
	table = openTable(t, s, name+".compact", nil)
	assert.ErrorIs(t, table.TrimBefore(t.Context(), put(t, table, "k", "v")+1), errors.ErrUnsupported)
}

func TestKafkaTopicsAreCreatedToLoseNothing(t *testing.T) {
	name := newName(t)
	s := openIn(t, t.TempDir(), kafka.Options{Partitions: 3})
	_, err := s.Table(name, nil)
	require.ErrorIs(t, err, store.ErrInvalid)
	table, err := s.Partition(name, 2, nil)
	require.NoError(t, err)
	put(t, table, "k", "v")
	_, err = s.Partition(name, 3, nil)
	require.ErrorIs(t, err, store.ErrNotFound)
	_, err = s.Table(name, nil)
	require.ErrorIs(t, err, store.ErrInvalid)

	admin := kadm.NewClient(newClient(t))
	topics, err := admin.ListTopics(t.Context(), name)
	require.NoError(t, err)
	assert.Len(t, topics[name].Partitions, 3)
	assert.Len(t, topics[name].Partitions[2].Replicas, 3)
	described, err := admin.DescribeTopicConfigs(t.Context(), name)
	require.NoError(t, err)
	properties := map[string]string{}
	for _, p := range described[0].Configs {
		properties[p.Key] = p.MaybeValue()
	}
	assert.Subset(t, properties, map[string]string{
		"cleanup.policy": "compact,delete", "retention.ms": "-1", "retention.bytes": "-1", "max.message.bytes": "16777216",
		"message.timestamp.type": "CreateTime", "unclean.leader.election.enable": "false", "min.insync.replicas": "2",
	})
}

func TestKafkaWritesQueuedBehindAnOutageShareItsError(t *testing.T) {
	const timeout = 3 * time.Second
	name, wire := newName(t), new(cable)
	put(t, onEmptyReplica(t, name, nil), "first", "")
	table := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option(), Timeout: timeout}), name, nil)
	put(t, table, "k", "1")
	wire.pull(true)
	failures := make(chan time.Time, 2)
	for range cap(failures) {
		go func() {
			_, err := table.Put(t.Context(), "k", []byte("lost"))
			assert.ErrorContains(t, err, "the cable is pulled")
			assert.NotErrorIs(t, err, store.ErrOutcomeUnknown)
			failures <- time.Now()
		}()
		time.Sleep(100 * time.Millisecond)
	}
	assert.WithinDuration(t, <-failures, <-failures, timeout*2/3)

	wire.pull(false)
	put(t, table, "l", "2")
	assert.Equal(t, []string{"first=", "k=1", "l=2"}, pairs(t, table.Scan("")))
}

// The coordinator calls the repeated commit fenced, though the first one went through.
func TestKafkaLogDecidesACommitWhoseAnswerWasLost(t *testing.T) {
	name, wire := newName(t), new(cable)
	first := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option()}), name, nil)
	second := onEmptyReplica(t, name, nil)
	wire.loseCommit.Store(true)
	outcome := make(chan error, 1)
	go func() {
		_, err := first.Put(t.Context(), "k", []byte("1"))
		outcome <- err
	}()
	eventually(t, wire.isPulled)
	put(t, second, "l", "2")
	wire.pull(false)

	require.NoError(t, <-outcome)
	_, err := first.Put(t.Context(), "k", []byte("lost"))
	require.ErrorIs(t, err, kafka.ErrFenced)
	assert.Equal(t, []string{"k=1", "l=2"}, pairs(t, second.Scan("")))
}

func TestKafkaWriterGoesOnAfterAnUnknownOutcome(t *testing.T) {
	name, wire := newName(t), new(cable)
	put(t, onEmptyReplica(t, name, nil), "k", "a")
	table := openTable(t, openIn(t, t.TempDir(), kafka.Options{Client: wire.option(), Timeout: 3 * time.Second}), name, nil)
	extend := func() error {
		_, err := table.Update(t.Context(), "k", func(old []byte, _ bool) ([]byte, error) { return append(old, '+'), nil })
		return err
	}
	wire.loseCommit.Store(true)
	require.ErrorIs(t, extend(), store.ErrOutcomeUnknown)
	wire.pull(false)
	require.NoError(t, extend())
	assert.Equal(t, []string{"k=a++"}, pairs(t, table.Scan("")))
}
