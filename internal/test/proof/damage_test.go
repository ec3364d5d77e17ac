package proof

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	engine "github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

// A harm is one thing done to one file: a bit flipped, a cut, or else its removal.
type harm struct {
	path     string
	bit, cut int // -1 for none
}

func (h harm) String() string {
	switch {
	case h.bit >= 0:
		return fmt.Sprintf("bit %d of byte %d of %s flipped", h.bit%8, h.bit/8, h.path)
	case h.cut >= 0:
		return fmt.Sprintf("%s cut to %d bytes", h.path, h.cut)
	}
	return h.path + " removed"
}

// apply changes the file in place, as a failing disk or a stray command would.
func (h harm) apply(fsys vfs.FS, dir string, intact []byte) error {
	path := filepath.Join(dir, h.path)
	if h.bit < 0 && h.cut < 0 {
		return fsys.Remove(path)
	}
	f, err := fsys.Edit(path)
	if err != nil {
		return err
	}
	if h.bit >= 0 {
		_, err = f.WriteAt([]byte{intact[h.bit/8] ^ 1<<(h.bit%8)}, int64(h.bit/8))
	} else {
		err = f.Truncate(int64(h.cut))
	}
	return errors.Join(err, f.Close())
}

// harms returns each file's removal, with a sample of its flips and cuts.
func (sp *specimen) harms(t *testing.T, sample int) (harms []harm) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	for _, path := range slices.Sorted(maps.Keys(sp.files)) {
		size := len(sp.files[path])
		bits, cuts := random.Perm(8*size), random.Perm(size)
		n := sample
		if path == "foldlog.reserve" {
			n = min(n, 40) // It is large, and nothing reads it.
		}
		bits, cuts = bits[:min(len(bits), n)], cuts[:min(len(cuts), n/4)]
		harms = append(harms, harm{path, -1, -1})
		for _, bit := range bits {
			harms = append(harms, harm{path, bit, -1})
		}
		for _, cut := range cuts {
			harms = append(harms, harm{path, -1, cut})
		}
	}
	return harms
}

func (sp *specimen) copyTo(t *testing.T, fsys vfs.FS, dir string) {
	for name, data := range sp.files {
		path := filepath.Join(dir, name)
		require.NoError(t, vfs.MakeDir(fsys, filepath.Dir(path)))
		require.NoError(t, vfs.WriteFile(fsys, path, data))
	}
}

const simulatedDir = "/store"

func (sp *specimen) simulate(t *testing.T) *simfs.Disk {
	disk := simfs.New(1)
	sp.copyTo(t, disk.Start(), simulatedDir)
	return disk
}

func openIn(env vfs.Env, dir string, readOnly bool) (*store.Store, error) {
	m, err := manager.Open(dir, manager.Options{StoreOptions: manager.StoreOptions{ReadOnly: readOnly}, Env: env, Manual: true})
	return (*store.Store)(m), err
}

// reopenAndJudge opens the store to read, and then to write.
func (sp *specimen) reopenAndJudge(env vfs.Env, dir string, mayFail bool) (noticed bool, wrong error) {
	for _, readOnly := range []bool{true, false} {
		s, err := openIn(env, dir, readOnly)
		if mayFail && errors.Is(err, store.ErrCorrupt) {
			noticed = true
			continue
		} else if err != nil {
			return false, err
		}
		failed, err := sp.judge(s, mayFail)
		if err = errors.Join(err, s.Close()); err != nil {
			return false, err
		}
		noticed = noticed || failed
	}
	return noticed, nil
}

func TestAnyDamageToAFileGivesRightAnswersOrErrCorrupt(t *testing.T) {
	sp, sample := newSpecimen(t), 24
	if os.Getenv("FOLDLOG_DAMAGE") == "all" {
		sample = math.MaxInt
	}
	intact, harms, noticed := sp.simulate(t), sp.harms(t, sample), 0
	for _, h := range harms {
		process := intact.Clone(1).Start()
		require.NoError(t, h.apply(process, simulatedDir, sp.files[h.path]))
		failed, wrong := sp.reopenAndJudge(process.Env(), simulatedDir, holdsData(h.path))
		require.NoError(t, wrong, "with %s", h)
		if failed {
			noticed++
		}
	}
	require.Positive(t, noticed)
	t.Logf("%d harms to %d files: %d gave ErrCorrupt, and the rest changed no answer", len(harms), len(sp.files), noticed)
}

func TestDamageCheckNoticesAWrongAnswer(t *testing.T) {
	sp := newSpecimen(t)
	s, err := openIn(sp.simulate(t).Start().Env(), simulatedDir, false)
	require.NoError(t, err)
	defer s.Close()
	_, err = openTable(t, s, "state", nil).Delete(t.Context(), "k1")
	require.NoError(t, err)
	_, wrong := sp.judge(s, true)
	require.ErrorContains(t, wrong, "state get k1 gave")
}

