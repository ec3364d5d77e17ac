package testutil

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// processPatience is for what a process must do, on however loaded a machine.
const processPatience = 2 * time.Minute

// A Process is a child that is killed when its test ends, and shows the end of its log if that has failed.
type Process struct {
	Cmd            *exec.Cmd
	Stdout, Stderr Output

	tb    testing.TB
	ended chan struct{}
}

// Start runs cmd in the background, and takes its output.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	p := &Process{Cmd: cmd, tb: tb, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.Stdout, &p.Stderr
	dieWithParent(cmd)
	require.NoError(tb, cmd.Start())
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome.
		close(p.ended)
	}()
	tb.Cleanup(func() {
		p.Stop(os.Kill)
		if log := p.Stderr.String(); tb.Failed() && log != "" {
			tb.Logf("%s\n%s", cmd, log[max(len(log)-4000, 0):])
		}
	})
	return p
}

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Wait returns once the process has ended, and fails the test if it hangs.
func (p *Process) Wait() *Process {
	p.tb.Helper()
	select {
	case <-p.ended:
	case <-time.After(processPatience):
		p.tb.Fatalf("%s does not end", p.Cmd)
	}
	return p
}

// Stop sends a signal, unless the process has ended already, and waits for its end.
func (p *Process) Stop(signal os.Signal) *Process {
	p.tb.Helper()
	if err := p.Cmd.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		require.NoError(p.tb, err)
	}
	return p.Wait()
}

// Interrupt is Ctrl-C, after which the process must succeed.
func (p *Process) Interrupt() *Process {
	p.tb.Helper()
	return p.Stop(os.Interrupt).RequireStatus(0)
}

// RequireStatus waits for the process to end with an exit status.
func (p *Process) RequireStatus(want int) *Process {
	p.tb.Helper()
	require.Equal(p.tb, want, p.Wait().Cmd.ProcessState.ExitCode(), "%s: %s", p.Cmd, &p.Stderr)
	return p
}

// AwaitNote waits until standard error has some text.
func (p *Process) AwaitNote(text string) *Process {
	p.tb.Helper()
	for deadline := time.Now().Add(processPatience); ; time.Sleep(5 * time.Millisecond) {
		running := p.Running()
		if strings.Contains(p.Stderr.String(), text) {
			return p
		}
		require.True(p.tb, running && time.Now().Before(deadline), "%s has not said %q", p.Cmd, text)
	}
}
