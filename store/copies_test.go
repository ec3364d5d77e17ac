package store_test

import (
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// A machine is a simulated disk on which stores are opened, each in a process of its own.
type machine struct {
	*testing.T
	*simfs.Disk
}

func newMachine(t *testing.T) machine { return machine{t, simfs.New(1)} }

func (m machine) tryOpen(dir string, opts store.Options) (*store.Store, error) {
	db, err := manager.Open(dir, manager.Options{StoreOptions: manager.StoreOptions(opts), Env: m.Start().Env(), Manual: true})
	return (*store.Store)(db), err
}

func (m machine) open(dir string, extraDirs ...string) *store.Store {
	db, err := m.tryOpen(dir, store.Options{ExtraDirs: extraDirs})
	require.NoError(m, err)
	return db
}

func (m machine) table(db *store.Store, name string) *store.Table {
	table, err := db.Table(name, nil)
	require.NoError(m, err)
	return table
}

func (m machine) put(db *store.Store, name, key, value string) {
	_, err := m.table(db, name).Put(background, key, []byte(value))
	require.NoError(m, err)
}

func (m machine) filesUnder(dir string) map[string][]byte {
	files := m.Files()
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return !strings.HasPrefix(name, dir+"/") })
	return files
}

func (m machine) move(from, to string) {
	require.NoError(m, m.Copy(from, to))
	require.NoError(m, m.RemoveAll(from))
}

// twoDisks makes a store whose table "near" is in /a/store, and whose table "far" is in /a/disk.
func twoDisks(t *testing.T) (machine, *store.Store) {
	m := newMachine(t)
	db := m.open("/a/store", "/a/disk")
	m.put(db, "near", "k", "original")
	m.put(db, "far", "k", "original")
	require.Contains(t, m.Files(), "/a/disk/far-0/foldlog.meta")
	return m, db
}

func TestACopyWithoutItsExtraDiskChangesNoByteOfTheOriginals(t *testing.T) {
	for _, running := range []bool{false, true} {
		for _, extraDirs := range [][]string{nil, {"/a/disk"}} {
			m, original := twoDisks(t)
			require.NoError(t, m.Copy("/a/store", "/b/store"))
			if !running {
				require.NoError(t, original.Close())
			}
			before := m.filesUnder("/a")

			db := m.open("/b/store", extraDirs...)
			_, err := db.Table("far", nil)
			require.ErrorIs(t, err, store.ErrLocked)
			require.ErrorContains(t, err, filepath.FromSlash("/a/store"))
			require.ErrorIs(t, db.Drop("far"), store.ErrLocked)
			m.put(db, "near", "k", "copy")
			for i := range 3 {
				_, _ = db.Table(fmt.Sprint("new", i), nil) // It is refused if its place is on that disk.
			}
			(*manager.Manager)(db).Check()
			require.NoError(t, db.Close())

			reader, err := m.tryOpen("/b/store", store.Options{ReadOnly: true, ExtraDirs: extraDirs})
			require.NoError(t, err)
			_, err = reader.Table("far", nil)
			require.ErrorIs(t, err, store.ErrLocked, "it would show another store's writes")
			require.Equal(t, before, m.filesUnder("/a"))
		}
	}
}

func TestAStoreThatIsCopiedOrMovedWholeUsesItsOwnPaths(t *testing.T) {
	for name, c := range map[string]struct {
		disk      string
		extraDirs []string
	}{
		"side by side":          {"/b/disk", nil},
		"side by side and told": {"/b/disk", []string{"/b/disk"}},
		"elsewhere and told":    {"/c", []string{"/c"}},
	} {
		for _, moved := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/moved=%t", name, moved), func(t *testing.T) {
				m, original := twoDisks(t)
				require.NoError(t, original.Close())
				require.NoError(t, m.Copy("/a/store", "/b/store"))
				require.NoError(t, m.Copy("/a/disk", c.disk))
				if moved {
					require.NoError(t, m.RemoveAll("/a"))
				}
				before := m.filesUnder("/a")

				db := m.open("/b/store", c.extraDirs...)
				m.put(db, "far", "other", "copy")
				require.NoError(t, db.Close())
				db = m.open("/b/store")
				require.Equal(t, map[string]string{"k": "original", "other": "copy"}, valuesOf(t, m.table(db, "far").Scan("")))
				require.NoError(t, db.Drop("far"))
				require.Empty(t, m.filesUnder(c.disk+"/far-0"))
				require.Equal(t, before, m.filesUnder("/a"))
			})
		}
	}
}

func TestAnExtraDiskFollowsAStoreThatMovesAlone(t *testing.T) {
	m, db := twoDisks(t)
	require.NoError(t, db.Close())
	m.move("/a/store", "/b/store")
	db = m.open("/b/store")
	m.put(db, "far", "k", "moved")
	require.NoError(t, db.Close())

	require.NoError(t, m.Copy("/b/store", "/a/store"))
	require.ErrorIs(t, m.open("/a/store").Drop("far"), store.ErrLocked, "a copy in the old place is still a copy")
}

