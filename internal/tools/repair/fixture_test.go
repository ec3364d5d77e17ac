package repair_test

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/tools/repair"
	"github.com/foldlog/foldlog/store"
)

const (
	storeDir = "/store"
	tableDir = "/store/t-0"
)

// A fixture is a closed store on a simulated disk, and what its table "t" holds.
type fixture struct {
	*testing.T
	disk    *simfs.Disk
	records map[int64]string // by offset
	end     int64
}

func newFixture(t *testing.T, cfg store.Config, fill func(*store.Table)) *fixture {
	f := &fixture{T: t, disk: simfs.New(1)}
	f.withTable(&cfg, fill)
	f.remove(storeDir + "/foldlog.reserve") // It would be most of what each case copies.
	f.records, f.end = f.read()
	return f
}

// history has three closed segments and an active one, of batches of one to three records.
func history(t *testing.T) *fixture {
	return newFixture(t, store.Config{KeepHistory: true, SegmentBytes: 1024, IndexInterval: 300}, func(tb *store.Table) {
		for i := range 36 {
			var b store.Batch
			for j := range 1 + i%3 {
				b.Put(fmt.Sprint("k", (i+j)%7), fmt.Append(nil, "value ", i))
			}
			_, err := tb.Write(t.Context(), &b)
			require.NoError(t, err)
		}
		require.NoError(t, engine(tb).SaveIndex())
	})
}

// compacted has a cleaned segment with wide gaps, and an active one.
func compacted(t *testing.T) *fixture {
	return newFixture(t, store.Config{SegmentBytes: 1024}, func(tb *store.Table) {
		for i := range 90 {
			key := "hot"
			if i%11 == 5 {
				key = fmt.Sprint("k", i)
			}
			put(t, tb, key, fmt.Sprint("value ", i))
		}
		require.NoError(t, tb.Compact(t.Context()))
		put(t, tb, "hot", "last")
	})
}

func engine(tb *store.Table) *table.Table { return (*table.Table)(tb) }

func put(t *testing.T, tb *store.Table, key, value string) int64 {
	offset, err := tb.Put(t.Context(), key, []byte(value))
	require.NoError(t, err)
	return offset
}

// on returns the fixture on another disk.
func (f *fixture) on(disk *simfs.Disk) *fixture {
	return &fixture{T: f.T, disk: disk, records: f.records, end: f.end}
}

func (f *fixture) clone() *fixture { return f.on(f.disk.Clone(2)) }

// likeWindows is the stricter about open files. It is also the quicker where settings are lost, as
// it maps no more of a segment than there is.
func (f *fixture) likeWindows() *fixture {
	f.disk.ActLikeWindows()
	return f
}

func (f *fixture) open(limits manager.StoreOptions) (*store.Store, error) {
	m, err := manager.Open(storeDir, manager.Options{StoreOptions: limits, Env: f.disk.Start().Env(), Manual: true})
	return (*store.Store)(m), err
}

func (f *fixture) withTable(cfg *store.Config, use func(*store.Table)) {
	s, err := f.open(manager.StoreOptions{})
	require.NoError(f, err)
	tb, err := s.Table("t", cfg)
	require.NoError(f, err)
	use(tb)
	require.NoError(f, s.Close())
}

// tryRead returns the table's records from a position on.
func (f *fixture) tryRead(from store.Position) (records map[int64]string, next store.Position, err error) {
	s, err := f.open(manager.StoreOptions{ReadOnly: true})
	if err != nil {
		return nil, next, err
	}
	defer s.Close()
	tb, err := s.Table("t", nil)
	if err != nil {
		return nil, next, err
	}
	records = map[int64]string{}
	for event, err := range tb.Subscribe(f.Context(), "", from) {
		if err != nil || event.Kind == store.KindCaughtUp {
			return records, event.Next, err
		}
		if event.Kind == store.KindPut || event.Kind == store.KindDelete {
			records[event.Offset] = event.Key + "=" + string(event.Value)
		}
	}
	return records, next, nil
}

func (f *fixture) read() (records map[int64]string, end int64) {
	records, next, err := f.tryRead(store.Oldest())
	require.NoError(f, err)
	return records, next.Offset()
}

func (f *fixture) options() repair.Options {
	return repair.Options{Env: f.disk.Start().Env(), Dir: storeDir}
}

func (f *fixture) verify() *repair.Report {
	report, err := repair.Verify(f.Context(), f.options())
	require.NoError(f, err)
	return report
}

// repair requires that the store is sound afterwards, and returns the report on its first table.
func (f *fixture) repair() *repair.TableReport {
	report, err := repair.Repair(f.Context(), f.options())
	require.NoError(f, err)
	require.NoError(f, report.Tables[0].Err)
	after := f.verify()
	require.True(f, after.Clean(), "%+v", after)
	return &report.Tables[0]
}

// requireAllBut requires that just the records in lost are gone, and that no offset can come again.
func (f *fixture) requireAllBut(lost ...repair.Range) {
	want := maps.Clone(f.records)
	for _, r := range lost {
		maps.DeleteFunc(want, func(offset int64, _ string) bool { return r.From <= offset && offset < r.To })
	}
	records, end := f.read()
	require.Equal(f, want, records)
	require.GreaterOrEqual(f, end, f.end)
}

func (f *fixture) file(name string) []byte { return f.disk.Files()[name] }

func (f *fixture) write(name string, data []byte) {
	p := f.disk.Start()
	require.NoError(f, vfs.WriteFile(p, name, data))
	require.NoError(f, p.SyncDir(path.Dir(name)))
}

func (f *fixture) remove(name string) {
	p := f.disk.Start()
	require.NoError(f, p.Remove(name))
	require.NoError(f, p.SyncDir(path.Dir(name)))
}

func (f *fixture) flip(name string, bit int) {
	data := f.file(name)
	data[bit/8] ^= 1 << (bit % 8)
	f.write(name, data)
}

func (f *fixture) overwrite(name string, from int, with []byte) {
	data := f.file(name)
	copy(data[from:], with)
	f.write(name, data)
}

func (f *fixture) files(part string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.disk.Files())), func(name string) bool { return !strings.Contains(path.Base(name), part) })
}

func (f *fixture) logs() []string {
	return slices.DeleteFunc(f.files("0"), func(name string) bool { return path.Ext(name) != ".log" })
}

// aside returns all the bytes that were set aside.
func (f *fixture) aside() (data []byte) {
	for _, name := range f.files(repair.AsidePrefix) {
		data = append(data, f.file(name)...)
	}
	return data
}

// A placed batch is its bytes [from, to) in a file, and its offsets.
type placed struct {
	from, to int
	offsets  repair.Range
}

func (f *fixture) batches(name string) (batches []placed) {
	data := f.file(name)
	for from := 0; from < len(data); {
		b := batch.First(data[from:])
		batches = append(batches, placed{from, from + len(b), repair.Range{From: b.BaseOffset(), To: b.NextOffset()}})
		from += len(b)
	}
	return batches
}

// encoded returns batches of one record each, as a value that holds a piece of another log would.
func encoded(t *testing.T, offsets ...int64) (data []byte) {
	for _, offset := range offsets {
		var w batch.Builder
		w.Reset(offset, batch.None)
		w.Add(&batch.Record{Offset: offset, Key: []byte("inner"), Value: bytes.Repeat([]byte("i"), 5)})
		b, err := w.Finish()
		require.NoError(t, err)
		data = append(data, b...)
	}
	return data
}
