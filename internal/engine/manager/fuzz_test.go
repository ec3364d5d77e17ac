package manager_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

var sealedFiles = []string{manifest.File, logmeta.File, logmeta.RecoveryFile}

// FuzzMetadata replaces a store's manifest, metadata or recovery point by one with a right checksum
// and any content, and then uses the store. Calls may fail, but none may panic, hang or take memory
// by a forged figure.
func FuzzMetadata(f *testing.F) {
	disk := simfs.New(1)
	disk.ActLikeWindows() // Elsewhere, a simulated mapping of the active segment takes segment.bytes of heap.
	m, err := openSimulated(disk, false)
	require.NoError(f, err)
	fillForFuzzing(f, (*store.Store)(m))
	require.NoError(f, m.Close())
	files, paths := disk.Files(), make([]string, len(sealedFiles))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if i := slices.Index(sealedFiles, path.Base(name)); i >= 0 {
			paths[i] = filepath.FromSlash(name)
			f.Add(uint8(i), unseal(sealedFiles[i], files[name]))
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, content []byte) {
		i, forged := int(which)%len(sealedFiles), disk.Clone(1)
		require.NoError(t, vfs.WriteFile(forged.Start(), paths[i], reseal(sealedFiles[i], content)))
		testutil.AllocatesAtMost(t, int64(64<<20+1024*len(content)), func() {
			for _, readOnly := range []bool{true, false} {
				if m, err := openSimulated(forged, readOnly); err == nil {
					useEverything((*store.Store)(m))
					_ = m.Close()
				}
			}
		})
	})
}

func openSimulated(disk *simfs.Disk, readOnly bool) (*manager.Manager, error) {
	return manager.Open("/store", manager.Options{StoreOptions: manager.StoreOptions{ReadOnly: readOnly}, Env: disk.Start().Env(), Manual: true})
}

func fillForFuzzing(f *testing.F, s *store.Store) {
	table, err := s.Table("t", &store.Config{SegmentBytes: 1024, IndexInterval: 100})
	require.NoError(f, err)
	for i := range 30 {
		_, err := table.Put(f.Context(), fmt.Sprint("k", i%5), make([]byte, 20))
		require.NoError(f, err)
		if i == 12 {
			require.NoError(f, table.Compact(f.Context()))
		}
	}
}

func unseal(name string, data []byte) []byte {
	if name == logmeta.RecoveryFile {
		data = data[2:][:binary.BigEndian.Uint16(data)]
	}
	return data[:len(data)-4]
}

func reseal(name string, content []byte) []byte {
	data := binary.BigEndian.AppendUint32(bytes.Clone(content), batch.CRC(0, content))
	if name == logmeta.RecoveryFile {
		const slotSize = 512
		return slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data, make([]byte, slotSize))[:slotSize]
	}
	return data
}

func useEverything(s *store.Store) {
	ctx := context.Background()
	table, err := s.Table("t", nil)
	if err != nil {
		return
	}
	for range 2 {
		_ = table.Stats()
		for _, records := range []iter.Seq2[store.Record, error]{table.Scan(""), table.History("k1", 0)} {
			records(func(store.Record, error) bool { return true })
		}
		for event, err := range table.Subscribe(ctx, "", store.Oldest()) {
			if err != nil || event.Kind == store.KindCaughtUp {
				break
			}
		}
		_, _ = table.Put(ctx, "k1", nil)
		_ = table.Compact(ctx)
	}
}
