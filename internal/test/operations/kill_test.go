package operations

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestKillsLeaveOnlyStatesThatTheStoreHad(t *testing.T) { killAtRandom(t, inDirectory(t)) }

// stepsIn opens a store for writing, and requires it to be sound and a state of the application.
func stepsIn(t *testing.T, at site, dir string, seed uint64) int64 {
	t.Helper()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	steps, err := checkState(s, seed)
	require.NoError(t, cmp.Or(err, s.Close()), dir)
	at.run(t, "-d", dir, "verify")
	return steps
}

// killAtRandom kills the writer, the archiver and the standby, while bases are made and pruned all the time.
func killAtRandom(t *testing.T, at site) {
	kills, err := strconv.Atoi(cmp.Or(os.Getenv("FOLDLOG_KILLS"), "30"))
	require.NoError(t, err, "FOLDLOG_KILLS")
	if testing.Short() {
		kills = 6
	}
	seed, root := testutil.Seed(t), t.TempDir()
	random := rand.New(rand.NewPCG(seed, 0))
	primary, standby := filepath.Join(root, "primary"), filepath.Join(root, "standby")
	s, err := store.Open(primary, nil)
	require.NoError(t, err)
	_, err = createTables(s)
	require.NoError(t, cmp.Or(err, s.Close()))
	began := time.Now()
	at.run(t, "-d", primary, "archive", at.url, "--once")

	starters := []func() *testutil.Process{
		func() *testutil.Process {
			return start(t, at.environment("application"), self(t), primary, fmt.Sprint(seed), fmt.Sprint(random.IntN(3) > 0))
		},
		func() *testutil.Process {
			return at.start(t, "-d", primary, "archive", at.url, "--every", "20ms", "--base-every", "700ms", "--keep", "2s")
		},
		func() *testutil.Process {
			return at.start(t, "restore", at.url, standby, "--follow", "--every", "10ms")
		},
	}
	const writer, archiver, follower = 0, 1, 2
	running := []*testutil.Process{starters[writer](), starters[archiver](), starters[follower]().AwaitNote("level")}

	var newest int64
	restores, journals := 0, 0
	restore := func(flags ...string) (steps int64) {
		dir := filepath.Join(t.TempDir(), "restored")
		p := at.start(t, append([]string{"restore", at.url, dir}, flags...)...)
		p.Wait()
		if strings.Contains(p.Stderr.String(), "no shipment at or before") {
			return -1 // The archive keeps only two seconds.
		}
		p.RequireStatus(0)
		restores++
		return stepsIn(t, at, dir, seed)
	}
	for range kills {
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond))))
		victim := random.IntN(len(running))
		for _, p := range running {
			require.True(t, p.Running(), "%q: %s", p.Cmd.Args[1:], &p.Stderr)
		}
		running[victim].Stop(os.Kill)
		if victim == follower {
			if _, err := os.Stat(filepath.Join(standby, "foldlog.shipment")); err == nil {
				journals++
			}
			promoted := filepath.Join(t.TempDir(), "promoted")
			require.NoError(t, os.CopyFS(promoted, os.DirFS(standby)))
			stepsIn(t, at, promoted, seed)
		}
		steps := restore()
		require.GreaterOrEqual(t, steps, newest, "what was shipped has been lost")
		newest = steps
		running[victim] = starters[victim]()
		if random.IntN(3) == 0 {
			past := time.Now().Add(-time.Duration(random.Int64N(int64(min(time.Since(began), 1500*time.Millisecond)))))
			restore("--at", past.Format(time.RFC3339Nano))
		}
	}

	// Once the writes stop, the archive and the standby have every one.
	running[writer].AwaitNote("stepping").Stop(os.Kill)
	running[archiver].AwaitNote("archiving").Interrupt()
	written := stepsIn(t, at, primary, seed)
	require.Equal(t, written, restore())
	running[follower].AwaitNote("following").Interrupt()
	require.Equal(t, written, stepsIn(t, at, standby, seed))
	require.Positive(t, newest)
	t.Logf("%d kills, %d of them in the middle of a standby's shipment; %d restores; %d steps", kills, journals, restores, written)
}

func TestTheStateCheckNoticesAMixtureOfInstants(t *testing.T) {
	const seed = 1
	s, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer s.Close()
	tables, err := createTables(s)
	require.NoError(t, err)
	model := modelAfter(seed, 0)
	for n := int64(1); n <= 11; n++ {
		i, b := takeStep(seed, n, model)
		if n == 10 {
			steps, err := checkState(s, seed)
			require.NoError(t, err)
			require.EqualValues(t, 9, steps)
			continue
		}
		_, err := tables[i].Write(t.Context(), b)
		require.NoError(t, err)
	}
	_, err = checkState(s, seed)
	require.ErrorContains(t, err, "should be")
}
