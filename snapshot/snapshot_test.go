package snapshot_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/snapshot"
)

func TestEveryKeyIsFoundAndDamageIsNoticed(t *testing.T) {
	const keys = 30_000
	path := filepath.Join(t.TempDir(), "keys")
	var entries []snapshot.Entry
	for i := range int64(keys) {
		entries = append(entries, snapshot.Entry{Key: fmt.Sprintf("key/%06d", 2*i), Offset: i})
	}
	require.NoError(t, snapshot.Write(path, keys, slices.Values(entries)))
	s, err := snapshot.Open(path)
	require.NoError(t, err)
	for i, e := range entries {
		offset, err := s.Get(e.Key)
		require.NoError(t, err)
		require.Equal(t, e.Offset, offset)
		_, err = s.Get(fmt.Sprintf("key/%06d", 2*i+1))
		require.ErrorIs(t, err, snapshot.ErrNotFound)
	}
	require.NoError(t, s.Close())
	_, err = s.Get("key/000000")
	require.ErrorIs(t, err, snapshot.ErrClosed)

	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data[len(data)/3] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	s, err = snapshot.Open(path)
	require.NoError(t, err)
	defer s.Close()
	var got []snapshot.Entry
	var e snapshot.Entry
	for e, err = range s.From("") {
		got = append(got, e)
	}
	require.ErrorIs(t, err, snapshot.ErrCorrupt)
	require.Equal(t, entries[:len(got)-1], got[:len(got)-1])
}

func TestABadEntryLeavesNoFile(t *testing.T) {
	dir := t.TempDir()
	for _, entries := range [][]snapshot.Entry{{{"b", 0}, {"a", 1}}, {{"a", 0}, {"a", 1}}, {{"a", 2}}, {{"a", -1}}} {
		require.ErrorIs(t, snapshot.Write(filepath.Join(dir, "keys"), 2, slices.Values(entries)), snapshot.ErrInvalid)
	}
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, files)
}
