package proof

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

const service, stranger = 54321, 54322

// asUser runs work with the whole process as another user.
func asUser(t *testing.T, id int, work func()) {
	require.NoError(t, errors.Join(syscall.Setresgid(id, id, 0), syscall.Setresuid(id, id, 0)))
	defer func() { require.NoError(t, errors.Join(syscall.Setresuid(0, 0, 0), syscall.Setresgid(0, 0, 0))) }()
	work()
}

// servicesStore makes a store on two disks, as a user other than root.
func servicesStore(t *testing.T) (root, dir string, opts *store.Options) {
	if os.Geteuid() != 0 {
		t.Skip("this test needs root, to act as several users")
	}
	root = t.TempDir()
	if err := errors.Join(os.Chmod(filepath.Dir(root), 0o755), os.Chmod(root, 0o755), os.Chown(root, service, service)); err != nil {
		t.Skipf("this test needs the right to give files away: %v", err)
	}
	dir, opts = filepath.Join(root, "store"), &store.Options{ExtraDirs: []string{filepath.Join(root, "disk")}}
	asUser(t, service, func() { writeEachTable(t, dir, opts, "near", "far") })
	return root, dir, opts
}

func writeEachTable(t *testing.T, dir string, opts *store.Options, names ...string) {
	s, err := store.Open(dir, opts)
	require.NoError(t, err)
	for _, name := range names {
		table := openTable(t, s, name, nil)
		_, err := table.Put(t.Context(), "k", []byte("v"))
		require.NoError(t, errors.Join(err, table.Compact(t.Context())))
	}
	require.NoError(t, s.Close())
}

func requireAllOwnedByService(t *testing.T, root string) {
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		stat := info.Sys().(*syscall.Stat_t)
		require.Equal(t, [2]uint32{service, service}, [2]uint32{stat.Uid, stat.Gid}, path)
		return nil
	}))
}

func TestRootLeavesOnlyTheOwnersFilesInAStore(t *testing.T) {
	root, dir, opts := servicesStore(t)
	require.NoError(t, os.Remove(filepath.Join(dir, "foldlog.lock")))
	writeEachTable(t, dir, opts, "near", "far", "new", "newer")
	requireAllOwnedByService(t, root)

	require.NoError(t, errors.Join(os.Remove(filepath.Join(dir, "foldlog.manifest")), os.Remove(filepath.Join(dir, "near-0", "foldlog.meta"))))
	_, err := repair.Repair(t.Context(), repair.Options{Env: vfs.System(), Dir: dir, ExtraDirs: opts.ExtraDirs})
	require.NoError(t, err)
	requireAllOwnedByService(t, root)
	asUser(t, service, func() { writeEachTable(t, dir, opts, "near", "far", "new", "newer") })
}

func TestAUserWhoCannotKeepTheOwnerIsRefusedWithTheRemedy(t *testing.T) {
	root, dir, opts := servicesStore(t)
	require.NoError(t, os.Chmod(dir, 0o777))
	asUser(t, stranger, func() {
		_, err := store.Open(dir, opts)
		require.ErrorIs(t, err, store.ErrReadOnly)
		require.ErrorContains(t, err, "run as that user or as root")
	})
	requireAllOwnedByService(t, root)
}
