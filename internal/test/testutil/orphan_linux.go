package testutil

import (
	"os/exec"
	"syscall"
)

// dieWithParent has the kernel end cmd if this process dies first, as it does when a test times out.
func dieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
