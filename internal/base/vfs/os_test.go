package vfs_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// These tests hold on every system. It is Windows that needs work to pass them.

var system = vfs.System().FS

func requireText(t *testing.T, path, want string) {
	t.Helper()
	got, err := vfs.ReadFile(system, path, 100)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func requireNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := system.List(dir)
	require.NoError(t, err)
	require.ElementsMatch(t, want, got)
}

func TestRemovedFileStaysReadableAndFreesItsName(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "t-0")
	path := filepath.Join(dir, "file")
	require.NoError(t, vfs.MakeDir(system, dir))
	require.NoError(t, vfs.WriteFile(system, path, []byte("old")))
	f, err := system.Open(path)
	require.NoError(t, err)
	m, err := f.Map(3)
	require.NoError(t, err)

	require.NoError(t, system.Remove(path))
	requireNames(t, dir)
	require.ErrorIs(t, system.Remove(path), fs.ErrNotExist)
	require.NoError(t, vfs.RemoveDir(system, dir))
	require.NoError(t, vfs.MakeDir(system, dir))
	require.NoError(t, vfs.WriteFile(system, path, []byte("new")))
	require.Error(t, system.Remove(dir))

	require.NoError(t, f.Close())
	require.Equal(t, "old", string(m.Bytes()))
	require.NoError(t, m.Close())
	requireText(t, path, "new")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, left, 1)
}

func TestScratchFileHasNoNameAndOutlivesItsHandle(t *testing.T) {
	dir := t.TempDir()
	f, err := system.Scratch(dir)
	require.NoError(t, err)
	requireNames(t, dir)
	_, err = f.WriteAt([]byte("text"), 0)
	require.NoError(t, err)
	region := vfs.NewRegion(f, 4)
	require.Equal(t, "text", string(region.Memory()))
	region.Close()
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestInfoFollowsAnOpenFileThroughARename(t *testing.T) {
	dir := t.TempDir()
	from, to := filepath.Join(dir, "a"), filepath.Join(dir, "b")
	require.NoError(t, vfs.WriteFile(system, from, []byte("longer")))
	f, err := system.Create(from)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.WriteAt([]byte("abc"), 0)
	require.NoError(t, err)
	require.NoError(t, system.Rename(from, to))
	require.NoError(t, vfs.WriteFile(system, from, nil))

	open, err := f.Info()
	require.NoError(t, err)
	moved, err := system.Stat(to)
	require.NoError(t, err)
	other, err := system.Stat(from)
	require.NoError(t, err)
	require.EqualValues(t, 3, open.Size)
	require.Equal(t, open, moved)
	require.NotEqual(t, open.ID, other.ID)
}

// A log that could not write its zeros, for want of a descriptor, may take its file for longer than it is.
func TestAWindowEndsWithinItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	require.NoError(t, vfs.WriteFile(system, path, []byte("old...")))
	f, err := system.Edit(path)
	require.NoError(t, err)
	defer f.Close()
	_, err = f.Window(3, 4)
	require.Error(t, err)

	w, err := f.Window(3, 3)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("this file system has no windows")
	}
	require.NoError(t, err)
	require.NoError(t, w.Write([]byte("new"), 3))
	require.NoError(t, w.Close())
	requireText(t, path, "oldnew")
}

func TestReadersAndAReplacerNeverFailEachOther(t *testing.T) {
	path := filepath.Join(t.TempDir(), "meta")
	require.NoError(t, vfs.WriteFile(system, path, []byte("whole")))
	var done atomic.Bool
	var reader sync.WaitGroup
	defer reader.Wait()
	defer done.Store(true)
	reader.Go(func() {
		for ; !done.Load(); time.Sleep(100 * time.Microsecond) {
			text, err := vfs.ReadFile(system, path, 100)
			if !assert.NoError(t, err) || !assert.Equal(t, "whole", string(text)) {
				return
			}
		}
	})
	for range 100 {
		require.NoError(t, vfs.ReplaceFile(system, path, []byte("whole")))
	}
}

func TestReplacingOutwaitsAnotherProgram(t *testing.T) {
	path := filepath.Join(t.TempDir(), "meta")
	require.NoError(t, vfs.WriteFile(system, path, []byte("old")))
	scanner, err := os.Open(path) // On Windows this forbids renames.
	require.NoError(t, err)
	time.AfterFunc(400*time.Millisecond, func() { _ = scanner.Close() })
	require.NoError(t, vfs.ReplaceFile(system, path, []byte("new")))
	requireText(t, path, "new")
}

func TestNamesOfDevicesAndLongPathsAreOrdinary(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"aux.events-0", "CON.log-0", "nul.-0", "com1.a-0", strings.Repeat("n", 249) + "-0"} {
		path := filepath.Join(name, "file")
		require.NoError(t, vfs.MakeDir(system, name))
		require.NoError(t, vfs.ReplaceFile(system, path, []byte("text")))
		requireText(t, path, "text")
		requireNames(t, ".", name)
		require.NoError(t, vfs.RemoveDir(system, name))
		requireNames(t, ".")
		_, err := system.Open(path)
		require.ErrorIs(t, err, fs.ErrNotExist)
		require.ErrorContains(t, err, "open "+path+":")
	}
}

func TestFileIsNotTakenForAMissingDirectory(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, vfs.WriteFile(system, file, nil))
	_, listErr := system.List(file)
	_, openErr := system.Open(filepath.Join(file, "a"))
	_, statErr := system.Stat(filepath.Join(file, "a", "b"))
	for _, err := range []error{listErr, openErr, statErr, vfs.MakeDir(system, filepath.Join(file, "a"))} {
		require.ErrorContains(t, err, "not a directory")
		require.NotErrorIs(t, err, fs.ErrNotExist)
		require.True(t, vfs.Missing(err))
	}
}
