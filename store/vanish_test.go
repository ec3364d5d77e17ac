package store_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/store"
)

const farSegment = "/a/disk/far-0/00000000000000000000.log"

// checkAll does what one check of the store does about its files.
func (m machine) checkAll(db *store.Store) {
	(*manager.Manager)(db).Check()
	for _, t := range (*manager.Manager)(db).Opened() {
		_ = t.Step(table.JobRetain) // Stats reports the outcome.
	}
}

// requireRefusal checks that a table takes no change, and that its store says so up to its end.
func (m machine) requireRefusal(db *store.Store, t *store.Table) {
	m.checkAll(db)
	before := m.filesUnder("/a/disk/far-0")
	_, err := t.Put(background, "k", []byte("lost"))
	require.ErrorIs(m, err, store.ErrReadOnly)
	require.NotErrorIs(m, err, store.ErrOutcomeUnknown)
	require.ErrorIs(m, t.Stats().Err, store.ErrReadOnly)
	require.ErrorIs(m, t.Compact(background), store.ErrReadOnly)
	require.ErrorIs(m, t.TrimBefore(background, 1), store.ErrReadOnly)
	require.Error(m, db.Close())
	require.Equal(m, before, m.filesUnder("/a/disk/far-0"), "the files may be another writer's by now")
}

var writtenFiles = []string{
	"/a", "/a/store", "/a/store/foldlog.lock", "/a/store/foldlog.manifest", "/a/disk", "/a/disk/foldlog.lock", "/a/disk/far-0",
	farSegment, "/a/disk/far-0/foldlog.meta", "/a/disk/far-0/foldlog.recovery", "/a/disk/far-0/foldlog.writer",
}

func TestAWriterRefusesOnceOneOfItsFilesIsRemoved(t *testing.T) {
	for _, file := range writtenFiles {
		t.Run(file, func(t *testing.T) {
			m, db := twoDisks(t)
			far := m.table(db, "far")
			require.NoError(t, m.RemoveAll(file))
			m.requireRefusal(db, far)
		})
	}
}

func TestAWriterRefusesOnceOneOfItsFilesIsReplacedByAnOlderCopy(t *testing.T) {
	for _, file := range writtenFiles {
		t.Run(file, func(t *testing.T) {
			m, db := twoDisks(t)
			require.NoError(t, m.Copy(file, "/old"))
			m.put(db, "newer", "k", "v")
			far := m.table(db, "far")
			require.NoError(t, far.Configure(store.Config{KeepHistory: true}))
			require.NoError(t, errors.Join(m.RemoveAll(file), m.Copy("/old", file)))
			m.requireRefusal(db, far)
		})
	}
}

func TestAWriterRefusesOnceAnOlderCopyIsWrittenOverItsFiles(t *testing.T) {
	m, db := twoDisks(t)
	far := m.table(db, "far")
	require.NoError(t, m.Copy("/a", "/old"))
	require.NoError(t, (*table.Table)(far).Roll())
	require.NoError(t, m.Copy("/old", "/a"))
	m.requireRefusal(db, far)
}

func TestCloseReportsALossThatNoCheckHasSeen(t *testing.T) {
	for _, file := range writtenFiles {
		m, db := twoDisks(t)
		require.NoError(t, m.RemoveAll(file))
		require.Error(t, db.Close(), file)
	}
}

func TestLosingACacheOrRewritingTheSameMetadataStopsNoWriter(t *testing.T) {
	m, db := twoDisks(t)
	far := m.table(db, "far")
	require.NoError(t, far.Compact(background))
	for _, file := range []string{"/a/store/foldlog.manifest", "/a/disk/far-0/foldlog.meta"} {
		require.NoError(t, m.Copy(file, file))
	}
	for _, file := range []string{"/a/store/foldlog.owner", "/a/disk/foldlog.reserve", "/a/disk/foldlog.disk", "/a/disk/far-0/00000000000000000000.index"} {
		require.Contains(t, m.Files(), file)
		require.NoError(t, m.RemoveAll(file))
	}
	m.checkAll(db)
	m.put(db, "far", "k", "v")
	require.NoError(t, errors.Join(far.Stats().Err, db.Close()))
	require.Contains(t, m.Files(), "/a/disk/foldlog.reserve")
	require.Contains(t, m.Files(), "/a/disk/foldlog.disk")
}

func TestATableOfASecondWriterOutlastsTheFirstThatLostItsLock(t *testing.T) {
	m := newMachine(t)
	first := m.open("/db")
	m.put(first, "old", "k", "first")
	require.NoError(t, m.RemoveAll("/db/foldlog.lock"))

	second := m.open("/db")
	m.put(second, "new", "k", "second")
	_, err := second.Table("old", nil)
	require.ErrorIs(t, err, store.ErrLocked)
	_, err = first.Table("other", nil)
	require.ErrorIs(t, err, store.ErrReadOnly)
	require.ErrorIs(t, first.Drop("old"), store.ErrReadOnly)
	require.Error(t, first.Close())
	require.NoError(t, second.Close())

	db := m.open("/db")
	require.Equal(t, map[string]string{"k": "first"}, valuesOf(t, m.table(db, "old").Scan("")))
	require.Equal(t, map[string]string{"k": "second"}, valuesOf(t, m.table(db, "new").Scan("")))
}

func TestABackupSavesWhatAWriterWhoseDirectoryIsGoneStillHas(t *testing.T) {
	m, db := twoDisks(t)
	require.NoError(t, m.RemoveAll("/a"))
	m.checkAll(db)
	require.NoError(t, db.Backup(background, "/saved"))
	require.Equal(t, map[string]string{"k": "original"}, valuesOf(t, m.table(m.open("/saved"), "far").Scan("")))
}
