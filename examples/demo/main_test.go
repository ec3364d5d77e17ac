package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// tempRoot makes os.MkdirTemp use an empty directory, and returns that.
func tempRoot(t *testing.T) string {
	root := t.TempDir()
	t.Setenv("TMPDIR", root)
	t.Setenv("TMP", root)
	return root
}

func requireEmpty(t *testing.T, dir string) {
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestDemoRollsCompactsReopensAndCleansUp(t *testing.T) {
	root := tempRoot(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))

	require.Regexp(t, `round 40 .* #{5,}\n`, out.String())
	require.Contains(t, out.String(), "saw 20001 changes")
	require.Regexp(t, `freed 9\d% of the space`, out.String())
	require.Contains(t, out.String(), "all 499 devices")
	requireEmpty(t, root)
}

func TestInterruptedDemoCleansUp(t *testing.T) {
	root := tempRoot(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, run(ctx, new(strings.Builder)), context.Canceled)
	requireEmpty(t, root)
}
