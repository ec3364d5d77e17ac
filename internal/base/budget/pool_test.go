package budget_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// A tracked file has what was written to it.
type tracked struct {
	vfs.File
	name string // It is empty once the name is gone.
	data []byte
}

func create(t require.TestingT, fsys vfs.FS, name string) *tracked {
	f, err := fsys.Create(name)
	require.NoError(t, err)
	return &tracked{File: f, name: name}
}

func (f *tracked) append(text string) error {
	_, err := f.WriteAt([]byte(text), int64(len(f.data)))
	f.data = append(f.data, text...)
	return err
}

func (f *tracked) check() error {
	got := make([]byte, len(f.data)+1)
	n, err := vfs.ReadUpTo(f, got, 0)
	if err == nil && !slices.Equal(got[:n], f.data) {
		err = fmt.Errorf("%s has %q, want %q", f.name, got[:n], f.data)
	}
	return err
}

func TestFilesKeepTheirMeaningThroughRenamesAndRemovals(t *testing.T) {
	const limit = 4
	process, rng := simfs.New(1).Start(), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	pool := budget.NewPool(process, limit, 1)
	files := make([]*tracked, 20)
	for i := range files {
		files[i] = create(t, pool, fmt.Sprint("/first", i))
	}
	for step := range 3000 {
		i, nameless := rng.IntN(len(files)), 0
		f, other := files[i], files[rng.IntN(len(files))]
		for _, f := range files {
			if f.name == "" {
				nameless++
			}
		}
		switch n := rng.IntN(20); {
		case n < 8:
			require.NoError(t, f.append(fmt.Sprint(step)))
		case n == 8 && f.name != "" && nameless < limit-1:
			require.NoError(t, pool.Remove(f.name))
			f.name = ""
		case n == 9 && f.name != "" && other.name != "" && f != other && nameless < limit-1:
			require.NoError(t, pool.Rename(f.name, other.name))
			f.name, other.name = other.name, ""
		case n == 10:
			pool.CloseIdle()
		case n < 13:
			require.NoError(t, f.Close())
			files[i] = create(t, pool, fmt.Sprint("/file", step))
		}
		require.NoError(t, files[i].check())
		require.Equal(t, process.Usage().OpenFiles, pool.Descriptors())
		require.LessOrEqual(t, pool.Descriptors(), limit+1)
	}
	for _, f := range files {
		require.NoError(t, errors.Join(f.check(), f.Close()))
	}
	require.Zero(t, process.Usage().OpenFiles)
}

func TestWhatASyncAcknowledgesWithoutADescriptorIsDurable(t *testing.T) {
	disk := simfs.New(1)
	pool := budget.NewPool(disk.Start(), 1, 1)
	f := create(t, pool, "/a")
	require.NoError(t, f.append("kept"))
	create(t, pool, "/b")
	require.Equal(t, 1, pool.Descriptors())
	require.NoError(t, errors.Join(f.Sync(), pool.SyncDir("/")))
	require.Equal(t, "kept", string(disk.SyncedOnly(1).Files()["/a"]))
}

// A failed sync stops a log, so the lack of a descriptor must not fail one that has nothing left to do.
func TestANewFilesSyncBesideItsReleaseNeedsNoDescriptor(t *testing.T) {
	process := simfs.New(1).Start()
	pool := budget.NewPool(process, 1, 1)
	f := create(t, pool, "/a")
	require.NoError(t, f.append("kept"))
	synced := make(chan error)
	startSync := sync.OnceFunc(func() {
		go func() { synced <- f.Sync() }()
		time.Sleep(20 * time.Millisecond) // This lets it begin during the release. A later one must succeed too.
	})
	process.Intercept(func(simfs.Op) simfs.Fault { startSync(); return simfs.Lack })
	pool.CloseIdle()
	pool.CloseIdle()
	require.NoError(t, <-synced)
	require.Zero(t, pool.Descriptors())
}