func TestACopyDoesNotFinishTheOriginalsDrop(t *testing.T) {
	m, db := twoDisks(t)
	require.NoError(t, db.Close())
	process := m.Start()
	process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpRemove && strings.Contains(filepath.ToSlash(op.Path), "/a/disk/far-0") {
			return simfs.Die
		}
		return simfs.Proceed
	})
	dying, err := manager.Open("/a/store", manager.Options{Env: process.Env(), Manual: true})
	require.NoError(t, err)
	_ = dying.Drop("far") // Its outcome dies with it.
	require.True(t, process.Dead())
	require.NoError(t, m.Copy("/a/store", "/b/store"))

	db = m.open("/a/store", "/a/disk")
	m.put(db, "far", "k", "made anew")
	require.NoError(t, db.Close())
	before := m.filesUnder("/a")
	require.NoError(t, m.open("/b/store", "/a/disk").Close())
	require.Equal(t, before, m.filesUnder("/a"))
}

func TestAnotherStoreOrItsDiskIsNoExtraDisk(t *testing.T) {
	for _, taken := range []string{"/a/disk", "/a/store"} {
		m, db := twoDisks(t)
		require.NoError(t, db.Close())
		before := m.filesUnder("/a")
		db = m.open("/b/store", taken)
		m.put(db, "first", "k", "v")
		_, err := db.Table("second", nil)
		require.ErrorIs(t, err, store.ErrLocked, taken)
		require.Equal(t, before, m.filesUnder("/a"))
	}
}

// twins makes two histories of one table, in /db and /twin, whose files have the same names and sizes.
func twins(t *testing.T, cfg store.Config) (*rig, map[string]string) {
	r := newRig(t, cfg, store.Options{})
	require.NoError(t, r.db.Close())
	require.NoError(t, r.disk.Copy("/db", "/twin"))
	m := machine{t, r.disk}
	twin := m.open("/twin")
	r.open(nil)
	for i := range 25 {
		r.put(fmt.Sprintf("own %02d", i), fmt.Sprintf("%50d", i))
		m.put(twin, "t", fmt.Sprintf("own %02d", 24-i), fmt.Sprintf("%-50d", i))
	}
	require.NoError(t, twin.Close())
	require.NoError(t, r.engine().SaveIndex())
	return r, r.state()
}

// requireOwnOrCorrupt reads a table in every way, and returns how many reads found damage.
func requireOwnOrCorrupt(t *testing.T, table *store.Table, want map[string]string) (corrupt int) {
	check := func(key string, r store.Record, err error) {
		if err != nil {
			require.ErrorIs(t, err, store.ErrCorrupt)
			corrupt++
		} else {
			require.Equal(t, want[key], string(r.Value), key)
		}
	}
	for key := range want {
		r, err := table.Get(key)
		check(key, r, err)
		for r, err := range table.History(key, 0) {
			check(key, r, err)
		}
	}
	for r, err := range table.Scan("") {
		check(r.Key, r, err)
	}
	return corrupt
}

func TestAFileOfAnotherHistoryNeverGivesAWrongValue(t *testing.T) {
	for _, codec := range []string{"none", "snappy"} {
		cfg := store.Config{SegmentBytes: 1024, IndexInterval: 1, Compression: codec}
		first, _ := twins(t, cfg)
		for _, file := range slices.Sorted(maps.Keys(machine{t, first.disk}.filesUnder("/twin/t-0"))) {
			t.Run(codec+"/"+path.Base(file), func(t *testing.T) {
				r, want := twins(t, cfg)
				require.NoError(t, r.db.Close())
				require.NoError(t, r.disk.Copy(file, "/db/t-0/"+path.Base(file)))
				table, err := machine{t, r.disk}.open("/db").Table("t", nil)
				if err != nil {
					require.ErrorIs(t, err, store.ErrCorrupt)
					return
				}
				corrupt := requireOwnOrCorrupt(t, table, want)
				if path.Ext(file) == ".recovery" {
					return // It cannot be told from a foreign active segment, so it may be ErrCorrupt too.
				}
				require.Equal(t, path.Ext(file) == ".log", corrupt > 0)

				var mirror replica
				err = mirror.catchUp(table)
				require.Equal(t, corrupt > 0, err != nil)
				require.Subset(t, want, mirror.values())
				_ = table.Compact(background) // It must not make the foreign records the table's own.
				requireOwnOrCorrupt(t, table, want)
			})
		}
	}
}

func TestASegmentThatIsOverwrittenInUseGivesNoOtherKeysValue(t *testing.T) {
	const first = "/t-0/00000000000000000000.log"
	r, want := twins(t, store.Config{SegmentBytes: 1024})
	require.Len(t, r.offsets(), len(want))
	require.NoError(t, r.disk.Copy("/twin"+first, "/db"+first))
	require.Positive(t, requireOwnOrCorrupt(t, r.Table, want))
}
