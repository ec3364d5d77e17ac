package manifest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/base/vfs"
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

func TestAWriterMakesTheFileThatWriteWouldAndForgetsWhatFailed(t *testing.T) {
	fsys := simfs.New(1).Start()
	want := &Manifest{Tables: []Entry{{Key: Key{"first", 0}, ID: 1}}, Dropped: []Entry{{Key: Key{"gone", 0}, ID: 2}}, Cluster: "c"}
	w := NewWriter(want.Clone())
	for i := range 40 {
		more := []Entry{{Key: Key{fmt.Sprint("t", i), i % 2}, ID: uint64(i + 3)}}
		switch i {
		case 10:
			more = append(more, Entry{Key: Groups, ID: 99})
		case 20:
			more[0].Disk, want.Home = "/disk", "/"
		}
		lost := Entry{Key: Key{"lost", 1}, ID: 7, Disk: "/other"}
		require.Error(t, w.Write(fsys, "/missing", []Entry{lost}))
		require.NoError(t, w.Write(fsys, "/", more))
		want.Tables = append(want.Tables, more...)

		file, err := vfs.ReadFile(fsys, "/"+File, 1<<20)
		require.NoError(t, err)
		encoded, err := want.Encode()
		require.NoError(t, err)
		require.Equal(t, encoded, file)
		require.Equal(t, want, w.Manifest().Clone())
		require.Equal(t, want.Size(), w.SizeWith(nil))
		require.ElementsMatch(t, want.Disks(), w.Manifest().Disks())
		for _, e := range append(more, lost) {
			_, found := w.Manifest().Find(e.Key)
			require.Equal(t, e != lost, found)
			require.Equal(t, want.HasSeveral(e.Name), w.Manifest().HasSeveral(e.Name))
		}
	}
	require.Equal(t, []int{41, 1, 0}, []int{w.TablesOn(""), w.TablesOn("/disk"), w.TablesOn("/other")})
}