// The files are real, so a cut makes the mapped pages fault.
func TestDamageUnderAnOpenStoreIsAnErrorAndNoCrash(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows lets no one cut or remove a mapped file")
	}
	sp, env := newSpecimen(t), vfs.System()
	env.FS = unsynced{env.FS}
	harms := sp.harms(t, 4)
	for path, data := range sp.files {
		harms = append(harms, harm{path, -1, 0}, harm{path, -1, len(data) / 2})
	}
	dir := filepath.Join(t.TempDir(), "store")
	for i, h := range harms {
		require.NoError(t, os.RemoveAll(dir))
		sp.copyTo(t, env.FS, dir)
		require.NoError(t, sp.harmWhileOpen(t, env, dir, h, i%2 == 0), "with %s", h)
	}
	t.Logf("%d harms", len(harms))
}

// harmWhileOpen does the harm after every block has been read once, if warm, and else just after opening.
func (sp *specimen) harmWhileOpen(t *testing.T, env vfs.Env, dir string, h harm, warm bool) error {
	s, err := openIn(env, dir, false)
	require.NoError(t, err)
	defer s.Close()
	var tables []*store.Table
	for _, name := range specimenTables {
		tables = append(tables, openTable(t, s, name, nil))
	}
	if warm {
		_, wrong := sp.judge(s, false)
		require.NoError(t, wrong)
	}
	require.NoError(t, h.apply(env.FS, dir, sp.files[h.path]))
	if _, wrong := sp.judge(s, holdsData(h.path)); wrong != nil {
		return wrong
	}
	// A writer that has lost one of its files refuses to go on.
	refused := func(err error) error {
		if h.bit < 0 && errors.Is(err, vfs.ErrGone) {
			return nil
		}
		return except(err, store.ErrCorrupt)
	}
	for _, table := range tables {
		if err := refused((*engine.Table)(table).SaveIndex()); err != nil {
			return err
		}
	}
	if _, wrong := sp.judge(s, holdsData(h.path)); wrong != nil {
		return fmt.Errorf("after a new snapshot: %w", wrong)
	}
	for _, table := range tables {
		if err := refused(table.Compact(t.Context())); err != nil {
			return err
		}
	}
	return nil
}

func TestBaseOffsetThatRotsAfterItWasCheckedIsNoticed(t *testing.T) {
	sp := newSpecimen(t)
	harms := 0
	for path, data := range sp.files {
		for at := 0; filepath.Ext(path) == ".log" && at < len(data); at += len(batch.First(data[at:])) {
			for _, bit := range []int{8 * 7, 8*7 + 1, 8 * 5} {
				h := harm{path, 8*at + bit, -1}
				require.NoError(t, sp.harmWhileOpen(t, sp.simulate(t).Start().Env(), simulatedDir, h, true), "with %s", h)
				harms++
			}
		}
	}
	require.Positive(t, harms)
}

func TestRotInTheKeyIndexOfAnOpenStoreChangesNoAnswer(t *testing.T) {
	sp, random := newSpecimen(t), rand.New(rand.NewPCG(testutil.Seed(t), 0))
	harms := 0
	for _, path := range slices.Sorted(maps.Keys(sp.files)) {
		// The headers are read once, at the opening.
		for at := 256; keyindex.IsIndexFile(filepath.Base(path)) && at < len(sp.files[path]); at += 1 + random.IntN(16) {
			h := harm{path, 8*at + random.IntN(8), -1}
			require.NoError(t, sp.harmWhileOpen(t, sp.simulate(t).Start().Env(), simulatedDir, h, true), "with %s", h)

			process := sp.simulate(t).Start()
			follower := openSimulated(t, process, true)
			_, before := sp.judge(follower, false)
			require.NoError(t, errors.Join(before, h.apply(process, simulatedDir, sp.files[path])))
			_, after := sp.judge(follower, false)
			require.NoError(t, after, "in a follower, with %s", h)
			harms++
		}
	}
	require.Positive(t, harms)
}

// unsynced is the real file system without its syncs, which no damage test depends on.
type unsynced struct{ vfs.FS }

type unsyncedFile struct{ vfs.File }

func (unsynced) SyncDir(string) error { return nil }
func (unsyncedFile) Sync() error      { return nil }

func (unsynced) OpenDir(string) (vfs.Dir, error) { return unsyncedDir{}, nil }

type unsyncedDir struct{}

func (unsyncedDir) Sync() error  { return nil }
func (unsyncedDir) Close() error { return nil }

func (u unsynced) Edit(name string) (vfs.File, error) {
	f, err := u.FS.Edit(name)
	return unsyncedFile{f}, err
}

func (u unsynced) Create(name string) (vfs.File, error) {
	f, err := u.FS.Create(name)
	return unsyncedFile{f}, err
}
