//go:build kafka

package brokerdir_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestKafkaTakesOverOurSegments(t *testing.T) {
	seed := testutil.Seed(t)
	tables, loads := map[batch.Codec]*twins{}, map[batch.Codec]*workload{}
	for _, codec := range codecs {
		w := newTwins(t, config{"segment.bytes": "4000", "index.interval.bytes": "500", "min.cleanable.dirty.ratio": "0.0001"})
		load := newWorkload(seed, time.Minute)
		load.codecs = []batch.Codec{codec}
		w.writeCompacted(load)
		tables[codec], loads[codec] = w, load
	}
	far, farLoad := newTwins(t, nil), newWorkload(seed, time.Minute)
	far.startNearOffsetLimit(farLoad)

	whileStopped(t, func() {
		far.adopt(far.ourSegments())
		for _, w := range tables {
			w.adopt(w.ourSegments())
		}
	})
	for codec, w := range tables {
		t.Run(codec.String(), func(t *testing.T) {
			w.t = t
			w.open()
			defer w.close()
			w.requireServed()
			w.requireAppendedAndCleaned(loads[codec])
		})
	}
	t.Run("rolls where offsets outgrow the index", func(t *testing.T) {
		far.t = t
		far.open()
		defer far.close()
		far.offset(far.admin.ListEndOffsets)
		far.send(farLoad, 40)
		require.Greater(t, far.activeBase(), int64(math.MaxInt32-10))
		require.Equal(t, far.activeBase(), far.table.States().Last().Set.Meta.Active)
	})
}

// startNearOffsetLimit gives the table a first segment that can address only a few more offsets.
// No client can make one, so the broker has to adopt it.
func (w *twins) startNearOffsetLimit(load *workload) {
	b := load.batch(w.t)
	b.SetBaseOffset(math.MaxInt32 - 30)
	w.close()
	log, err := partition.Open(w.ourSegments(), partition.Options{Env: vfs.System(), Logger: hclog.NewNullLogger()})
	require.NoError(w.t, err)
	_, err = log.AppendAt([]partition.Entry{{Batch: b}}, b.NextOffset())
	require.NoError(w.t, errors.Join(err, log.Close()))
}

// writeCompacted leaves the table closed, with gaps, delete horizons, a dirty segment and an active one.
func (w *twins) writeCompacted(load *workload) {
	w.config["cleanup.policy"] = "compact"
	require.NoError(w.t, w.table.Configure(w.settings()))
	for i := range 240 {
		if w.write(load.batch(w.t)); i == 100 || i == 200 {
			require.NoError(w.t, w.table.Compact(w.t.Context()))
		}
	}
	w.close()
}

func (w *twins) requireServed() {
	records := allRecords(w.t, w.ours())
	require.Less(w.t, int64(len(records)), w.ours().Stats().EndOffset, "the log has no gap")
	require.Equal(w.t, records, w.consume())
	for i := 0; i < len(records); i += 7 {
		at := records[i].Time
		first := slices.IndexFunc(records, func(r store.Record) bool { return !r.Time.Before(at) })
		require.Equal(w.t, records[first].Offset, w.offset(func(ctx context.Context, names ...string) (kadm.ListedOffsets, error) {
			return w.admin.ListOffsetsAfterMilli(ctx, at.UnixMilli(), names...)
		}), "the first offset at %v", at)
	}
}

func (w *twins) requireAppendedAndCleaned(load *workload) {
	w.send(load, 60)
	require.Equal(w.t, allRecords(w.t, w.ours()), w.consume())
	w.configure(config{"cleanup.policy": "compact"})
	w.awaitCleaning()
	require.NoError(w.t, w.table.Step(table.JobClean))
	require.Equal(w.t, allRecords(w.t, w.ours()), w.consume())
}
