package repair_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

// churn does one round of all that a writer does to a store's files.
func churn(ctx context.Context, s *store.Store, round int) error {
	tb, err := s.Table("t", &store.Config{SegmentBytes: 1024, IndexInterval: 100, FlushRecords: int64(round % 2 * 7)})
	for i := 0; i < 25 && err == nil; i++ {
		_, err = tb.Put(ctx, fmt.Sprint("k", i%6), []byte("value"))
	}
	if err != nil {
		return err
	}
	if round%3 == 0 {
		err = tb.TrimBefore(ctx, tb.Stats().EndOffset-9)
	} else {
		err = tb.Compact(ctx)
	}
	if err != nil {
		return err
	}
	passing, err := s.Table("passing", &store.Config{SegmentBytes: 1024})
	if err == nil {
		_, err = passing.Put(ctx, "k", nil)
	}
	if err == nil && round%2 == 0 {
		err = s.Drop("passing")
	}
	return err
}

func TestVerifyRaisesNoAlarmWhateverAWriterDoesBetweenItsCalls(t *testing.T) {
	whole := compacted(t)
	for at, calls := 1, 1; at <= calls; at++ {
		for rounds := 1; rounds <= 3; rounds++ {
			f := whole.clone()
			s, err := f.open(manager.StoreOptions{})
			require.NoError(t, err)
			require.NoError(t, churn(t.Context(), s, 1))
			p := f.disk.Start()
			calls = 0
			p.Intercept(func(simfs.Op) simfs.Fault {
				if calls++; calls == at {
					for round := range rounds {
						require.NoError(t, churn(t.Context(), s, 2+round))
					}
				}
				return simfs.Proceed
			})
			report, err := repair.Verify(t.Context(), repair.Options{Env: p.Env(), Dir: storeDir})
			require.NoError(t, err)
			require.True(t, report.Clean(), "%d rounds at call %d: %+v", rounds, at, report)
		}
	}
}

func TestVerifyRaisesNoAlarmBetweenAWritersCallsOrAfterItDies(t *testing.T) {
	f := compacted(t)
	p := f.disk.Start()
	m, err := manager.Open(storeDir, manager.Options{Env: p.Env(), Manual: true})
	require.NoError(t, err)
	p.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() {
			report := f.verify()
			require.True(t, report.Clean(), "before %v: %+v", op, report)
		}
		return simfs.Proceed
	})
	for round := range 4 {
		require.NoError(t, churn(t.Context(), (*store.Store)(m), round))
	}
	require.NoError(t, m.Close())
}

func TestVerifyRaisesNoAlarmBesideARealWriter(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(dir, &store.Options{CheckInterval: time.Millisecond})
	require.NoError(t, err)
	var writer sync.WaitGroup
	var done atomic.Bool
	writer.Go(func() {
		defer done.Store(true)
		for round := range 12 {
			assert.NoError(t, churn(t.Context(), s, round))
		}
	})
	for !done.Load() && !t.Failed() {
		report, err := repair.Verify(t.Context(), repair.Options{Env: vfs.System(), Dir: dir})
		assert.True(t, err == nil && report.Clean(), "%v: %+v", err, report)
	}
	writer.Wait()
	require.NoError(t, s.Close())
}

func TestVerifyChecksABrokersDirectory(t *testing.T) {
	verify := func(dir string) *repair.Report {
		report, err := repair.Verify(t.Context(), repair.Options{Env: vfs.System(), Dir: dir})
		require.NoError(t, err)
		require.NotEmpty(t, report.Tables)
		return report
	}
	for _, name := range []string{"kafka-4.4/broker", "kafka-real", "kafka-real/three-segments-0"} {
		report := verify(testutil.SharedData(t, name))
		require.True(t, report.Clean(), "%+v", report)
	}
	require.ErrorContains(t, verify(testutil.SharedData(t, "kafka-4.4/old-formats")).Tables[1].Err, "magic 1")

	dir := filepath.Join(t.TempDir(), "codecs-0")
	require.NoError(t, os.CopyFS(dir, os.DirFS(testutil.SharedData(t, "kafka-4.4/broker/codecs-0"))))
	whole := verify(dir).Tables[0].Records
	log := filepath.Join(dir, "00000000000000000000.log")
	data, err := os.ReadFile(log)
	require.NoError(t, err)
	data[70] ^= 1
	require.NoError(t, os.WriteFile(log, data, 0o600))
	damaged := verify(dir).Tables[0]
	require.Equal(t, []repair.Range{{From: 0, To: whole - damaged.Records}}, damaged.Lost())
}
