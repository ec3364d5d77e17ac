package manager_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

func TestOpenFilesFollowsTheProcessLimitUnlessItIsGiven(t *testing.T) {
	for _, c := range []struct{ limit, given, want int }{{0, 0, 256}, {20_000, 0, 5000}, {20_000, 7, 7}} {
		env := simfs.New(1).Start().Env()
		env.DescriptorLimit = c.limit
		m, err := manager.Open("/store", manager.Options{StoreOptions: manager.StoreOptions{OpenFiles: c.given}, Env: env, Manual: true})
		require.NoError(t, err)
		require.Equal(t, c.want, m.Options().OpenFiles)
		require.NoError(t, m.Close())
	}
}
