package operations

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/internal/tools/cli"
)

const (
	// patience is how long a test waits for what should happen at once.
	patience = time.Minute
	// roleVariable makes this binary the command, or the application.
	roleVariable = "FOLDLOG_TEST_ROLE"
)

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "command":
		os.Exit(cli.Main())
	case "application":
		fmt.Fprintln(os.Stderr, runApplication(os.Args[1:]))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// A site is where a test's archive is, with the environment that reaches it.
type site struct {
	url string
	env []string
}

func inDirectory(tb testing.TB) site { return site{url: filepath.Join(tb.TempDir(), "archive")} }

// environment has none of the caller's AWS variables, so no process reaches any server but a test's own.
func (s site) environment(role string) []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "AWS_") })
	return slices.Concat(env, s.env, []string{roleVariable + "=" + role, "GORACE=atexit_sleep_ms=0"})
}

func start(tb testing.TB, env []string, program string, args ...string) *testutil.Process {
	if runtime.GOOS == "windows" {
		tb.Skip("needs signals")
	}
	cmd := exec.Command(program, args...)
	cmd.Env = env
	return testutil.Start(tb, cmd)
}

func self(tb testing.TB) string {
	path, err := os.Executable()
	require.NoError(tb, err)
	return path
}

// start runs the command in the background.
func (s site) start(tb testing.TB, args ...string) *testutil.Process {
	return start(tb, s.environment("command"), self(tb), args...)
}

// run runs the command, which must succeed, and returns its output.
func (s site) run(tb testing.TB, args ...string) string {
	tb.Helper()
	return s.start(tb, args...).RequireStatus(0).Stdout.String()
}

func await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.False(tb, time.Now().After(deadline), "waiting for %s", what)
	}
}
