package proof

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

const smallDiskBytes = 4 << 20

// mount runs mount(8) on a new temporary directory, and skips the test if that is not allowed.
func mount(t *testing.T, args ...string) string {
	dir := t.TempDir()
	if out, err := exec.Command("mount", append(args, dir)...).CombinedOutput(); err != nil {
		t.Skipf("this test needs the right to mount: %v: %s", err, out)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

// onSmallDisks runs a test on each kind of file system, mounted at root.
func onSmallDisks(t *testing.T, test func(t *testing.T, root string)) {
	t.Run("tmpfs", func(t *testing.T) {
		test(t, mount(t, "-t", "tmpfs", "-o", "size="+strconv.Itoa(smallDiskBytes), "tmpfs"))
	})
	t.Run("ext4", func(t *testing.T) {
		image := filepath.Join(mount(t, "-t", "tmpfs", "tmpfs"), "image") // In memory, its syncs are quick.
		require.NoError(t, os.WriteFile(image, make([]byte, smallDiskBytes), 0o600))
		if out, err := exec.Command("mkfs.ext4", "-q", "-m", "0", "-N", "1024", image).CombinedOutput(); err != nil {
			t.Skipf("this test needs mkfs.ext4: %v: %s", err, out)
		}
		test(t, mount(t, "-o", "loop", image))
	})
}

func TestFollowerWorksOnAReadOnlyMount(t *testing.T) {
	spec := childSpec{Dir: t.TempDir(), Seed: testutil.Seed(t)}
	readOnly := mount(t, "-o", "bind,ro", spec.Dir)
	require.ErrorIs(t, os.WriteFile(filepath.Join(readOnly, "probe"), nil, 0o600), syscall.EROFS)
	followWriters(t, spec, readOnly, 0)
}

// BenchmarkIdleFollower reports the share of one CPU that a waiting subscriber of a read-only store
// takes. Each operation is a second of waiting.
func BenchmarkIdleFollower(b *testing.B) {
	dir := b.TempDir()
	_, err := openTable(b, openStore(b, dir, nil), "t", nil).Put(b.Context(), "k", nil)
	require.NoError(b, err)
	table := openTable(b, openStore(b, dir, &store.Options{ReadOnly: true}), "t", nil)
	go func() { _ = new(mirror).run(b.Context(), table, "") }()
	cpu := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := cpu()
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(100*float64(cpu()-before)/float64(b.Elapsed()), "%cpu")
}
