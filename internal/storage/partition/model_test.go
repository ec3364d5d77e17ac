package partition_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const logDir = "/log"

// smallSegments makes a few dozen records enough for rolls and for several index entries in each segment.
var smallSegments = settings.Settings{SegmentBytes: 1 << 10, IndexInterval: 200}

type plainRecord struct {
	offset, time int64
	value        string
}

// A plainLog is what a log should hold: a slice of records, and two offsets.
type plainLog struct {
	start, end int64
	records    []plainRecord
}

func (p plainLog) from(offset int64) []plainRecord {
	return slices.DeleteFunc(append([]plainRecord{}, p.records...), func(r plainRecord) bool { return r.offset < offset })
}

func (p plainLog) offsetAt(ms int64) int64 {
	if i := slices.IndexFunc(p.records, func(r plainRecord) bool { return r.time >= ms }); i >= 0 {
		return p.records[i].offset
	}
	return p.end
}

func recordsFrom(t *testing.T, e partition.Extent, from int64) []plainRecord {
	t.Helper()
	records := []plainRecord{}
	require.NoError(t, e.Each(from, func(r *partition.Reader) bool {
		records = append(records, plainRecord{r.Offset, r.Time, string(r.Value)})
		return true
	}))
	return records
}

func contentsOf(t *testing.T, source partition.Source) plainLog {
	t.Helper()
	_, err := source.Refresh()
	require.NoError(t, err)
	e, err := source.Pin()
	require.NoError(t, err)
	defer e.Release()
	return plainLog{e.Start(), e.End, recordsFrom(t, e, 0)}
}

// A modelled log is a real one on a simulated disk, and the plainLog that each change is also made to.
type modelled struct {
	*partition.Log
	t       *testing.T
	random  *rand.Rand
	disk    *simfs.Disk
	process *simfs.Process
	want    plainLog
}

func newModelled(t *testing.T, s settings.Settings) *modelled {
	seed := testutil.Seed(t)
	m := &modelled{t: t, random: rand.New(rand.NewPCG(seed, 0)), disk: simfs.New(seed), want: plainLog{records: []plainRecord{}}}
	env := m.disk.Start().Env()
	require.NoError(t, vfs.MakeDir(env.FS, logDir))
	require.NoError(t, partition.Create(env, logDir, logmeta.New(env, s)))
	m.open()
	return m
}

func openOn(process *simfs.Process) (*partition.Log, error) {
	return partition.Open(logDir, partition.Options{Env: process.Env(), Logger: hclog.NewNullLogger()})
}

func (m *modelled) open() {
	var err error
	m.process = m.disk.Start()
	m.Log, err = openOn(m.process)
	require.NoError(m.t, err)
}

func (m *modelled) encode(records []plainRecord) batch.Batch {
	var out batch.Builder
	out.Reset(records[0].offset, []batch.Codec{batch.None, batch.None, batch.Snappy}[m.random.IntN(3)])
	for _, r := range records {
		out.Add(&batch.Record{Offset: r.offset, Time: r.time, Key: []byte("k"), Value: []byte(r.value)})
	}
	b, err := out.Finish()
	require.NoError(m.t, err)
	return b
}

// append writes one batch of up to four records, whose times rise only roughly.
func (m *modelled) append() error {
	var records []plainRecord
	for range 1 + m.random.IntN(4) {
		value := fmt.Sprint(m.random.Uint32(), strings.Repeat("x", m.random.IntN(60)))
		records = append(records, plainRecord{m.want.end, 1000 + m.want.end + m.random.Int64N(20), value})
		m.want.end++
	}
	m.want.records = slices.Concat(m.want.records, records)
	b := m.encode(records)
	b.SetBaseOffset(0)
	_, err := m.Append([]partition.Entry{{Batch: b}})
	return err
}

func (m *modelled) fill(batches int) {
	for range batches {
		require.NoError(m.t, m.append())
	}
}

func (m *modelled) trim() error {
	start := min(m.want.start+m.random.Int64N(30), m.want.end)
	m.want.start, m.want.records = start, m.want.from(start)
	return m.Trim(start)
}

