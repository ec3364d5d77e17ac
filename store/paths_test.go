package store_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/log"
	"github.com/foldlog/foldlog/store"
)

func TestNoURLBecomesALocalDirectory(t *testing.T) {
	const url = "s3://bucket/shop"
	t.Chdir(t.TempDir())
	db, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	defer db.Close()

	for _, dest := range []string{url, filepath.Join(url, "monday"), "-", "~/shop", filepath.Join("~", "shop")} {
		err := db.Backup(t.Context(), dest)
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "./"+dest)
	}
	_, err = store.Open(url, nil)
	require.ErrorIs(t, err, store.ErrInvalid)
	_, err = store.Open("shop", &store.Options{ExtraDirs: []string{url}})
	require.ErrorIs(t, err, store.ErrInvalid)
	_, err = log.Open(url, nil)
	require.ErrorIs(t, err, store.ErrInvalid)

	made, err := os.ReadDir(".")
	require.NoError(t, err)
	require.Empty(t, made)
}

func TestANewVolumeCountsAsEmpty(t *testing.T) {
	newVolume := func() string {
		dir := t.TempDir()
		require.NoError(t, os.Mkdir(filepath.Join(dir, "lost+found"), 0o700))
		return dir
	}
	home, extra, copied, lone := newVolume(), newVolume(), newVolume(), newVolume()
	db, err := store.Open(home, &store.Options{ExtraDirs: []string{extra}})
	require.NoError(t, err)
	defer db.Close()
	for _, name := range []string{"first", "second"} {
		_, err := db.Table(name, nil)
		require.NoError(t, err)
	}
	require.NoError(t, db.Backup(t.Context(), copied))

	for want := range int64(2) {
		l, err := log.Open(lone, nil)
		require.NoError(t, err)
		offset, err := l.Append(log.Record{Value: []byte("v")})
		require.NoError(t, err)
		require.Equal(t, want, offset)
		require.NoError(t, l.Close())
	}
	for _, dir := range []string{home, extra, copied, lone} {
		require.DirExists(t, filepath.Join(dir, "lost+found"))
	}
}
