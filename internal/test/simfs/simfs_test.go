package simfs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/simfs"
)

// sectors returns one sector for each letter, filled with it.
func sectors(letters string) []byte {
	var data []byte
	for _, letter := range []byte(letters) {
		data = append(data, bytes.Repeat([]byte{letter}, simfs.SectorSize)...)
	}
	return data
}

// durable creates a file that any power cut leaves as it is.
func durable(t *testing.T, p *simfs.Process, name, letters string) vfs.File {
	t.Helper()
	require.NoError(t, vfs.WriteFile(p, name, sectors(letters)))
	require.NoError(t, p.SyncDir(filepath.Dir(name)))
	f, err := p.Edit(name)
	require.NoError(t, err)
	return f
}

func write(t *testing.T, f vfs.File, letters string, sector int64) {
	t.Helper()
	_, err := f.WriteAt(sectors(letters), sector*simfs.SectorSize)
	require.NoError(t, err)
}

// describe shows each file as name=letters, with a dot for a sector of zeros.
func describe(disk *simfs.Disk) string {
	var parts []string
	for name, data := range disk.Files() {
		var letters []byte
		for sector := range slices.Chunk(data, simfs.SectorSize) {
			letters = append(letters, max(sector[0], '.'))
		}
		parts = append(parts, name[1:]+"="+string(letters))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

// outcomes returns everything that a power cut can leave.
func outcomes(disk *simfs.Disk) []string {
	seen := map[string]bool{}
	for seed := range uint64(2000) {
		seen[describe(disk.AfterPowerCut(seed))] = true
	}
	return slices.Collect(maps.Keys(seen))
}

func failNext(p *simfs.Process, fault simfs.Fault) {
	p.Intercept(func(simfs.Op) simfs.Fault {
		p.Intercept(nil)
		return fault
	})
}

func TestPowerCutKeepsAnySubsetOfUnsyncedSectors(t *testing.T) {
	disk := simfs.New(1)
	f := durable(t, disk.Start(), "/f", "aaa")
	write(t, f, "bb", 0)
	write(t, f, "c", 0)
	assert.ElementsMatch(t, []string{"f=aaa", "f=baa", "f=caa", "f=aba", "f=bba", "f=cba"}, outcomes(disk))
	assert.Equal(t, "f=aaa", describe(disk.SyncedOnly(1)))
	require.NoError(t, f.Sync())
	assert.Equal(t, []string{"f=cba"}, outcomes(disk))
}

func TestSizeSurvivesApartFromData(t *testing.T) {
	disk := simfs.New(1)
	f := durable(t, disk.Start(), "/f", "a")
	write(t, f, "bc", 1)
	assert.ElementsMatch(t, []string{"f=a", "f=a.", "f=ab", "f=a..", "f=ab.", "f=a.c", "f=abc"}, outcomes(disk))
	require.NoError(t, f.Sync())
	require.NoError(t, f.Truncate(2*simfs.SectorSize))
	assert.ElementsMatch(t, []string{"f=ab", "f=ab.", "f=abc"}, outcomes(disk))
}

func TestPowerCutKeepsAnySubsetOfDirectoryChanges(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	durable(t, p, "/f", "a")
	durable(t, p, "/g", "g")
	require.NoError(t, vfs.WriteFile(p, "/tmp", sectors("b")))
	require.NoError(t, p.Rename("/tmp", "/f"))
	require.NoError(t, p.Remove("/g"))
	assert.ElementsMatch(t, []string{"f=a g=g", "f=a g=g tmp=b", "f=b g=g", "f=a", "f=a tmp=b", "f=b"}, outcomes(disk))
	require.NoError(t, p.SyncDir("/"))
	assert.Equal(t, []string{"f=b"}, outcomes(disk))
}

func TestUnsyncedDirectoryTakesItsFilesWithIt(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	require.NoError(t, p.Mkdir("/d"))
	durable(t, p, "/d/f", "a")
	assert.ElementsMatch(t, []string{"", "d/f=a"}, outcomes(disk))
}

func TestFailedSyncAbandonsSectorsUntilTheyAreRewritten(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	f := durable(t, p, "/f", "aa")
	write(t, f, "bb", 0)
	failNext(p, simfs.Fail)
	require.ErrorIs(t, f.Sync(), simfs.ErrInjected)
	require.NoError(t, f.Sync())
	assert.Equal(t, "f=bb", describe(disk))
	assert.Equal(t, []string{"f=aa"}, outcomes(disk.Clone(1)))
	write(t, f, "b", 1)
	require.NoError(t, f.Sync())
	assert.Equal(t, []string{"f=ab"}, outcomes(disk))
}

func TestCloneIsIndependentAndStillUnsynced(t *testing.T) {
	disk := simfs.New(1)
	f := durable(t, disk.Start(), "/f", "aa")
	write(t, f, "b", 0)
	twin := disk.Clone(1)
	write(t, f, "c", 1)
	require.NoError(t, f.Sync())
	assert.ElementsMatch(t, []string{"f=aa", "f=ba"}, outcomes(twin))

	g, err := twin.Start().Edit("/f")
	require.NoError(t, err)
	write(t, g, "d", 0)
	assert.Equal(t, "f=da", describe(twin))
	assert.Equal(t, "f=bc", describe(disk))
	assert.Equal(t, disk.Used(), twin.Used())
}

func TestSeedDecidesThePowerCut(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	for i := range 8 {
		f, err := p.Create(fmt.Sprint("/f", i))
		require.NoError(t, err)
		write(t, f, "abcdefgh", 0)
	}
	for seed := range uint64(50) {
		require.Equal(t, disk.AfterPowerCut(seed).Files(), disk.AfterPowerCut(seed).Files())
	}
	assert.Equal(t, simfs.New(7).Start().Env().Rand(), simfs.New(7).Start().Env().Rand())
}

func TestFaults(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	f := durable(t, p, "/f", "")

	failNext(p, simfs.FailLate)
	n, err := f.WriteAt(sectors("abcd"), 0)
	require.ErrorIs(t, err, simfs.ErrInjected)
	assert.Less(t, n, 4*simfs.SectorSize)
	assert.Equal(t, sectors("abcd")[:n], disk.Files()["/f"])

	failNext(p, simfs.Fail)
	require.ErrorIs(t, p.Rename("/f", "/g"), simfs.ErrInjected)
	assert.Contains(t, disk.Files(), "/f")
	failNext(p, simfs.FailLate)
	require.ErrorIs(t, p.Rename("/f", "/g"), simfs.ErrInjected)
	assert.Contains(t, disk.Files(), "/g")

	failNext(p, simfs.Fail)
	require.ErrorIs(t, f.Close(), simfs.ErrInjected)
	assert.Zero(t, p.Usage().OpenFiles)
}

func TestDeathEndsLocksAndCalls(t *testing.T) {
	disk := simfs.New(1)
	first, second := disk.Start(), disk.Start()
	_, err := first.Lock("/lock")
	require.NoError(t, err)
	_, err = second.Lock("/lock")
	require.ErrorIs(t, err, errs.ErrLocked)
	locked, err := second.Locked("/lock")
	require.NoError(t, err)
	assert.True(t, locked)

	failNext(first, simfs.Die)
	require.ErrorIs(t, first.Mkdir("/d"), simfs.ErrDead)
	require.ErrorIs(t, first.Mkdir("/d"), simfs.ErrDead)
	assert.True(t, first.Dead())
	_, err = second.Stat("/d")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = second.Lock("/lock")
	require.NoError(t, err)
}

func TestFullDisk(t *testing.T) {
	disk := simfs.New(1)
	p := disk.Start()
	f, reserve := durable(t, p, "/f", "a"), durable(t, p, "/reserve", "r")
	disk.LimitFree(simfs.SectorSize)
	n, err := f.WriteAt(sectors("bcd"), 0)
	require.ErrorIs(t, err, errs.ErrNoSpace)
	assert.Equal(t, 2*simfs.SectorSize, n)
	write(t, f, "ef", 0)
	require.ErrorIs(t, p.Mkdir("/d"), errs.ErrNoSpace)

	require.NoError(t, f.Truncate(3*simfs.SectorSize), "a hole takes no room")
	require.NoError(t, p.Remove("/reserve"))
	_, err = f.WriteAt(sectors("g"), 2*simfs.SectorSize)
	require.ErrorIs(t, err, errs.ErrNoSpace, "the removed file is still open")
	assert.Equal(t, 1, p.Usage().Removed)
	require.NoError(t, reserve.Close())
	write(t, f, "g", 2)
	disk.Unlimit()
	write(t, f, "h", 3)
	assert.Equal(t, "f=efgh", describe(disk))
}

func TestMappingShowsLaterWritesAndSpoilsWhatIsGone(t *testing.T) {
	p := simfs.New(1).Start()
	f := durable(t, p, "/f", "a")
	m, err := f.Map(4 * simfs.SectorSize)
	require.NoError(t, err)
	view := m.Bytes()
	write(t, f, "bc", 1)
	assert.Equal(t, sectors("abc\x00"), view)
	require.NoError(t, f.Truncate(2*simfs.SectorSize))
	require.NoError(t, f.Close())
	assert.Equal(t, sectors("ab\xdb\x00"), view)
	assert.Equal(t, 1, p.Usage().Mappings)
	require.NoError(t, m.Close())
	assert.Equal(t, sectors("\xdb\xdb\xdb\x00"), view)
	assert.Zero(t, p.Usage().Mappings)
}

func TestWindowsRefusesFilesInUse(t *testing.T) {
	disk := simfs.New(1)
	disk.ActLikeWindows()
	p := disk.Start()
	f := durable(t, p, "/f", "a")
	require.NoError(t, durable(t, p, "/g", "b").Close())
	_, err := f.Map(simfs.SectorSize + 1)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	m, err := f.Map(simfs.SectorSize)
	require.NoError(t, err)
	require.ErrorIs(t, f.Truncate(0), simfs.ErrBusy)
	require.NoError(t, f.Close())
	require.ErrorIs(t, p.Remove("/f"), simfs.ErrBusy)
	require.ErrorIs(t, p.Rename("/f", "/h"), simfs.ErrBusy)
	require.ErrorIs(t, p.Rename("/g", "/f"), simfs.ErrBusy)
	require.NoError(t, m.Close())
	require.NoError(t, p.Rename("/g", "/f"))
}

func TestBehavesLikeTheRealFileSystem(t *testing.T) {
	for name, fsys := range map[string]vfs.FS{"real": vfs.System().FS, "simulated": simfs.New(1).Start()} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "a", "b")
			file := filepath.Join(dir, "f")
			_, err := fsys.Create(file)
			require.ErrorIs(t, err, fs.ErrNotExist)
			require.NoError(t, vfs.MakeDir(fsys, dir))
			require.ErrorIs(t, fsys.Mkdir(dir), fs.ErrExist)
			require.NoError(t, vfs.WriteFile(fsys, file, []byte("a longer text")))
			require.NoError(t, vfs.WriteFile(fsys, file, []byte("text")))
			require.Error(t, fsys.Remove(dir))

			f, err := fsys.Open(file)
			require.NoError(t, err)
			buf := make([]byte, 8)
			n, err := f.ReadAt(buf, 1)
			assert.Equal(t, io.EOF, err)
			assert.Equal(t, "ext", string(buf[:n]))
			_, err = f.WriteAt(buf, 0)
			require.Error(t, err)
			require.NoError(t, f.Close())
			require.ErrorIs(t, f.Close(), fs.ErrClosed)

			require.NoError(t, vfs.ReplaceFile(fsys, filepath.Join(dir, "e"), nil))
			names, err := fsys.List(dir)
			require.NoError(t, err)
			assert.Equal(t, []string{"e", "f"}, names)
			require.NoError(t, vfs.RemoveDir(fsys, dir))
			_, err = fsys.List(dir)
			require.ErrorIs(t, err, fs.ErrNotExist)
		})
	}
}

func TestClockMovesOnlyWhenTold(t *testing.T) {
	clock := simfs.New(1).Clock()
	start := clock.Now()
	clock.Advance(-time.Hour)
	require.NoError(t, clock.Sleep(t.Context(), time.Minute))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, clock.Sleep(ctx, time.Minute), context.Canceled)
	assert.Equal(t, -59*time.Minute, clock.Now().Sub(start))
}
