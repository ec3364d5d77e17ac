package proof

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// filesInUse lists what this process has open or mapped under dir.
func filesInUse(t *testing.T, dir string) []string {
	mappings, err := os.ReadFile("/proc/self/maps")
	require.NoError(t, err)
	used := strings.Split(string(mappings), "\n")
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	require.NoError(t, err)
	for _, link := range descriptors {
		target, _ := os.Readlink(link) // The descriptor that listed them is gone.
		used = append(used, target)
	}
	return slices.DeleteFunc(used, func(line string) bool { return !strings.Contains(line, dir) })
}