func TestFilesThatNeedNoSyncGiveUpTheirDescriptorsFirst(t *testing.T) {
	process := simfs.New(1).Start()
	pool := budget.NewPool(process, 8, 1)
	var written, read []*tracked
	for i := range 6 {
		written, read = append(written, create(t, pool, fmt.Sprint("/w", i))), append(read, create(t, pool, fmt.Sprint("/r", i)))
	}
	syncs := 0
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			syncs++
		}
		return simfs.Proceed
	})
	for step := range 600 {
		require.NoError(t, errors.Join(written[step%6].append("x"), read[step%6].check()))
		require.LessOrEqual(t, pool.Descriptors(), 8)
	}
	require.Zero(t, syncs)

	// Once the written files rest, they make way all the same.
	for step := range 600 {
		require.NoError(t, read[step%6].check())
	}
	require.GreaterOrEqual(t, syncs, 4)
}

func TestTheDefaultIsAQuarterOfTheProcessLimit(t *testing.T) {
	for limit, want := range map[int]int{0: 256, 20: 16, 256: 64, 1024: 256, 20_000: 5000, 1 << 30: 16_384} {
		require.Equal(t, want, budget.DefaultFiles(limit), limit)
	}
	require.Positive(t, vfs.System().DescriptorLimit)
}

func TestASyncThatFailsForAnothersSakeIsReportedToTheFilesOwner(t *testing.T) {
	process := simfs.New(1).Start()
	pool := budget.NewPool(process, 1, 1)
	f := create(t, pool, "/a")
	require.NoError(t, f.append("lost"))
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			return simfs.Fail
		}
		return simfs.Proceed
	})
	create(t, pool, "/b")
	process.Intercept(nil)
	require.Error(t, f.Sync())
	require.Error(t, f.Close())
}

func TestAFileThatAnotherProcessReplacesIsGoneAndNotMistaken(t *testing.T) {
	disk := simfs.New(1)
	pool, other := budget.NewPool(disk.Start(), 1, 1), disk.Start()
	f := create(t, pool, "/a")
	require.NoError(t, f.append("old"))
	create(t, pool, "/b")
	require.NoError(t, errors.Join(vfs.WriteFile(other, "/new", []byte("newer")), other.Rename("/new", "/a")))
	require.ErrorIs(t, f.check(), vfs.ErrGone)
}

func TestMappingsBeyondTheLimitAreRefusedUntilOneIsClosed(t *testing.T) {
	pool := budget.NewPool(vfs.System().FS, 4, 1)
	f := create(t, pool, filepath.Join(t.TempDir(), "a"))
	defer f.Close()
	scratch, err := pool.Scratch(t.TempDir())
	require.NoError(t, err)
	defer scratch.Close()
	require.NoError(t, errors.Join(f.append("data"), scratch.Truncate(4)))

	first, err := f.Map(4)
	require.NoError(t, err)
	forced, err := scratch.Map(4)
	require.NoError(t, err)
	for _, m := range []vfs.Mapping{first, forced} {
		_, err = f.Map(4)
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.False(t, budget.CanMap(pool))
		require.NoError(t, m.Close())
	}
	require.True(t, budget.CanMap(pool))
}

func TestManyGoroutinesShareOneDescriptor(t *testing.T) {
	pool := budget.NewPool(simfs.New(1).Start(), 1, 1)
	var running sync.WaitGroup
	for i := range 8 {
		f := create(t, pool, fmt.Sprint("/", i))
		running.Go(func() {
			for step := range 200 {
				to := fmt.Sprint("/", i, ".", step)
				assert.NoError(t, errors.Join(f.append("x"), pool.Rename(f.name, to), f.check(), f.Sync()))
				f.name = to
			}
			assert.NoError(t, f.Close())
		})
	}
	running.Wait()
	require.Zero(t, pool.Descriptors())
}
