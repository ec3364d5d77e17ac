package cli

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// startApplication opens a store and serves its admin socket until the test ends.
func startApplication(t *testing.T, dir string) *store.Store {
	testutil.NeedUnixSockets(t)
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	stop, err := startAdmin(t.Context(), s)
	require.NoError(t, err)
	t.Cleanup(func() {
		stop()
		assert.NoError(t, s.Close())
	})
	return s
}

func TestCommandsDoTheSameThroughTheAdminSocket(t *testing.T) {
	const rows = "id,at\na,2024-01-01\nb,2024-01-02\na,2024-01-03\n"
	commands := []string{
		"put t k v", "put t k w --expect 0 --header a=b --json", "put t k x --expect 0", "put t new v --expect absent",
		"put missing k v --expect 3", "put t from-input", "put bad/name k v", "get t k",
		"delete t new", "delete t k --erase", "delete t k --expect 1", "delete missing k", "get t k --at 1",
		"import rows - --key id --time at --keep-history", "import t - --key id --keep-history", "import rows - --key nothing",
		"config rows", "config rows max.message.bytes=100 compression.type=none", "config rows segment.bytes=1",
		"put rows big " + strings.Repeat("v", 200), "config fresh retention.ms=7d", "config fresh cleanup.policy=compact",
		"trim rows 1 --yes", "trim rows 99 --yes", "trim rows 2", "export rows",
		"put parts k v --partition 2", "put parts k w", "put parts k v --partition 1", "config parts --partition 2 segment.ms=1h",
		"drop t --yes", "drop t --yes", "put t k again", "drop t --yes", "drop parts --yes",
		"config rows cleanup.policy=compact", "import rows - --key id --time at", "compact rows", "compact", "compact missing",
		"backup ROOT/copy", "backup ROOT/copy", "-d ROOT/copy export rows", "-d ROOT/copy verify",
	}
	transcript := func(root string, terminal bool) (lines []string) {
		for _, command := range commands {
			var stdout, stderr bytes.Buffer
			c := newConsole(strings.NewReader(rows), &stdout, &stderr)
			c.outTerminal = terminal
			args := strings.Fields(strings.ReplaceAll("-d ROOT/data "+command, "ROOT", root))
			status := run(t.Context(), c, args)
			line := fmt.Sprintf("%s: %d\n%s%s", command, status, &stdout, &stderr)
			lines = append(lines, strings.ReplaceAll(line, root, "ROOT"))
		}
		return lines
	}
	for _, terminal := range []bool{false, true} {
		served := t.TempDir()
		startApplication(t, filepath.Join(served, "data"))
		require.Equal(t, transcript(t.TempDir(), terminal), transcript(served, terminal))
	}
}

func TestTheApplicationSeesWhatACommandChanges(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50), strings.Repeat("path", 50))
	s := startApplication(t, dir)
	orders, err := s.Table("orders", nil)
	require.NoError(t, err)
	foldlog(t, dir, "", "put", "orders", "order/7", "paid")
	record, err := orders.Get("order/7")
	require.NoError(t, err)
	require.Equal(t, "paid", string(record.Value))

	foldlog(t, dir, "", "config", "orders", "segment.bytes=1MiB")
	require.Equal(t, store.Config{SegmentBytes: 1 << 20}, orders.Config())
	foldlog(t, dir, "", "drop", "orders", "--yes")
	_, err = orders.Get("order/7")
	require.ErrorIs(t, err, store.ErrClosed)
}

func TestCommandsRunSideBySideAndBackupNeedsNoStillMoment(t *testing.T) {
	dir := t.TempDir()
	s := startApplication(t, dir)
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	const chains = 4
	for chain := range chains {
		first, err := s.Table(fmt.Sprint("first", chain), nil)
		require.NoError(t, err)
		second, err := s.Table(fmt.Sprint("second", chain), nil)
		require.NoError(t, err)
		busy.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				_, err := []*store.Table{first, second}[i%2].Put(t.Context(), "k", nil)
				assert.NoError(t, err)
			}
		})
	}
	var commands sync.WaitGroup
	for i := range 8 {
		commands.Go(func() {
			var output bytes.Buffer
			status := run(t.Context(), newConsole(nil, &output, &output), []string{"-d", dir, "put", "shared", fmt.Sprint(i), "v"})
			assert.Equal(t, exitDone, status, output.String())
		})
	}
	commands.Wait()
	dest := t.TempDir()
	foldlog(t, dir, "", "backup", dest)
	restored, err := store.Open(dest, nil)
	require.NoError(t, err)
	defer restored.Close()
	end := func(name string) int64 {
		table, err := restored.Table(name, nil)
		require.NoError(t, err)
		return table.Stats().EndOffset
	}
	require.EqualValues(t, 8, end("shared"))
	for chain := range chains {
		require.Contains(t, []int64{0, 1}, end(fmt.Sprint("first", chain))-end(fmt.Sprint("second", chain)))
	}
}
