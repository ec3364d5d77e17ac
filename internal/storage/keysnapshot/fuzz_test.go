package keysnapshot

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/envelope"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

// FuzzSnapshot reads snapshots whose checksums are right and whose header and body are not.
func FuzzSnapshot(f *testing.F) {
	fsys, path := simfs.New(1).Start(), "/keys"
	w, err := Create(fsys, path, Header{End: 100})
	require.NoError(f, err)
	for i := range int64(fenceStep + 2) {
		require.NoError(f, w.Add(fmt.Sprintf("k%02d", i), i))
	}
	require.NoError(f, w.Finish())
	file, err := vfs.ReadFile(fsys, path, 1<<20)
	require.NoError(f, err)
	s, err := Decode(file)
	require.NoError(f, err)
	f.Add(s.body, s.Keys, s.EntryBytes, s.Slots, "k17")

	f.Fuzz(func(t *testing.T, body []byte, keys, entryBytes, slots int64, key string) {
		data := forgeSnapshot(t, Header{End: 100, Keys: keys, EntryBytes: entryBytes, Slots: slots}, body)
		testutil.AllocatesAtMost(t, int64(8<<20+256*len(data)), func() {
			s, err := Decode(data)
			if err == nil {
				require.NoError(t, s.Verify())
				err = readEveryWay(s, key)
			}
			if err != nil {
				require.ErrorIs(t, err, ErrDamaged)
			}
		})
	})
}

// forgeSnapshot cuts or pads the body to the size that a modest header asks for, and seals both.
func forgeSnapshot(t *testing.T, h Header, body []byte) []byte {
	if size := h.bodyBytes(); size >= 0 && size < 1<<16 {
		body = append(slices.Clone(body), make([]byte, size)...)[:size]
	}
	head, err := envelope.Marshal(snapshotKind, &h)
	require.NoError(t, err)
	data := make([]byte, headerBytes)
	le.PutUint16(data, uint16(copy(data[2:], head)))
	data = append(data, body...)
	for block := range slices.Chunk(body, 1<<blockShift) {
		data = le.AppendUint32(data, batch.CRC(0, block))
	}
	return data
}

func readEveryWay(s *Snapshot, key string) error {
	_, _, err := s.Ends(key)
	group, groupErr := s.GroupOf(key)
	for ; group < s.Groups() && groupErr == nil; group++ {
		groupErr = s.ReadGroup(group, func([]byte, Version) {})
	}
	return errors.Join(err, groupErr)
}
