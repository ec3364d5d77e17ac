package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheREADMEsProgramRuns(t *testing.T) {
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(readme), "```go")
	program, _, _ := strings.Cut(rest, "```")
	dir := t.TempDir()
	source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "main.exe")
	require.NoError(t, os.WriteFile(source, []byte(program), 0o600))
	out, err := exec.Command("go", "build", "-o", binary, source).CombinedOutput()
	require.NoError(t, err, "%s", out)

	run := exec.Command(binary)
	run.Dir = dir
	out, err = run.CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Equal(t, "now: paid\noffset 0: order/7 is placed\noffset 1: order/7 is paid\n", string(out))
}

func TestImportingStoreLinksNoKafkaClientCommandLineOrPrometheus(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "../store").Output()
	require.NoError(t, err)
	require.Contains(t, string(out), "internal/storage/partition")
	for _, unwanted := range []string{"franz-go", "cobra", "prometheus", "runtime/cgo"} {
		require.NotContains(t, string(out), unwanted)
	}
}
