package proof

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestKillDuringCompactionLosesNoAcknowledgedWrite(t *testing.T) {
	kills, err := strconv.Atoi(cmp.Or(os.Getenv("FOLDLOG_KILLS"), "9"))
	require.NoError(t, err, "FOLDLOG_KILLS")
	inBothFlushModes(t, func(t *testing.T, flushInterval time.Duration) {
		spec := childSpec{t.TempDir(), testutil.Seed(t), flushInterval}
		spec.createStore(t)
		random, audit := rand.New(rand.NewPCG(spec.Seed, 0)), newAuditor(spec.Seed)
		inSwap := 0
		for round := range kills {
			c := spec.start(t)
			killAtRandom(c, spec.Dir, round, random)
			if swapping(spec.Dir) {
				inSwap++
			}
			// Mostly the next child is the one to recover, so that recovery is killed too.
			checkAfterKill(t, spec.Dir, true, audit, c)
			if random.IntN(4) == 0 || round == kills-1 {
				checkAfterKill(t, spec.Dir, false, audit, c)
			}
		}
		t.Logf("%d kills, of which %d left a swap half done; %d batches by the first writer", kills, inSwap, audit.ledgers[0].steps)
	})
}

func killAtRandom(c *child, dir string, round int, random *rand.Rand) {
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	switch round % 4 {
	case 0, 2:
		c.awaitWrites()
		pause(20 * time.Millisecond)
		c.await("a swap", func() bool { return swapping(dir) })
		pause(time.Millisecond)
	case 1:
		c.awaitWrites()
		pause(60 * time.Millisecond)
	case 3:
		c.await("its lock", func() bool { return ownedBy(dir, c) })
		pause(3 * time.Millisecond)
	}
	c.kill()
}

func swapping(dir string) bool {
	entries, _ := os.ReadDir(filepath.Join(dir, "ledgers-0"))
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return filepath.Ext(e.Name()) == ".swap" })
}

func ownedBy(dir string, c *child) bool {
	var pid int
	text, _ := os.ReadFile(filepath.Join(dir, "foldlog.owner"))
	_, err := fmt.Sscanf(string(text), "process %d", &pid)
	return err == nil && pid == c.cmd.Process.Pid
}

func checkAfterKill(t *testing.T, dir string, readOnly bool, audit *auditor, c *child) {
	s, err := store.Open(dir, &store.Options{ReadOnly: readOnly})
	require.NoError(t, err)
	defer func() { require.NoError(t, s.Close()) }()
	var before []int
	for _, l := range audit.ledgers {
		before = append(before, l.steps)
	}
	audit.check(t, s, c)
	for i, l := range audit.ledgers {
		require.LessOrEqual(t, l.steps, max(before[i], int(c.acked[i].Load()))+1, "only the write in flight may be unacknowledged")
	}
}

func TestLedgerCheckNoticesLostAndReturningRecords(t *testing.T) {
	table := openTable(t, openStore(t, t.TempDir(), nil), "t", churning(time.Second))
	const seed, steps = 1, 50
	for n := 1; n <= steps; n++ {
		require.NoError(t, newLedger(seed, 0).write(t.Context(), table, n))
	}
	require.NoError(t, newLedger(seed, 0).checkTable(table, steps))
	require.ErrorContains(t, newLedger(seed, 0).checkTable(table, steps+1), "was acknowledged")
	_, err := table.Put(t.Context(), "w0/0", []byte("an old value"))
	require.NoError(t, err)
	require.ErrorContains(t, newLedger(seed, 0).checkTable(table, steps), "should have")
}

func TestSecondWriterIsRefusedUntilTheFirstIsKilled(t *testing.T) {
	spec := childSpec{Dir: t.TempDir(), Seed: testutil.Seed(t)}
	c := spec.start(t)
	c.awaitWrites()
	_, err := store.Open(spec.Dir, nil)
	require.ErrorIs(t, err, store.ErrLocked)
	require.ErrorContains(t, err, fmt.Sprintf("process %d ", c.cmd.Process.Pid))

	audit := newAuditor(spec.Seed)
	audit.check(t, openStore(t, spec.Dir, &store.Options{ReadOnly: true}), c)
	c.kill()
	audit.check(t, openStore(t, spec.Dir, nil), c)
}
