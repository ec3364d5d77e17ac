package store_test

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var background = context.Background()

// A rig is one table on a simulated disk, whose clock and background steps move only when told to.
type rig struct {
	*store.Table
	t       require.TestingT
	disk    *simfs.Disk
	process *simfs.Process
	opts    store.Options
	db      *store.Store
	realDir string // If it is set, the files are there, and only the clock is simulated.
}

func newRig(t *testing.T, cfg store.Config, opts store.Options) *rig {
	r := &rig{t: t, disk: simfs.New(1), opts: opts}
	r.open(&cfg)
	t.Cleanup(func() { require.NoError(t, r.db.Close()) })
	return r
}

func (r *rig) open(cfg *store.Config) {
	r.process = r.disk.Start()
	env := r.process.Env()
	if r.realDir != "" {
		env.FS = vfs.System().FS
	}
	m, err := manager.Open(cmp.Or(r.realDir, "/db"), manager.Options{StoreOptions: manager.StoreOptions(r.opts), Env: env, Manual: true})
	require.NoError(r.t, err)
	r.db = (*store.Store)(m)
	r.Table, err = r.db.Table("t", cfg)
	require.NoError(r.t, err)
}

func (r *rig) reopen() {
	require.NoError(r.t, r.db.Close())
	r.open(nil)
}

func (r *rig) engine() *table.Table { return (*table.Table)(r.Table) }
func (r *rig) now() time.Time       { return r.disk.Clock().Now() }
func (r *rig) wait(d time.Duration) { r.disk.Clock().Advance(d) }
func (r *rig) compact()             { require.NoError(r.t, r.Compact(background)) }

func (r *rig) put(key, value string) int64 {
	offset, err := r.Put(background, key, []byte(value))
	require.NoError(r.t, err)
	return offset
}

func (r *rig) putAt(key, value string, when time.Time) int64 {
	return r.write(func(b *store.Batch) { b.Add(store.Record{Key: key, Value: []byte(value), Time: when}) })
}

func (r *rig) delete(key string) int64 { return r.write(func(b *store.Batch) { b.Delete(key) }) }

func (r *rig) write(fill func(*store.Batch)) int64 {
	var b store.Batch
	fill(&b)
	offset, err := r.Write(background, &b)
	require.NoError(r.t, err)
	return offset
}

func (r *rig) roll() {
	require.NoError(r.t, r.engine().Roll())
}

// checkOnce runs what one background check would.
func (r *rig) checkOnce() {
	require.NoError(r.t, r.engine().Step(table.JobRetain))
	require.NoError(r.t, r.engine().Step(table.JobClean))
	require.NoError(r.t, r.engine().Step(table.JobIndex))
	require.NoError(r.t, r.engine().Step(table.JobSweep))
}

// bases returns the base offsets of the log files on the disk.
func (r *rig) bases() (bases []int64) {
	for _, file := range slices.Sorted(maps.Keys(r.disk.Files())) {
		if name, ok := segment.ParseName(path.Base(file)); ok && name.Ext == segment.LogExt {
			bases = append(bases, name.Base)
		}
	}
	return bases
}

// onDisk returns the files that hold text.
func (r *rig) onDisk(text string) (files []string) {
	for file, data := range r.disk.Files() {
		if strings.Contains(string(data), text) {
			files = append(files, file)
		}
	}
	return files
}

func (r *rig) state() map[string]string { return valuesOf(r.t, r.Scan("")) }

// offsets returns those of the records in the log.
func (r *rig) offsets() (offsets []int64) {
	events, err := untilCaughtUp(r.Table, "", store.Oldest())
	require.NoError(r.t, err)
	for _, e := range events {
		if e.Kind == store.KindPut || e.Kind == store.KindDelete {
			offsets = append(offsets, e.Offset)
		}
	}
	return offsets
}

func recordsOf(t require.TestingT, records iter.Seq2[store.Record, error]) (all []store.Record) {
	for r, err := range records {
		require.NoError(t, err)
		all = append(all, r)
	}
	return all
}

func valuesOf(t require.TestingT, records iter.Seq2[store.Record, error]) map[string]string {
	values, last := map[string]string{}, ""
	for _, r := range recordsOf(t, records) {
		require.True(t, r.Key > last, "keys out of order")
		values[r.Key], last = string(r.Value), r.Key
	}
	return values
}

func untilCaughtUp(t *store.Table, prefix string, from store.Position) (events []store.Event, err error) {
	for e, err := range t.Subscribe(background, prefix, from) {
		if err != nil {
			return events, err
		}
		if events = append(events, e); e.Kind == store.KindCaughtUp {
			break
		}
	}
	return events, nil
}

// A replica is a mirror built from events, as the documentation says to.
type replica struct {
	records map[string]store.Record
	next    store.Position
}

func (m *replica) apply(e store.Event) {
	if m.next = e.Next; m.records == nil || e.Kind == store.KindReset {
		m.records = map[string]store.Record{}
	}
	switch e.Kind {
	case store.KindPut:
		m.records[e.Key] = e.Record
	case store.KindDelete:
		delete(m.records, e.Key)
	case store.KindTrim:
		maps.DeleteFunc(m.records, func(_ string, r store.Record) bool { return r.Offset < e.Offset })
	}
}

func (m *replica) catchUp(t *store.Table) error {
	events, err := untilCaughtUp(t, "", m.next)
	for _, e := range events {
		m.apply(e)
	}
	return err
}

func (m *replica) values() map[string]string {
	values := map[string]string{}
	for key, r := range m.records {
		values[key] = string(r.Value)
	}
	return values
}

// onRealDisk opens a store with its goroutines, in a directory of its own.
func onRealDisk(tb testing.TB, cfg *store.Config, opts *store.Options) (*store.Store, *store.Table, string) {
	dir := tb.TempDir()
	db, err := store.Open(dir, opts)
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, db.Close()) })
	t, err := db.Table("t", cfg)
	require.NoError(tb, err)
	return db, t, dir
}

func soon(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "still waiting until %s", what)
	}
}