// swap replaces up to three neighbouring closed segments by about half of their records. Like the
// cleaner, it keeps the log's last record.
func (m *modelled) swap() error {
	e, err := m.Pin()
	require.NoError(m.t, err)
	meta := e.Meta
	e.Release()
	if len(meta.Closed) == 0 {
		return nil
	}
	first := m.random.IntN(len(meta.Closed))
	inputs := meta.Closed[first:min(first+1+m.random.IntN(3), len(meta.Closed))]
	rewrite, err := m.Rewrite(inputs, meta)
	require.NoError(m.t, err)
	defer rewrite.Close()
	left := []plainRecord{}
	for _, r := range m.want.records {
		if r.offset >= inputs[0].Base && r.offset < inputs[len(inputs)-1].End {
			if r.offset < m.want.end-1 && m.random.IntN(2) == 0 {
				continue
			}
			require.NoError(m.t, rewrite.Append(m.encode([]plainRecord{r})))
		}
		left = append(left, r)
	}
	m.want.records = left
	return rewrite.Swap(func(*logmeta.Meta) {})
}

// change makes one random change, each of which is atomic.
func (m *modelled) change() {
	changes := []func() error{m.trim, m.swap, m.Roll, m.Sweep, m.Sync}
	if n := m.random.IntN(3 * len(changes)); n < len(changes) {
		require.NoError(m.t, changes[n]())
		return
	}
	require.NoError(m.t, m.append())
}

func TestLogAndFollowerAgreeWithASlice(t *testing.T) {
	m := newModelled(t, smallSegments)
	follower, err := partition.Follow(m.disk.Start(), logDir)
	require.NoError(t, err)
	defer follower.Close()
	for range 600 {
		switch m.random.IntN(30) {
		case 0:
			require.NoError(t, m.Close())
			m.open()
		case 1:
			m.process.Kill()
			m.open()
		default:
			m.change()
		}
		require.Equal(t, m.want, contentsOf(t, m))
		if m.random.IntN(3) == 0 {
			require.Equal(t, m.want, contentsOf(t, follower))
		}

		e, err := m.Pin()
		require.NoError(t, err)
		offset := m.want.start + m.random.Int64N(m.want.end-m.want.start+1)
		require.Equal(t, m.want.from(offset), recordsFrom(t, e, offset))
		found, err := e.OffsetAt(1000 + offset)
		require.NoError(t, err)
		require.Equal(t, m.want.offsetAt(1000+offset), found)
		e.Release()
	}
}

func TestACensusKnowsWhichRecordsTheSwapsHaveLeft(t *testing.T) {
	m := newModelled(t, smallSegments)
	for range 10 {
		m.fill(30)
		require.NoError(t, m.swap())
		e, err := m.Pin()
		require.NoError(t, err)
		require.NoError(t, e.SaveLocators(t.Context(), m.process.Env(), 0, e.End, false))
		census := e.Census()
		for range 2 { // The second time, every locator has been read.
			for _, n := range m.random.Perm(int(e.End)) {
				left := m.want.from(int64(n))
				require.Equal(t, left[0].offset == int64(n), census.MayHave(int64(n)), "offset %d", n)
			}
		}
		e.Release()
	}
}

func TestPowerCutAtAnyCallLeavesTheLogBeforeOrAfterTheChange(t *testing.T) {
	m := newModelled(t, smallSegments)
	var survivors []*simfs.Disk
	m.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind.Mutates() {
			survivors = append(survivors, m.disk.AfterPowerCut(m.random.Uint64()))
		}
		return simfs.Proceed
	})
	recovered := func(disk *simfs.Disk) plainLog {
		follower, err := partition.Follow(disk.Start(), logDir)
		require.NoError(t, err)
		followed := contentsOf(t, follower)
		require.NoError(t, follower.Close())
		log, err := openOn(disk.Start())
		require.NoError(t, err)
		defer log.Close()
		require.Equal(t, followed, contentsOf(t, log), "a follower must see what the next writer keeps")
		return followed
	}
	for range 80 {
		before := m.want
		survivors = nil
		m.change()
		for _, disk := range survivors {
			require.Contains(t, []plainLog{before, m.want}, recovered(disk))
		}
		require.Equal(t, m.want, recovered(m.disk.SyncedOnly(0)))
	}
}

func TestPowerCutLeavesAPrefixOfUnsyncedAppends(t *testing.T) {
	s := smallSegments
	s.FlushRecords = 1000
	m := newModelled(t, s)
	m.fill(20)
	require.NoError(t, m.Sync())
	synced := m.want.end
	m.fill(10)
	for range 50 {
		log, err := openOn(m.disk.AfterPowerCut(m.random.Uint64()).Start())
		require.NoError(t, err)
		got := contentsOf(t, log)
		require.GreaterOrEqual(t, got.end, synced)
		require.Equal(t, m.want.records[:got.end], got.records)
		require.NoError(t, log.Close())
	}
}

