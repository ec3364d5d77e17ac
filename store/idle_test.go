package store_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// leaveIdle reopens the store without opening its table.
func (r *rig) leaveIdle() *manager.Manager {
	require.NoError(r.t, r.db.Close())
	r.process = r.disk.Start()
	m, err := manager.Open("/db", manager.Options{StoreOptions: manager.StoreOptions(r.opts), Env: r.process.Env(), Manual: true})
	require.NoError(r.t, err)
	r.db = (*store.Store)(m)
	return m
}

// checkFor runs the store's check, and the jobs that it wakes, once a second for so long.
func (r *rig) checkFor(m *manager.Manager, span time.Duration) {
	for range span / time.Second {
		r.wait(time.Second)
		m.Check()
		for _, open := range m.Opened() {
			for _, job := range []table.Job{table.JobRetain, table.JobClean, table.JobIndex, table.JobMerge, table.JobSweep} {
				require.NoError(r.t, open.Step(job))
			}
		}
	}
}

func TestAnIdleTableMeetsItsDeadlinesAndIsClosedInBetween(t *testing.T) {
	const s = time.Second
	overwrite := func(r *rig) { r.put("private", "new") }
	for name, test := range map[string]struct {
		cfg    store.Config
		change func(*rig)
		text   string
		within time.Duration
	}{
		"retention":          {store.Config{RetentionTime: 20 * s}, overwrite, "private", 20 * s},
		"an overwrite":       {store.Config{MaxCompactionLag: 20 * s}, overwrite, "secret", 20 * s},
		"a young segment":    {store.Config{MinCompactionLag: 20 * s}, func(r *rig) { overwrite(r); r.roll() }, "secret", 20 * s},
		"both lags":          {store.Config{MinCompactionLag: 8 * s, MaxCompactionLag: 20 * s}, overwrite, "secret", 20 * s},
		"a deleted key":      {store.Config{MaxCompactionLag: 20 * s, TombstoneRetention: 7 * s}, func(r *rig) { r.delete("private") }, "private", 28 * s},
		"an erased key":      {store.Config{KeepHistory: true, MaxCompactionLag: 20 * s, TombstoneRetention: 7 * s}, func(r *rig) { r.erase("private") }, "private", 28 * s},
		"a value that ended": {store.Config{MaxCompactionLag: 20 * s}, func(r *rig) { r.write(func(b *store.Batch) { b.Add(ending(r, 30*s)) }) }, "ending", 52 * s},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, test.cfg, store.Options{})
			r.put("private", "secret")
			r.saveIndex()
			test.change(r)
			m := r.leaveIdle()
			r.checkFor(m, 3*s)
			require.NotEmpty(t, r.onDisk(test.text))
			require.Empty(t, m.Opened())
			require.Zero(t, r.process.Usage().Mappings)
			r.checkFor(m, test.within-2*s)
			require.Empty(t, r.onDisk(test.text))
			r.checkFor(m, 2*s)
			require.Empty(t, m.Opened())
		})
	}
}

func ending(r *rig, after time.Duration) store.Record {
	return store.Record{Key: "lease", Value: []byte("ending"), Expires: r.now().Add(after)}
}

func TestAnIdleTableWithNothingToComeIsVisitedOnce(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("k", "v")
	m := r.leaveIdle()
	r.checkFor(m, time.Second)
	r.process.Intercept(func(op simfs.Op) simfs.Fault {
		require.NotContains(t, op.Path, "t-0")
		return simfs.Proceed
	})
	r.checkFor(m, time.Minute)
	r.process.Intercept(nil)
}

func TestAVisitedTableStaysOpenOnceSomeoneUsesIt(t *testing.T) {
	for name, use := range map[string]func(*store.Store) error{
		"a caller": func(db *store.Store) error { _, err := db.Table("t", nil); return err },
		"a backup": func(db *store.Store) error { return db.Backup(background, "/backup") },
	} {
		r := newRig(t, store.Config{}, store.Options{})
		r.put("k", "old")
		r.put("k", "new")
		r.roll()
		m := r.leaveIdle()
		m.Check()
		visited := m.Opened()
		require.Len(t, visited, 1, "it waits for the cleaner")
		require.NoError(t, use(r.db))
		r.checkFor(m, 3*time.Second)
		require.NoError(t, visited[0].Closed(), name)
	}
}
