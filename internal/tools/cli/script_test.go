package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"foldlog": func() { os.Exit(Main()) }})
}

// TestScripts runs testdata/script. Beside testscript's own commands, a script has:
//
//	status N PROGRAM ARGS...  exec, which must end with exit status N
//	terminal ARGS...          foldlog, with standard output as an 80-column terminal without colour
//	answer TEXT ARGS...       the same, with TEXT typed at the prompt
//	shared NAME VARIABLE      sets VARIABLE to the path of a real input, or skips the script
//	await PATTERN FILE        waits until FILE matches
func TestScripts(t *testing.T) {
	emulated := emulatedCommand(t)
	testscript.Run(t, testscript.Params{
		Dir:                 filepath.Join("testdata", "script"),
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("FOLDLOG_DIR", filepath.Join(env.WorkDir, "data"))
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or each command would linger for a second
			env.Values[testKey{}] = env.T()
			env.Setenv("PATH", emulated+env.Getenv("PATH"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"status":   scriptStatus,
			"terminal": func(ts *testscript.TestScript, neg bool, args []string) { scriptTerminal(ts, neg, "", args) },
			"answer":   func(ts *testscript.TestScript, neg bool, args []string) { scriptTerminal(ts, neg, args[0], args[1:]) },
			"shared":   scriptShared,
			"await":    scriptAwait,
		},
	})
}

// emulatedCommand returns a prefix for the PATH in which foldlog runs under the qemu that $FOLDLOG_QEMU names, if
// any. A program that qemu runs cannot start another of its kind directly.
func emulatedCommand(t *testing.T) string {
	qemu := os.Getenv("FOLDLOG_QEMU")
	if qemu == "" {
		return ""
	}
	self, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	script := fmt.Sprintf("#!/bin/sh\nexec '%s' -0 foldlog '%s' \"$@\"\n", qemu, self)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "foldlog"), []byte(script), 0o700))
	return dir + string(filepath.ListSeparator)
}

type testKey struct{}

func scriptStatus(ts *testscript.TestScript, _ bool, args []string) {
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

func scriptTerminal(ts *testscript.TestScript, neg bool, typed string, args []string) {
	c := newConsole(strings.NewReader(typed+"\n"), ts.Stdout(), ts.Stderr())
	c.inTerminal, c.outTerminal = true, true
	status := run(context.Background(), c, append([]string{"-d", ts.Getenv("FOLDLOG_DIR")}, args...))
	if failed := status != exitDone; failed != neg {
		ts.Fatalf("exit status %d", status)
	}
}

func scriptShared(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[1], testutil.SharedData(ts.Value(testKey{}).(testing.TB), args[0]))
}

func scriptAwait(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if text, _ := os.ReadFile(ts.MkAbs(args[1])); pattern.Match(text) {
			return
		}
	}
	ts.Fatalf("%s never matched %s", args[1], args[0])
}

// foldlog runs a command in this process, requires it to succeed, and returns its standard output.
func foldlog(t require.TestingT, dir, stdin string, args ...string) string {
	var stdout, stderr bytes.Buffer
	status := run(context.Background(), newConsole(strings.NewReader(stdin), &stdout, &stderr), append([]string{"-d", dir}, args...))
	require.Equal(t, exitDone, status, "foldlog %q: %s", args, &stderr)
	return stdout.String()
}
