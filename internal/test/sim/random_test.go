package sim

import (
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1000) // Each fork is garbage at once, and little else is live.
	os.Exit(m.Run())
}

func simTime(t *testing.T) time.Duration {
	t.Helper()
	text := os.Getenv("FOLDLOG_SIM_TIME")
	if text == "" {
		return 2 * time.Second
	}
	d, err := time.ParseDuration(text)
	require.NoError(t, err, "FOLDLOG_SIM_TIME")
	return d
}

func TestRandomRuns(t *testing.T) {
	var runs, crashes, faults int
	seed, deadline := testutil.Seed(t), time.Now().Add(simTime(t))
	for ; runs == 0 || time.Now().Before(deadline); runs, seed = runs+1, seed+1 {
		got, err := simulate(randomPlan(seed))
		if err != nil {
			t.Fatalf("%v\nreplay this run with FOLDLOG_SEED=%d", err, seed)
		}
		crashes, faults = crashes+got.crashes, faults+got.faults
	}
	t.Logf("%d runs recovered from %d crashes and %d injected faults", runs, crashes, faults)
}

func TestSeedReplaysTheRunExactly(t *testing.T) {
	seed := testutil.Seed(t)
	for i := range uint64(2) {
		first, err := simulate(randomPlan(seed + i))
		require.NoError(t, err)
		second, err := simulate(randomPlan(seed + i))
		require.NoError(t, err)
		require.NotEmpty(t, first.trace)
		require.Equal(t, first, second)
	}
}
