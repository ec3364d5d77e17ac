package store_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

const (
	deadline      = time.Minute
	checkInterval = 15 * time.Second
	year          = 365 * 24 * time.Hour
)

// runChecks lets time pass, with a check at each interval.
func (r *rig) runChecks(d time.Duration) {
	for ; d > 0; d -= checkInterval {
		r.wait(checkInterval)
		r.checkOnce()
	}
}

func TestACleaningEndsThoughRetentionTakesASegmentDuringEachOfItsSteps(t *testing.T) {
	for _, keepHistory := range []bool{false, true} {
		r := newRig(t, store.Config{KeepHistory: keepHistory, SegmentBytes: 1024, RetentionBytes: 60 << 10}, store.Options{})
		written := 0
		grow := func(batches int) {
			for range batches {
				written++
				r.write(func(b *store.Batch) {
					b.Put(fmt.Sprint(written), make([]byte, 350))
					b.Put("hot", nil)
					b.Put("erased", []byte("secret"))
				})
			}
		}
		grow(120)
		r.erase("erased")
		ctx, giveUp := context.WithCancel(background)
		trims := 0
		r.process.Intercept(func(op simfs.Op) simfs.Fault {
			if op.Kind == simfs.OpCreate && strings.Contains(op.Path, ".log.") {
				r.put(fmt.Sprint("later", trims), string(make([]byte, 900)))
				require.NoError(t, r.TrimBefore(background, min(r.Stats().StartOffset+9, r.Stats().EndOffset)))
				if trims++; trims > 200 {
					giveUp()
				}
			}
			return simfs.Proceed
		})
		require.NoError(t, r.Compact(ctx))
		giveUp()
		r.process.Intercept(nil)
		require.Greater(t, trims, 10)
		require.Empty(t, r.onDisk("secret"))
		before := r.state()
		r.reopen()
		require.Equal(t, before, r.state())
	}
}

func TestNoRecordsTimeAndNoSettingOfTheClockDelaysTheDeadline(t *testing.T) {
	hindrances := map[string]func(*rig){
		"none":         func(*rig) {},
		"future-dated": func(r *rig) { r.putAt("other", "v", r.now().Add(59*time.Minute)) },
		"wrong clock": func(r *rig) {
			r.wait(year)
			r.put("other", "v")
			r.wait(-year)
		},
		"erasure under a wrong clock": func(r *rig) {
			r.wait(year)
			r.erase("other")
			r.checkOnce()
			r.wait(-year)
		},
	}
	removals := map[string]func(*rig){
		"erase":     func(r *rig) { r.erase("k") },
		"delete":    func(r *rig) { r.delete("k") },
		"overwrite": func(r *rig) { r.put("k", "new") },
	}
	for i, cfg := range []store.Config{{}, {MinCompactionLag: deadline / 2}, {MinCompactionLag: deadline}, {KeepHistory: true}} {
		for hindranceName, hinder := range hindrances {
			for removalName, remove := range removals {
				if cfg.KeepHistory && removalName != "erase" {
					continue
				}
				t.Run(fmt.Sprint(i, "/", hindranceName, "/", removalName), func(t *testing.T) {
					cfg.MaxCompactionLag = deadline
					r := newRig(t, cfg, store.Options{})
					hinder(r)
					r.put("k", "secret")
					hinder(r)
					remove(r)
					r.runChecks(deadline + checkInterval)
					require.Empty(t, r.onDisk("secret"))
					require.NoError(t, r.Stats().Err)
				})
			}
		}
	}
}

func TestAStreamOfErasuresMeetsEachDeadlineWithoutAlarmOrHaste(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, MaxCompactionLag: deadline}, store.Options{})
	const checks, checksToDeadline = 40, int(deadline/checkInterval) + 1
	secret := func(i int) string { return fmt.Sprintf("<secret %d>", i) }
	for i := range checks {
		r.wait(checkInterval)
		// A roll wakes retention again, and erasures keep coming between the steps.
		for range 3 {
			require.NoError(t, r.engine().Step(table.JobRetain))
			r.put(fmt.Sprint(i), secret(i))
			r.erase(fmt.Sprint(i))
		}
		require.NoError(t, r.engine().Step(table.JobClean))
		require.Empty(t, r.onDisk(secret(i-checksToDeadline)))
		require.NoError(t, r.Stats().Err, "check %d", i)
	}
	require.LessOrEqual(t, r.engine().Counters().Cleanings, int64(checks/2))
}

