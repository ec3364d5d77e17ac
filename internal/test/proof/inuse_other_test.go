//go:build !linux

package proof

import "testing"

// filesInUse finds nothing where there is no /proc to ask.
func filesInUse(*testing.T, string) []string { return nil }
