//go:build !linux

package operations

import "os/exec"

func dieWithParent(*exec.Cmd) {}
