package cli

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func TestEveryCommandHasAnExampleAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join("..", "..", "..", "docs", "cli.md"))
	require.NoError(t, err)
	a := &app{console: newConsole(nil, io.Discard, io.Discard)}
	for _, cmd := range a.rootCommand().Commands() {
		require.Contains(t, cmd.Example, " "+cmd.Name())
		require.Contains(t, foldlog(t, "unused", "", cmd.Name(), "--help"), cmd.Example)
		require.True(t, bytes.Contains(manual, []byte("`"+cmd.Name())), "docs/cli.md lacks %s", cmd.Name())
	}
}

func TestCtrlCEndsAReadOfStandardInput(t *testing.T) {
	for _, args := range [][]string{{"put", "t", "k"}, {"import", "t", "-"}} {
		ctx, interrupt := context.WithCancel(t.Context())
		r, w := io.Pipe()
		go func() {
			_, _ = w.Write([]byte("{")) // returns once the command is reading
			interrupt()
		}()
		var stderr bytes.Buffer
		dir := filepath.Join(t.TempDir(), "data")
		status := run(ctx, newConsole(&interruptibleReader{ctx: ctx, r: r}, io.Discard, &stderr), append(args, "-d", dir))
		require.NoError(t, w.Close())
		require.Equal(t, exitFailed, status)
		require.Equal(t, "foldlog: interrupted\n", stderr.String())
		require.NoDirExists(t, dir)
	}
}

func TestReadsWorkBesideAWriterAndWritesAreRefused(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	defer s.Close()
	table, err := s.Table("t", nil)
	require.NoError(t, err)
	_, err = table.Put(t.Context(), "k", []byte("live"))
	require.NoError(t, err)

	require.Equal(t, "live", foldlog(t, dir, "", "get", "t", "k"))
	require.Contains(t, foldlog(t, dir, "", "stat"), `"keys":1`)
	var stderr bytes.Buffer
	require.Equal(t, exitFailed, run(t.Context(), newConsole(nil, io.Discard, &stderr), []string{"-d", dir, "put", "t", "k", "v"}))
	require.Contains(t, stderr.String(), "locked")
}

func TestProgressIsDrawnOnATerminalAloneAndThenErased(t *testing.T) {
	var file, terminal testutil.Output
	c := newConsole(nil, io.Discard, &terminal)
	c.errTerminal = true
	hidden, shown := newConsole(nil, io.Discard, &file).startProgress("working", 200), c.startProgress("working", 200)
	hidden.set(50)
	shown.set(50)
	require.Eventually(t, func() bool { return strings.Contains(terminal.String(), "working  25%") }, time.Minute, 10*time.Millisecond)
	hidden.stop()
	shown.stop()
	var line []rune // This is what the terminal shows, as each return starts to overwrite it.
	for drawn := range strings.SplitSeq(terminal.String(), "\r") {
		over := []rune(drawn)
		line = append(over, line[min(len(over), len(line)):]...)
	}
	require.Empty(t, strings.TrimSpace(string(line)))
	require.True(t, strings.HasSuffix(terminal.String(), "\r"))
	require.Empty(t, file.String())
}
