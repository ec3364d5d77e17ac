//go:build kafka

package brokerdir_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const anHour = "3600000"

func TestKafkaRollsAndIndexesAsWeDo(t *testing.T) {
	seed := testutil.Seed(t)
	rules := map[string]*twins{}
	for name, c := range map[string]config{
		"segment.bytes":     {"segment.bytes": "6000", "index.interval.bytes": "700"},
		"segment.ms":        {"segment.ms": anHour, "index.interval.bytes": "1"},
		"offset index full": {"segment.index.bytes": "40", "index.interval.bytes": "900"},
		"time index full":   {"segment.index.bytes": "100", "index.interval.bytes": "300"},
		"no room in either": {"segment.index.bytes": "12"},
		"compaction lag":    {"cleanup.policy": "compact", "min.compaction.lag.ms": "480000", "max.compaction.lag.ms": "480000"},
		"all at once":       {"segment.bytes": "9000", "segment.ms": "4000000", "segment.index.bytes": "130", "index.interval.bytes": "650"},
	} {
		w, load := newTwins(t, c), newWorkload(seed, 5*time.Minute)
		batches := 200
		switch name {
		case "offset index full":
			load.step = time.Nanosecond // Times stand still, so only the offset index grows.
		case "compaction lag":
			load.now, load.step = time.Now(), 27*time.Second // Too young to be cleaned, and under an hour ahead.
		case "no room in either":
			batches = 20
		}
		w.send(load, batches)
		w.close()
		rules[name] = w
	}
	whileStopped(t, func() { // Only then are the active segment's indexes final.
		for name, w := range rules {
			t.Run(name, func(t *testing.T) {
				require.Greater(t, len(w.requireSameFiles(t, "*.log")), 3)
				w.requireSameFiles(t, "*.index")
				w.requireSameFiles(t, "*.timeindex")
			})
		}
	})
}

func TestKafkaRetainsWhatWeDo(t *testing.T) {
	seed := testutil.Seed(t)
	// The first 150 batches are about 1,000 hours old, and the rest 500.
	const between, beyondAll = "2700000000", anHour
	for name, c := range map[string]config{
		"by size":          {"retention.bytes": fmt.Sprint(10_000 + seed%20_000)},
		"by time":          {"retention.ms": between},
		"by size and time": {"retention.bytes": "50000", "retention.ms": between},
		"everything":       {"retention.ms": beyondAll},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w, load := newTwins(t, config{"segment.bytes": "4000", "segment.ms": "9000000000"}), newWorkload(seed, time.Minute)
			w.send(load, 150)
			load.now = load.now.Add(500 * time.Hour)
			w.send(load, 10)
			load.now = load.now.Add(-500 * time.Hour) // Old segments behind one that must stay.
			w.send(load, 60)
			w.configureBoth(c)
			require.NoError(t, w.table.Step(table.JobRetain))
			w.requireSameStart()
		})
	}
	t.Run("trimmed", func(t *testing.T) {
		t.Parallel()
		w := newTwins(t, config{"segment.bytes": "4000"})
		w.send(newWorkload(seed, time.Minute), 100)
		start := w.ours().Stats().EndOffset / 2
		require.NoError(t, w.table.TrimBefore(t.Context(), start))
		w.deleteRecords(start)
		w.requireSameStart()
	})
}

func (p *topic) deleteRecords(before int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(p.name, 0, before, -1)
	deleted, err := p.admin.DeleteRecords(p.t.Context(), offsets)
	require.NoError(p.t, err)
	require.NoError(p.t, deleted.Error())
}

func (w *twins) requireSameStart() {
	t, start := w.t, w.ours().Stats().StartOffset
	require.Positive(t, start)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.GreaterOrEqual(t, w.offset(w.admin.ListStartOffsets), start)
	}, patience, tick)
	time.Sleep(5 * retentionCheck) // A broker that would delete more gets the chance.
	require.Equal(t, start, w.offset(w.admin.ListStartOffsets))
	require.NoError(t, w.table.Step(table.JobSweep))
	require.NoError(t, w.table.Sync())
	w.close()
	require.Eventually(t, func() bool {
		return len(contents(t, w.dir+"/*.log")) <= len(contents(t, w.ourSegments()+"/*.log"))
	}, patience, tick)
	w.requireSameFiles(t, "*.log")
}

func TestKafkaCleansAsWeDo(t *testing.T) {
	const tombstoneLife = 100 * time.Millisecond
	w := newTwins(t, config{
		"segment.ms": anHour, "min.cleanable.dirty.ratio": "0.0001", "delete.retention.ms": fmt.Sprint(tombstoneLife.Milliseconds()),
	})
	load := newWorkload(testutil.Seed(t), 5*time.Minute)
	w.send(load, 200)
	w.configureBoth(config{"cleanup.policy": "compact"})
	onDisk := openPartition(t, openReadOnly(t, kafka.Get(t).Dir(1)), w.name, 0)

	load.step = time.Second
	for pass := range 4 {
		w.awaitCleaning()
		require.NoError(t, w.table.Step(table.JobClean))
		survivors := w.consume()
		require.Equal(t, survivors, allRecords(t, w.ours()), "after pass %d", pass)
		require.Equal(t, survivors, allRecords(t, onDisk), "after pass %d", pass)
		require.Less(t, int64(len(survivors)), w.ours().Stats().EndOffset)

		// The next pass comes after the tombstones' horizons, and has one roll to cause it.
		time.Sleep(2 * tombstoneLife)
		w.clock.now = w.clock.now.Add(2 * tombstoneLife)
		load.now = time.UnixMilli(w.table.States().Last().Set.Active().Summary().FirstTime)
		w.send(load, 15)
		load.now = load.now.Add(2 * time.Hour)
		w.send(load, 1)
	}
	require.Positive(t, w.table.States().Last().Set.Meta.Cleaning.DeleteFloor(), "no tombstone expired")
}