func TestAnErasureFromBeforeTheOpeningGoesAtTheFirstCheck(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, MaxCompactionLag: deadline}, store.Options{})
	r.put("k", "secret")
	r.roll()
	r.erase("k")
	r.reopen()
	require.NoError(t, r.engine().Step(table.JobClean))
	r.checkOnce()
	require.Empty(t, r.onDisk("secret"))
}

func TestStatsSayWhatHoldsRetentionOrADeadlineBack(t *testing.T) {
	t.Run("a record from a wrong clock", func(t *testing.T) {
		r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
		r.wait(year)
		offset := r.put("k", "v")
		r.wait(-year)
		r.checkOnce()
		require.ErrorContains(t, r.Stats().Err, "retention of table t-0 cannot pass offset 0")
		layout, err := r.engine().Layout()
		require.NoError(t, err)
		require.EqualError(t, layout.HeldBack, r.Stats().Err.Error())
		require.NoError(t, r.TrimBefore(background, offset+1))
		require.NoError(t, r.Stats().Err)
	})
	t.Run("an open view", func(t *testing.T) {
		r := newRig(t, store.Config{MaxCompactionLag: deadline}, store.Options{})
		r.put("k", "secret")
		view, err := r.View(store.Newest())
		require.NoError(t, err)
		r.erase("k")
		r.runChecks(3 * deadline)
		require.ErrorContains(t, r.Stats().Err, "an open view")
		require.NoError(t, view.Close())
		r.checkOnce()
		require.NoError(t, r.Stats().Err)
	})
	t.Run("a cleaner that does not come", func(t *testing.T) {
		for _, keepHistory := range []bool{false, true} {
			r := newRig(t, store.Config{KeepHistory: keepHistory, MaxCompactionLag: deadline}, store.Options{})
			r.erase("k")
			r.wait(deadline + checkInterval)
			require.NoError(t, r.Stats().Err)
			r.wait(deadline)
			require.ErrorContains(t, r.Stats().Err, "past max.compaction.lag.ms")
			r.checkOnce()
			require.NoError(t, r.Stats().Err)
		}
	})
}

func TestASubscriberGetsNoValueOnceItsErasureHasReturned(t *testing.T) {
	for _, from := range []store.Position{store.Oldest(), store.Current(), store.AtOffset(0)} {
		for _, victim := range []string{"b", "c", "d"} {
			r := newRig(t, store.Config{}, store.Options{})
			r.write(func(b *store.Batch) {
				for _, key := range []string{"a", "b", "c"} {
					b.Put(key, []byte("v"))
				}
			})
			r.put("d", "v")
			var m replica
			for e, err := range r.Subscribe(background, "", from) {
				require.NoError(t, err)
				require.False(t, e.Kind == store.KindPut && e.Key == victim, "%s from %v", victim, from)
				if m.apply(e); e.Key == "a" {
					r.erase(victim)
				} else if e.Kind == store.KindCaughtUp {
					break
				}
			}
			require.Equal(t, r.state(), m.values())
		}
	}
}

func TestAnIdleTableStopsWritingWhateverItsRetention(t *testing.T) {
	for _, cfg := range []store.Config{
		{RetentionBytes: 1}, {RetentionBytes: 300, SegmentBytes: 1024}, {RetentionTime: time.Nanosecond},
		{RetentionTime: time.Second, KeepHistory: true}, {RetentionBytes: 1, MaxCompactionLag: time.Second},
	} {
		r := newRig(t, cfg, store.Options{})
		moveCursors(t, r.Table, 12, 100)
		r.put("k", "v")
		r.runChecks(10 * checkInterval)
		before := r.process.Usage().BytesWritten
		r.runChecks(10 * checkInterval)
		require.Equal(t, before, r.process.Usage().BytesWritten, "%+v", cfg)
		cursor, err := r.Cursor(fmt.Sprint(0, strings.Repeat("n", 100)))
		require.NoError(t, err)
		require.Equal(t, store.AtOffset(1), cursor)
	}
}

func TestAFutureDatedRecordThatRecoveryFindsDoesNotDelayTheDeadline(t *testing.T) {
	r := newRig(t, store.Config{MaxCompactionLag: 2 * deadline, FlushInterval: time.Hour}, store.Options{})
	r.putAt("k", "secret", r.now().Add(deadline))
	r.put("k", "new")
	r.process.Kill()
	r.open(nil)
	r.runChecks(2*deadline + checkInterval)
	require.Empty(t, r.onDisk("secret"))
}

func TestAnErasureThatATrimHasTakenWholeIsNotReportedLate(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, MaxCompactionLag: deadline}, store.Options{})
	r.put("k", "secret")
	require.NoError(t, r.TrimBefore(background, r.erase("k")+1))
	r.runChecks(3 * deadline)
	require.NoError(t, r.Stats().Err)
}
