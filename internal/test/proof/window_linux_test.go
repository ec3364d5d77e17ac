package proof

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// These tests write fast enough, and without syncs, for the log to write through a mapping.

func numbered(i int) (key string, value []byte) {
	return fmt.Sprint("k", i), fmt.Appendf(nil, "%0100d", i)
}

func requireNumbered(t *testing.T, table *store.Table, atLeast int) {
	got, err := collect(table.Scan(""))
	require.NoError(t, err)
	require.GreaterOrEqual(t, len(got), atLeast)
	for i := range len(got) {
		key, value := numbered(i)
		require.Equal(t, string(value), got[key])
	}
}

func writesThroughMapping(dir string) bool {
	maps, _ := os.ReadFile("/proc/self/maps")
	return regexp.MustCompile(`rw-s .*` + regexp.QuoteMeta(dir) + `.*\.log`).Match(maps)
}

func TestAFullDiskFailsMappedWritesCleanly(t *testing.T) {
	onSmallDisks(t, func(t *testing.T, root string) {
		dir := filepath.Join(root, "store")
		s, disk := openStore(t, dir, nil), newBallast(t, root)
		table := openTable(t, s, "t", &store.Config{FlushInterval: time.Hour})
		written, mapped := 0, false
		for range 3 {
			disk.leave(700 << 10)
			for {
				key, value := numbered(written)
				if _, err := table.Put(t.Context(), key, value); err != nil {
					requireCleanlyFull(t, err)
					break
				}
				written++
				mapped = mapped || written%500 == 0 && writesThroughMapping(dir)
			}
			require.EqualValues(t, written, table.Stats().EndOffset)
			requireNumbered(t, openTable(t, openStore(t, dir, &store.Options{ReadOnly: true}), "t", nil), written)
		}
		require.True(t, mapped)
		require.NoError(t, s.Close())
		requireNumbered(t, openTable(t, openStore(t, dir, nil), "t", nil), written)
	})
}

const mappedWriterDir = "FOLDLOG_MAPPED_WRITER"

// TestMappedWritesSurviveAKill runs itself as the writer, which prints each thousandth count once it is acknowledged.
func TestMappedWritesSurviveAKill(t *testing.T) {
	if dir := os.Getenv(mappedWriterDir); dir != "" {
		table := openTable(t, openStore(t, dir, nil), "t", &store.Config{FlushInterval: time.Hour})
		for i := int(table.Stats().EndOffset); ; i++ {
			key, value := numbered(i)
			_, err := table.Put(t.Context(), key, value)
			require.NoError(t, err)
			if i%1000 == 999 {
				fmt.Println(i + 1)
			}
		}
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for range 4 {
		writer := exec.Command(os.Args[0], "-test.run", "^TestMappedWritesSurviveAKill$")
		writer.Env = append(os.Environ(), mappedWriterDir+"="+dir)
		out, err := writer.StdoutPipe()
		require.NoError(t, errors.Join(err, writer.Start()))
		acknowledged := 0
		for range 2 + random.IntN(8) {
			_, err = fmt.Fscanln(out, &acknowledged)
			require.NoError(t, err)
		}
		require.NoError(t, writer.Process.Kill())
		for n := acknowledged; err == nil; _, err = fmt.Fscanln(out, &n) {
			acknowledged = n
		}
		require.Error(t, writer.Wait())
		for _, readOnly := range []bool{true, false} {
			s := openStore(t, dir, &store.Options{ReadOnly: readOnly})
			requireNumbered(t, openTable(t, s, "t", nil), acknowledged)
			require.NoError(t, s.Close())
		}
	}
}
