package keyindex

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// A store would rebuild a run that it cannot read, and so hide that an upgrade now pauses for that.
func TestTheRunsOfAStoreOfFormat2AreRead(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(testutil.Root(), "store/testdata/format2/*/foldlog.run.*"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		run, err := Open(vfs.System().FS, path)
		require.NoError(t, err)
		require.NoError(t, run.Verify())
		run.Release()
	}
}
