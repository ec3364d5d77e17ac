package keyindex

import (
	"fmt"
	"path"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// specimen returns a rig whose index is one run of a few blocks, and that run's bytes.
func specimen(tb testing.TB) (*rig, []byte) {
	r := newRig(tb)
	for i := range 300 {
		r.write(change{fmt.Sprint(i*37%40, " is a key that is long enough for a few dozen to fill a block"), Kind(i%3 + 1)})
	}
	data, err := vfs.ReadFile(r.env.FS, path.Join(dir, r.save().Name), 1<<20)
	require.NoError(tb, err)
	require.Greater(tb, r.ix.Runs[0].blocks(), int64(2))
	return r, data
}

// readAs puts data in the place of the rig's run, and fails the test unless each answer is right or ErrDamaged.
func (r rig) readAs(tb testing.TB, data []byte) {
	f := new(vfs.MemoryFile)
	_, err := f.WriteAt(data, 0)
	require.NoError(tb, err)
	run, err := readRun(f)
	if err != nil {
		require.ErrorIs(tb, err, ErrDamaged)
		return
	}
	r.tb, r.ix = tb, &Index{[]*Run{run}, r.ix.Memtables}
	keys := r.keys()
	failures := []error{run.Verify(), r.checkRange(keys, Range{}, 0, 200), r.checkRange(keys, Range{keys[3], keys[30], true}, 0, 300)}
	for _, key := range []string{keys[0], keys[17], keys[39], "absent"} {
		failures = append(failures, r.checkKey(key, 0, 300))
	}
	for _, err := range failures {
		if err != nil {
			require.ErrorIs(tb, err, ErrDamaged)
		}
	}
}

func TestNoAlteredByteAndNoCutOfARunGivesAWrongAnswer(t *testing.T) {
	r, data := specimen(t)
	for at := range data {
		altered := slices.Clone(data)
		altered[at] ^= 1 << (at % 8)
		r.readAs(t, altered)
		r.readAs(t, data[:at])
	}
}

// FuzzRun writes over any part of a run.
func FuzzRun(f *testing.F) {
	r, data := specimen(f)
	s := r.ix.Runs[0].shards[0]
	for _, at := range []int64{0, headerBytes, s.FencesAt + 8, s.BucketsAt, r.ix.Runs[0].DirectoryAt} {
		f.Add(uint16(at), data[at+8:at+24])
	}
	f.Fuzz(func(t *testing.T, at uint16, patch []byte) {
		altered := slices.Clone(data)
		copy(altered[int(at)%len(data):], patch)
		r.readAs(t, altered)
	})
}

// FuzzBlock decodes what a checksum would keep out.
func FuzzBlock(f *testing.F) {
	_, data := specimen(f)
	f.Add(data[headerBytes : headerBytes+200])
	f.Fuzz(func(t *testing.T, data []byte) {
		testutil.AllocatesAtMost(t, int64(8<<20+256*len(data)), func() {
			var b block
			if b.decode(data) {
				for i := range b.entries {
					require.LessOrEqual(t, len(b.keyAt(i)), len(data))
				}
			}
		})
	})
}
