package backup_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/backup"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/tarfile/tarread"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// newStream returns the tar of newSource, and what a reader can tell of that store.
func newStream(t *testing.T) ([]byte, []string) {
	p := simfs.New(1).Start()
	s := newSource(t, p)
	want := contents(t, s)
	p.Intercept(func(op simfs.Op) simfs.Fault {
		require.False(t, op.Kind.Mutates(), "a stream needs no scratch space: %v", op)
		return simfs.Proceed
	})
	var stream bytes.Buffer
	require.NoError(t, s.BackupTo(t.Context(), &stream))
	return stream.Bytes(), want
}

func requireRestored(t *testing.T, stream []byte, want []string) {
	disk := simfs.New(1)
	result, err := backup.ReadTar(t.Context(), disk.Start().Env(), bytes.NewReader(stream), "/copy", tarread.New)
	require.NoError(t, err)
	require.Equal(t, 3, result.Partitions)
	synced := disk.SyncedOnly(1)
	requireSound(t, synced.Start().Env(), "/copy")
	require.True(t, requireWholeOrRefused(t, synced, want))
}

func TestAStreamRestoresPlainOrCompressed(t *testing.T) {
	stream, want := newStream(t)
	requireRestored(t, stream, want)

	var zipped bytes.Buffer
	z := gzip.NewWriter(&zipped)
	_, err := z.Write(stream)
	require.NoError(t, errors.Join(err, z.Close()))
	requireRestored(t, zipped.Bytes(), want)

	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	requireRestored(t, encoder.EncodeAll(stream, nil), want)
}

func TestPlainTarMakesAStoreOfAStreamAndNoneOfACutOne(t *testing.T) {
	if _, err := exec.LookPath("tar"); err != nil {
		t.Skip("there is no tar program")
	}
	stream, want := newStream(t)
	extract := func(data []byte) (string, error) {
		cmd := exec.Command("tar", "-xf", "-")
		cmd.Dir, cmd.Stdin = t.TempDir(), bytes.NewReader(data)
		return cmd.Dir, cmd.Run()
	}
	dir, err := extract(stream)
	require.NoError(t, err)
	requireSound(t, vfs.System(), dir)
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	require.Equal(t, want, contents(t, s))
	require.NoError(t, s.Close())

	// A tar that someone has made of a closed store restores too.
	own, err := exec.Command("tar", "-cf", "-", "-C", dir, ".").Output()
	require.NoError(t, err)
	requireRestored(t, own, want)

	const afterManifest = 3 * 512
	for size := 512; size <= len(stream)-afterManifest; size += 512 {
		dir, _ := extract(stream[:size]) // Where the cut falls between two entries, tar reports nothing.
		if names, _ := os.ReadDir(dir); len(names) > 0 {
			_, err := store.Open(dir, nil)
			require.ErrorIs(t, err, store.ErrCorrupt, "cut at %d", size)
		}
	}
}

func requireRefused(t *testing.T, stream io.Reader, want error) error {
	p := simfs.New(1).Start()
	_, err := backup.ReadTar(t.Context(), p.Env(), stream, "/parent/copy", tarread.New)
	require.ErrorIs(t, err, want)
	names, listErr := p.List("/parent/copy")
	require.NoError(t, listErr)
	require.Empty(t, names)
	require.Zero(t, p.Usage().OpenFiles+p.Usage().Mappings)
	return err
}

func TestACutStreamLeavesNothing(t *testing.T) {
	stream, _ := newStream(t)
	for size := 0; size < len(stream); size += 128 {
		_ = requireRefused(t, bytes.NewReader(stream[:size]), store.ErrCorrupt)
	}
	require.ErrorContains(t, requireRefused(t, bytes.NewReader(stream[:len(stream)-1]), store.ErrCorrupt), "ends before")
	broken := io.MultiReader(bytes.NewReader(stream[:5000]), iotest.ErrReader(os.ErrDeadlineExceeded))
	_ = requireRefused(t, broken, os.ErrDeadlineExceeded)
}

func TestADamagedStreamIsRefusedOrRestoresExactly(t *testing.T) {
	stream, want := newStream(t)
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	refused := 0
	for range 400 {
		at := random.IntN(len(stream))
		for stream[at] == 0 && random.IntN(20) > 0 { // Most of a small tar is padding.
			at = random.IntN(len(stream))
		}
		damaged := bytes.Clone(stream)
		damaged[at] ^= 1 << random.IntN(8)
		_, err := backup.ReadTar(t.Context(), simfs.New(1).Start().Env(), bytes.NewReader(damaged), "/copy", tarread.New)
		if err == nil {
			requireRestored(t, damaged, want)
			continue
		}
		refused++
		_ = requireRefused(t, bytes.NewReader(damaged), store.ErrCorrupt)
	}
	require.Greater(t, refused, 200)
}

func TestAnEntryThatIsNoFileOfAStoreIsRefused(t *testing.T) {
	for _, header := range []tar.Header{
		{Name: "notes.txt"},
		{Name: "../t-0/foldlog.meta"},
		{Name: "/t-0/foldlog.meta"},
		{Name: path.Join("shop", "t-0", "foldlog.meta")},
		{Name: "t-0/foldlog.meta", Typeflag: tar.TypeSymlink, Linkname: "elsewhere"},
	} {
		var stream bytes.Buffer
		w := tar.NewWriter(&stream)
		require.NoError(t, errors.Join(w.WriteHeader(&header), w.Close()))
		require.ErrorContains(t, requireRefused(t, &stream, store.ErrCorrupt), header.Name)
	}
}

func TestARestoreThatACrashStopsRefusesToOpen(t *testing.T) {
	stream, want := newStream(t)
	seed := testutil.Seed(t)
	disk := simfs.New(seed)
	p := disk.Start()
	p.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() {
			seed += 2
			requireWholeOrRefused(t, disk.Clone(seed), want)
			requireWholeOrRefused(t, disk.AfterPowerCut(seed+1), want)
		}
		return simfs.Proceed
	})
	_, err := backup.ReadTar(t.Context(), p.Env(), bytes.NewReader(stream), "/copy", tarread.New)
	require.NoError(t, err)
}

func TestAStreamStopsWithItsContext(t *testing.T) {
	s := newSource(t, simfs.New(1).Start())
	ctx, cancel := context.WithCancel(t.Context())
	var stream bytes.Buffer
	_, err := backup.WriteTar(ctx, (*manager.Manager)(s), &stream, func(int64, int64) { cancel() })
	require.ErrorIs(t, err, context.Canceled)
	_ = requireRefused(t, &stream, store.ErrCorrupt)
}

func TestAStreamOfABrokerHoldsItsCommittedRecords(t *testing.T) {
	source, err := store.Open(testutil.SharedData(t, "kafka-4.4/broker"), &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer source.Close()
	var stream bytes.Buffer
	require.NoError(t, source.BackupTo(t.Context(), &stream))
	dir := t.TempDir()
	_, err = backup.ReadTar(t.Context(), vfs.System(), &stream, dir, tarread.New)
	require.NoError(t, err)
	restored, err := store.Open(dir, nil)
	require.NoError(t, err)
	defer restored.Close()
	require.Equal(t, contents(t, source), contents(t, restored))
}
