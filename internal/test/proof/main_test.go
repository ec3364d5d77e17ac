package proof

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/store"
)

// patience is how long a test waits for what should happen at once.
const patience = time.Minute

func TestMain(m *testing.M) {
	if spec := os.Getenv(childVariable); spec != "" {
		fmt.Fprintln(os.Stderr, runChild(spec))
		os.Exit(1)
	}
	goleak.VerifyTestMain(m)
}

// soak returns $FOLDLOG_SOAK, or else brief.
func soak(t *testing.T, brief time.Duration) time.Duration {
	text := os.Getenv("FOLDLOG_SOAK")
	if text == "" {
		return brief
	}
	d, err := time.ParseDuration(text)
	require.NoError(t, err, "FOLDLOG_SOAK")
	return d
}

// busy makes background work as frequent as it can be, and cleanings take several rounds.
func busy() *store.Options {
	return &store.Options{CheckInterval: 5 * time.Millisecond, CleanerThreads: 2, CleanerMemory: 4 << 10}
}

// churning rolls and cleans all the time, and expires tombstones at once.
func churning(flushInterval time.Duration) *store.Config {
	return &store.Config{
		SegmentBytes: 4 << 10, IndexInterval: 256, MinDirtyRatio: 0.01,
		TombstoneRetention: time.Millisecond, FlushInterval: flushInterval,
	}
}

// inBothFlushModes runs a test with a sync for each write, and with one every so often.
func inBothFlushModes(t *testing.T, test func(t *testing.T, flushInterval time.Duration)) {
	t.Run("sync each write", func(t *testing.T) { test(t, 0) })
	t.Run("flush by interval", func(t *testing.T) { test(t, 50*time.Millisecond) })
}

func openStore(tb testing.TB, dir string, opts *store.Options) *store.Store {
	tb.Helper()
	s, err := store.Open(dir, opts)
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = s.Close() })
	return s
}

func openTable(tb testing.TB, s *store.Store, name string, cfg *store.Config) *store.Table {
	tb.Helper()
	table, err := s.Table(name, cfg)
	require.NoError(tb, err)
	return table
}

func collect(records iter.Seq2[store.Record, error]) (map[string]string, error) {
	values := map[string]string{}
	for r, err := range records {
		if err != nil {
			return nil, err
		}
		values[r.Key] = string(r.Value)
	}
	return values, nil
}

// except returns err unless it is one of the allowed.
func except(err error, allowed ...error) error {
	if slices.ContainsFunc(allowed, func(kind error) bool { return errors.Is(err, kind) }) {
		return nil
	}
	return err
}
