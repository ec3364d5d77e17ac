package operations

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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

// A process is a child that the test ends, if it has not ended by then.
type process struct {
	tb             testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func start(tb testing.TB, env []string, program string, args ...string) *process {
	if runtime.GOOS == "windows" {
		tb.Skip("needs signals")
	}
	p := &process{tb: tb, cmd: exec.Command(program, args...), ended: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = env, &p.stdout, &p.stderr
	dieWithParent(p.cmd)
	require.NoError(tb, p.cmd.Start())
	go func() {
		_ = p.cmd.Wait() // The status is in the command.
		close(p.ended)
	}()
	tb.Cleanup(p.kill)
	return p
}

func self(tb testing.TB) string {
	path, err := os.Executable()
	require.NoError(tb, err)
	return path
}

// start runs the command in the background.
func (s site) start(tb testing.TB, args ...string) *process {
	return start(tb, s.environment("command"), self(tb), args...)
}

// run runs the command, which must succeed, and returns its output.
func (s site) run(tb testing.TB, args ...string) string {
	tb.Helper()
	return s.start(tb, args...).requireStatus(0).stdout.String()
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (p *process) requireStatus(want int) *process {
	p.tb.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.tb.Fatalf("%q does not end: %s", p.cmd.Args[1:], &p.stderr)
	}
	require.Equal(p.tb, want, p.cmd.ProcessState.ExitCode(), "%q: %s", p.cmd.Args[1:], &p.stderr)
	return p
}

func (p *process) signal(sig os.Signal) {
	if err := p.cmd.Process.Signal(sig); !errors.Is(err, os.ErrProcessDone) {
		require.NoError(p.tb, err)
	}
}

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.ended
}

// interrupt is Ctrl-C, after which the process must succeed.
func (p *process) interrupt() *process {
	p.tb.Helper()
	p.signal(os.Interrupt)
	return p.requireStatus(0)
}

func (p *process) awaitNote(text string) *process {
	p.tb.Helper()
	await(p.tb, text, func() bool {
		running := p.running()
		found := strings.Contains(p.stderr.String(), text)
		require.True(p.tb, found || running, "%q has ended: %s", p.cmd.Args[1:], &p.stderr)
		return found
	})
	return p
}

func await(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		require.False(tb, time.Now().After(deadline), "waiting for %s", what)
	}
}
