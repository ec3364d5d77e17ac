package segment_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const fuzzInterval = 100

// FuzzSegment reads a segment through indexes of any content. The summary is made to vouch for
// them, so that their entries are used.
func FuzzSegment(f *testing.F) {
	var log []byte
	tracker := segment.NewTracker(0, 0, fuzzInterval)
	for _, offset := range []int64{0, 1, 2, 5, 6, 9} {
		var w batch.Builder
		w.Reset(offset, batch.None)
		w.Add(&batch.Record{Offset: offset, Time: 10 * offset, Key: []byte("k"), Value: []byte("v")})
		b, err := w.Finish()
		require.NoError(f, err)
		tracker.Add(b)
		log = append(log, b...)
	}
	f.Add(log, tracker.OffsetIndex, tracker.TimeIndex, int64(5))
	f.Add(log, []byte{0, 0, 0, 1, 0xff, 0xff, 0xff, 0xff}, []byte{}, int64(2))
	f.Fuzz(func(t *testing.T, log, offsets, times []byte, target int64) {
		testutil.AllocatesAtMost(t, int64(8<<20+256*(len(log)+len(offsets)+len(times))), func() {
			seg := openForged(t, resealBatches(log), offsets, times)
			defer seg.Release()
			require.GreaterOrEqual(t, seg.OffsetBefore(target), seg.Base)
			at, err := seg.Find(target)
			for err == nil && at.Position < seg.Size() && at.Offset < math.MaxInt64 {
				var run []byte
				if run, at, err = seg.Read(nil, at, math.MaxInt64, 0); err == nil {
					require.True(t, batch.First(run).Valid())
					require.Greater(t, batch.First(run).NextOffset(), target)
				}
			}
			if err != nil {
				require.ErrorIs(t, err, errs.ErrCorrupt)
			}
		})
	})
}

// resealBatches gives each batch that has a plausible header the right checksum.
func resealBatches(log []byte) []byte {
	log = bytes.Clone(log)
	for rest := log; ; {
		b, err := batch.Peek(rest)
		if err != nil || b.Size() > int64(len(rest)) {
			return log
		}
		binary.BigEndian.PutUint32(rest[batch.FrameSize-4:], batch.CRC(0, rest[batch.FrameSize:b.Size()]))
		rest = rest[b.Size():]
	}
}

// openForged opens the batches that recovery would keep of log, with the given index files.
func openForged(t *testing.T, log, offsets, times []byte) *segment.Segment {
	fsys, dir := simfs.New(1).Start(), string(filepath.Separator)
	path := func(ext string) string { return filepath.Join(dir, segment.Name{Ext: ext}.String()) }
	require.NoError(t, vfs.WriteFile(fsys, path(segment.IndexExt), offsets))
	require.NoError(t, vfs.WriteFile(fsys, path(segment.TimeIndexExt), times))
	require.NoError(t, vfs.WriteFile(fsys, path(segment.LogExt), log))
	file, err := fsys.Edit(path(segment.LogExt))
	require.NoError(t, err)
	defer file.Close()
	tracker := segment.NewTracker(0, 0, fuzzInterval)
	if err := segment.Scan(file, &tracker, int64(len(log)), true, nil); err != nil {
		require.True(t, segment.IsDamage(err), "%v", err)
	}
	require.NoError(t, file.Truncate(tracker.Size))

	sum := tracker.Summary
	sum.Offsets, sum.Times = int64(len(offsets)/segment.OffsetEntrySize), int64(len(times)/segment.TimeEntrySize)
	sum.OffsetsCRC = int64(batch.CRC(0, offsets[:sum.Offsets*segment.OffsetEntrySize]))
	sum.TimesCRC = int64(batch.CRC(0, times[:sum.Times*segment.TimeEntrySize]))
	seg, err := segment.Open(fsys, dir, segment.Tracker{Summary: sum})
	require.NoError(t, err)
	return seg
}
