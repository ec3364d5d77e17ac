//go:build kafka

package brokerdir_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// A mirror keeps a table's state by subscribing to it, and starts over after a gap.
type mirror struct {
	mu      sync.Mutex
	state   state
	offsets []int64
	gaps    int
}

func startMirror(t *testing.T, table *store.Table) *mirror {
	m := &mirror{state: state{}}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for from := store.Oldest(); ctx.Err() == nil && !t.Failed(); from = store.Current() {
			for event, err := range table.Subscribe(ctx, "", from) {
				if ctx.Err() == nil && !errors.Is(err, store.ErrGap) {
					assert.NoError(t, err)
				}
				m.take(event, err)
			}
		}
	})
	t.Cleanup(func() { cancel(); running.Wait() })
	return m
}

func (m *mirror) take(event store.Event, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err != nil:
		m.gaps++
	case event.Kind == store.KindReset:
		clear(m.state)
	case event.Kind == store.KindPut || event.Kind == store.KindDelete:
		m.state.apply(event.Record)
		m.offsets = append(m.offsets, event.Offset)
	}
}

func (m *mirror) await(t *testing.T, want state) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		m.mu.Lock()
		defer m.mu.Unlock()
		assert.Equal(t, want, m.state)
	}, patience, tick)
}

// transact writes a few records in a transaction, which it leaves open.
func transact(t *testing.T, producer *kgo.Client, random *rand.Rand) (written []store.Record) {
	require.NoError(t, producer.BeginTransaction())
	for range 1 + random.IntN(8) {
		r := &kgo.Record{Key: fmt.Append(nil, "key/", random.IntN(40))}
		if random.IntN(4) > 0 {
			r.Value = []byte(strings.Repeat(fmt.Sprint(random.Uint64()), 5))
		}
		require.NoError(t, producer.ProduceSync(t.Context(), r).FirstErr())
		written = append(written, store.Record{Offset: r.Offset, Key: string(r.Key), Value: r.Value, Deleted: r.Value == nil})
	}
	return written
}

func TestKafkaIsFollowedWhileItRuns(t *testing.T) {
	seed := testutil.Seed(t)
	for name, c := range map[string]config{
		"rolling":      {"segment.bytes": "2000"},
		"preallocated": {"segment.bytes": "20000", "preallocate": "true"},
		"cleaning":     {"segment.bytes": "2000", "cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := openReadOnly(t, kafka.Get(t).Dir(1)) // before the topic is there
			p, random := newTopic(t, c), rand.New(rand.NewPCG(seed, 0))
			table := openPartition(t, s, p.name, 0)
			m, want, offsets := startMirror(t, table), state{}, []int64{}
			producer := newClient(t, kgo.DefaultProduceTopic(p.name), kgo.TransactionalID(p.name), kgo.ProducerLinger(0))
			for range 60 {
				before := maps.Clone(want)
				written, commit := transact(t, producer, random), random.IntN(3) > 0
				require.Equal(t, before, stateOf(t, table), "an open transaction shows")
				require.NoError(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(commit)))
				if commit {
					want, offsets = want.apply(written...), append(offsets, offsetsOf(written)...)
				}
			}
			m.await(t, want)
			require.Eventually(t, func() bool { return table.Stats().EndOffset == p.offset(p.admin.ListEndOffsets) }, patience, tick)
			require.Equal(t, want, stateOf(t, table))
			if name == "cleaning" {
				p.awaitCleaning()
				require.Equal(t, want, state{}.apply(allRecords(t, table)...))
				_, err := table.View(store.AtOffset(offsets[3]))
				require.ErrorIs(t, err, store.ErrGap)
				return
			}
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				m.mu.Lock()
				defer m.mu.Unlock()
				assert.Equal(t, offsets, m.offsets)
				assert.Zero(t, m.gaps)
			}, patience, tick)
		})
	}
}

func TestKafkaTrimsAndDeletesUnderAReader(t *testing.T) {
	w := newTwins(t, config{"segment.bytes": "4000"})
	w.send(newWorkload(testutil.Seed(t), tick), 100)
	s := openReadOnly(t, kafka.Get(t).Dir(1))
	table := openPartition(t, s, w.name, 0)
	require.Equal(t, allRecords(t, w.ours()), allRecords(t, table))

	start := w.ours().Stats().EndOffset / 2
	w.deleteRecords(start)
	require.NoError(t, w.table.TrimBefore(t.Context(), start))
	require.Eventually(t, func() bool { return table.Stats().StartOffset == start }, patience, tick)
	require.Equal(t, stateOf(t, w.ours()), stateOf(t, table))
	_, _, err := changes(table, store.AtOffset(start-1))
	require.ErrorIs(t, err, store.ErrGap)

	_, err = w.admin.DeleteTopic(t.Context(), w.name)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_, err := table.Get("key/1")
		return errors.Is(err, store.ErrClosed)
	}, patience, tick)
	_, err = s.Partition(w.name, 0, nil)
	require.ErrorIs(t, err, store.ErrNotFound)
}
