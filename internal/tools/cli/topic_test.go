package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// threePartitions returns a store whose table t has 60 keys over three partitions.
func threePartitions(t *testing.T) (dir string, keys []string) {
	dir = t.TempDir()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	for n := range 3 {
		_, err := s.Partition("t", n, nil)
		require.NoError(t, err)
	}
	require.NoError(t, s.Close())
	for i := range 60 {
		keys = append(keys, fmt.Sprintf("key/%02d", i))
	}
	foldlog(t, dir, "id\n"+strings.Join(keys, "\n"), "import", "t", "-", "--key", "id")
	return dir, keys
}

func TestCommandsAgreeOnWhichPartitionHasAKey(t *testing.T) {
	dir, keys := threePartitions(t)
	var scanned []string
	used := map[int]bool{}
	for _, r := range parseLines[struct {
		Partition int
		Key       string
	}](t, foldlog(t, dir, "", "scan", "t")) {
		scanned, used[r.Partition] = append(scanned, r.Key), true
	}
	require.Equal(t, keys, scanned)
	require.Len(t, used, 3)

	for _, key := range keys[:5] {
		foldlog(t, dir, "", "put", "t", key, "new")
		require.Equal(t, "new", foldlog(t, dir, "", "get", "t", key))
		foldlog(t, dir, "", "delete", "t", key)
	}
	require.Equal(t, 55, strings.Count(foldlog(t, dir, "", "scan", "t"), "\n"))

	foldlog(t, dir, "", "put", "t", "twice", "a", "--partition", "0")
	foldlog(t, dir, "", "put", "t", "twice", "b", "--partition", "2")
	var stderr strings.Builder
	require.Equal(t, exitFailed, run(t.Context(), newConsole(nil, io.Discard, &stderr), []string{"-d", dir, "get", "t", "twice"}))
	require.Contains(t, stderr.String(), "in partitions 0 and 2")
	require.Equal(t, "b", foldlog(t, dir, "", "get", "t", "twice", "--partition", "2"))
}

func TestTailFollowsEveryPartition(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	dir, keys := threePartitions(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var out testutil.Output
	status := make(chan int, 1)
	go func() { status <- run(ctx, newConsole(nil, &out, io.Discard), []string{"-d", dir, "tail", "-f", "t"}) }()
	await := func(lines int) {
		require.Eventually(t, func() bool { return strings.Count(out.String(), "\n") == lines }, time.Minute, 10*time.Millisecond)
	}
	await(len(keys))
	foldlog(t, dir, "id\n"+strings.Join(keys, "\n"), "import", "t", "-", "--key", "id")
	await(2 * len(keys))
	interrupt()
	require.Equal(t, exitDone, <-status)

	exported := slices.Collect(strings.Lines(foldlog(t, dir, "", "export", "t")))
	require.ElementsMatch(t, exported, slices.Collect(strings.Lines(out.String())))
}

func TestAnImportThatStopsSaysHowManyRowsAreIn(t *testing.T) {
	dir := t.TempDir()
	foldlog(t, dir, "", "config", "t", "max.message.bytes=1KiB")
	rows := "id\n" + strings.Repeat("a key of some length\n", 100_000)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var stderr strings.Builder
	status := make(chan int, 1)
	go func() {
		status <- run(ctx, newConsole(strings.NewReader(rows), io.Discard, &stderr), []string{"-d", dir, "import", "t", "-", "--key", "id"})
	}()
	written := func() int64 {
		return parseLines[partStat](t, foldlog(t, dir, "", "stat"))[0].EndOffset
	}
	for written() == 0 {
		require.Empty(t, status)
	}
	interrupt()
	require.Equal(t, exitFailed, <-status)
	require.Contains(t, strings.ReplaceAll(stderr.String(), ",", ""), fmt.Sprintf("the first %d of 100000 rows written: interrupted", written()))
}
