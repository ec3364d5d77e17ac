package manifest

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/test/simfs"
)

func TestAnEntryIsEncodedAsItsTagsSay(t *testing.T) {
	type byReflection Entry
	for _, e := range []Entry{{Key: Key{"a", 0}, ID: 1}, {Key: Key{"b", 300}, ID: 1 << 63, Disk: "/disk"}} {
		ours, err := msgpack.Marshal(e)
		require.NoError(t, err)
		var got byReflection
		require.NoError(t, msgpack.Unmarshal(ours, &got))
		require.Equal(t, e, Entry(got))
	}
}

func TestACacheNoticesAManifestOfTheSameSize(t *testing.T) {
	fsys, reads := simfs.New(1).Start(), 0
	var cache Cache
	for id := range uint64(3) {
		want := Entry{Key: Key{"t", 1}, ID: id + 1}
		require.NoError(t, Write(fsys, "/", &Manifest{Tables: []Entry{want}}))
		for range 2 {
			m, err := cache.Read(fsys, "/", func() (*Manifest, error) { reads++; return Read(fsys, "/") })
			require.NoError(t, err)
			got, found := m.Find(want.Key)
			require.True(t, found && m.HasSeveral("t"))
			require.Equal(t, want, got)
		}
	}
	require.Equal(t, 3, reads)
}
