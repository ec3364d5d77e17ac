package manager_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/store"
)

func openForTopics(t *testing.T, dir string) *manager.Manager {
	m, err := manager.Open(dir, manager.Options{Manual: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, m.Close()) })
	return m
}

func TestPartitionsAreCreatedAllOrNone(t *testing.T) {
	dir := t.TempDir()
	m := openForTopics(t, dir)
	obstacle := filepath.Join(dir, "t-2")
	require.NoError(t, os.WriteFile(obstacle, nil, 0o600))
	require.Error(t, m.Create("t", []int{0, 1, 2}, settings.Settings{}, nil))
	keys, err := m.Keys()
	require.NoError(t, err)
	assert.Empty(t, keys)
	assert.NoDirExists(t, filepath.Join(dir, "t-0"))

	require.NoError(t, os.Remove(obstacle))
	require.NoError(t, m.Create("t", []int{0, 1, 2}, settings.Settings{}, nil))
	assert.ErrorIs(t, m.Create("t", []int{3, 2}, settings.Settings{}, nil), errs.ErrConflict)
	keys, err = m.Keys()
	require.NoError(t, err)
	assert.Len(t, keys, 3)
}

func TestGroupsLieOutsideUsersNamesAndOutliveAnOlderRelease(t *testing.T) {
	dir := t.TempDir()
	m := openForTopics(t, dir)
	groups, err := m.Groups()
	require.NoError(t, err)
	_, err = (*store.Table)(groups).Put(t.Context(), "k", []byte("v"))
	require.NoError(t, err)
	keys, err := m.Keys()
	require.NoError(t, err)
	assert.Empty(t, keys)
	_, err = m.Partition(manifest.Groups, nil)
	assert.ErrorIs(t, err, errs.ErrInvalid)
	_, err = m.Ensure(manifest.Groups, settings.Settings{})
	assert.ErrorIs(t, err, errs.ErrInvalid)
	assert.ErrorIs(t, m.Drop(manifest.Groups.Name), errs.ErrInvalid)
	require.NoError(t, m.Close())

	// A release without groups reads the manifest so, and writes back what it has understood.
	data, err := os.ReadFile(filepath.Join(dir, manifest.File))
	require.NoError(t, err)
	var understood manifest.Manifest
	require.NoError(t, envelope.Unmarshal("FLMF", data, &understood))
	require.Empty(t, understood.Tables)
	require.NoError(t, manifest.Write(vfs.System().FS, dir, &understood))

	groups, err = openForTopics(t, dir).Existing(manifest.Groups)
	require.NoError(t, err)
	_, err = (*store.Table)(groups).Get("k")
	assert.NoError(t, err)
}