func TestPinnedExtentOutlivesItsFilesAndThenLetsThemGo(t *testing.T) {
	m := newModelled(t, smallSegments)
	m.fill(30)
	pinned, err := m.Pin()
	require.NoError(t, err)
	then := m.want
	require.NoError(t, m.swap())
	require.NoError(t, m.Trim(m.want.end))
	m.fill(1)
	require.NoError(t, m.Sweep())
	assert.Equal(t, then.records, recordsFrom(t, pinned, 0))

	pinned.Release()
	require.NoError(t, m.Sweep())
	segments := slices.DeleteFunc(slices.Collect(maps.Keys(m.disk.Files())), func(name string) bool { return !strings.Contains(name, ".log") })
	assert.Equal(t, []string{m.Path(then.end)}, segments)
	require.NoError(t, m.Close())
	assert.Zero(t, m.process.Usage().OpenFiles)
	assert.Zero(t, m.process.Usage().Mappings)
}

func TestFailedSyncStopsTheLogUntilItIsOpenedAgain(t *testing.T) {
	m := newModelled(t, settings.Settings{})
	m.fill(3)
	acknowledged := m.want
	m.process.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			return simfs.Fail
		}
		return simfs.Proceed
	})
	require.ErrorIs(t, m.append(), errs.ErrOutcomeUnknown)
	attempted := m.want
	m.process.Intercept(nil)
	for _, err := range []error{m.Err(), m.append(), m.Roll(), m.Trim(1)} {
		assert.ErrorIs(t, err, errs.ErrReadOnly)
	}
	assert.Equal(t, acknowledged, contentsOf(t, m))

	_ = m.Close() // It reports the failure once more.
	m.open()
	m.want = contentsOf(t, m)
	require.Contains(t, []plainLog{acknowledged, attempted}, m.want)
	m.fill(1)
	m.disk = m.disk.SyncedOnly(0)
	m.open()
	assert.Equal(t, m.want, contentsOf(t, m), "what the reopening kept must have reached the disk")
}

func TestDamageToSyncedBytesIsRefusedAndChangesNothing(t *testing.T) {
	for name, damage := range map[string]func(*testing.T, vfs.File, int64){
		"a flipped byte": func(t *testing.T, f vfs.File, size int64) {
			_, err := f.WriteAt([]byte{0xff}, size-3)
			require.NoError(t, err)
		},
		"a lost tail": func(t *testing.T, f vfs.File, size int64) { require.NoError(t, f.Truncate(size-1)) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newModelled(t, settings.Settings{})
			m.fill(5)
			e, err := m.Pin()
			require.NoError(t, err)
			size, path := e.Bytes(), m.Path(0)
			e.Release()
			m.process.Kill()

			f, err := m.disk.Start().Edit(path)
			require.NoError(t, err)
			damage(t, f, size)
			require.NoError(t, f.Close())
			before := m.disk.Files()
			_, err = openOn(m.disk.Start())
			assert.ErrorIs(t, err, errs.ErrCorrupt)
			assert.Equal(t, before, m.disk.Files())
		})
	}
}

func TestRetentionTakesWholeSegmentsOldestFirst(t *testing.T) {
	// Four segments of one record each and of one size. The second is dated late, and shields the third.
	times := []int64{1000, 9000, 2000, 9500}
	dated := func(ms int64) batch.Batch {
		b, err := batch.Of(&batch.Record{Time: ms, Key: []byte("k"), Value: []byte("v")})
		require.NoError(t, err)
		return b
	}
	size := dated(0).Size()
	for _, c := range []struct {
		settings  settings.Settings
		now, want int64
	}{
		{settings.Settings{}, 1 << 50, 0},
		{settings.Settings{RetentionTime: time.Second}, 2000, 0},
		{settings.Settings{RetentionTime: time.Second}, 2001, 1},
		{settings.Settings{RetentionTime: time.Second}, 10_000, 1},
		{settings.Settings{RetentionTime: time.Second}, 10_001, 3},
		{settings.Settings{RetentionTime: time.Second}, 10_501, 4},
		{settings.Settings{RetentionBytes: 2 * size}, 0, 2},
		{settings.Settings{RetentionBytes: 2*size + 1}, 0, 1},
		{settings.Settings{RetentionBytes: 1}, 0, 3},
	} {
		m := newModelled(t, c.settings)
		for _, ms := range times {
			require.NoError(t, m.Roll())
			_, err := m.Append([]partition.Entry{{Batch: dated(ms)}})
			require.NoError(t, err)
		}
		e, err := m.Pin()
		require.NoError(t, err)
		assert.Equal(t, c.want, e.RetainedStart(c.now, nil), "%+v", c)
		e.Release()
	}
}
