package vfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"

	"github.com/foldlog/foldlog/internal/base/errs"
)

func TestFullDiskAndExceededQuotaAreErrNoSpace(t *testing.T) {
	for _, code := range []windows.Errno{39, 112, 1295, 1816} {
		require.ErrorIs(t, classify(&fs.PathError{Op: "write", Path: "f", Err: code}), errs.ErrNoSpace)
	}
	require.NotErrorIs(t, classify(windows.ERROR_ACCESS_DENIED), errs.ErrNoSpace)
}

func TestLiteralPaths(t *testing.T) {
	for name, want := range map[string]string{
		`C:\`:                    `\\?\C:\`,
		`C:/shop/x/../aux.a-0`:   `\\?\C:\shop\aux.a-0`,
		`\\host\share\con.log-0`: `\\?\UNC\host\share\con.log-0`,
		`\\?\C:\shop`:            `\\?\C:\shop`,
	} {
		require.Equal(t, want, literal(name))
	}
}

func TestOpeningOutwaitsAProgramThatSharesNothing(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	handle, err := windows.CreateFile(windows.StringToUTF16Ptr(name), windows.GENERIC_WRITE, 0, nil, windows.CREATE_NEW, 0, 0)
	require.NoError(t, err)
	time.AfterFunc(400*time.Millisecond, func() { _ = windows.CloseHandle(handle) })
	_, err = ReadFile(osFS{}, name, 1)
	require.NoError(t, err)
}

func TestRemovingReportsAFileThatAnotherProgramKeeps(t *testing.T) {
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	require.NoError(t, err)
	defer f.Close()
	require.ErrorIs(t, osFS{}.Remove(f.Name()), windows.ERROR_SHARING_VIOLATION)
	require.FileExists(t, f.Name())
}

func TestListingFinishesARemovalThatWasCutShort(t *testing.T) {
	dir := t.TempDir()
	left := scratchName(dir)
	require.NoError(t, os.WriteFile(left, []byte("secret"), 0o600))
	names, err := osFS{}.List(dir)
	require.NoError(t, err)
	require.Empty(t, names)
	require.NoFileExists(t, left)
}
