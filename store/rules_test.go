package store_test

import (
	"errors"
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

// putSized writes a batch of exactly size bytes, from 140 to 8,000.
func (r *rig) putSized(key string, size int) {
	const overhead = 61 + 9 // the batch's header, and the record's with two-byte lengths
	before := r.Stats().Bytes
	r.put(key, strings.Repeat("x", size-overhead-len(key)))
	require.EqualValues(r.t, size, r.Stats().Bytes-before)
}

// putAtOffset appends at an offset of the test's choice, as only a replica does, and so behind the store's back.
func (r *rig) putAtOffset(key string, offset int64) {
	b, err := batch.Of(&batch.Record{Offset: offset, Time: r.now().UnixMilli(), Key: []byte(key), Value: []byte(key)})
	require.NoError(r.t, errors.Join(err, r.db.Close()))
	m := (*manager.Manager)(r.db)
	log, err := partition.Open(filepath.Join(m.Dir(), "t-0"), partition.Options{Env: m.Options().Env, Logger: hclog.NewNullLogger()})
	require.NoError(r.t, err)
	_, err = log.AppendAt([]partition.Entry{{Batch: b}}, 0)
	require.NoError(r.t, errors.Join(err, log.Close()))
	r.open(nil)
}

func TestRollsOneBytePastSegmentBytes(t *testing.T) {
	for second, bases := range map[int][]int64{512: {0}, 513: {0, 1}} {
		r := newRig(t, store.Config{SegmentBytes: 1024}, store.Options{})
		r.putSized("a", 512)
		r.putSized("b", second)
		require.Equal(t, bases, r.bases())
	}
	r := newRig(t, store.Config{SegmentBytes: 1024}, store.Options{})
	r.putSized("a", 1024)
	require.Equal(t, []int64{0}, r.bases(), "an empty segment never rolls")
}

func TestRollsOneMillisecondPastSegmentAge(t *testing.T) {
	for name, c := range map[string]struct {
		cfg store.Config
		age time.Duration
	}{
		"segment.ms":                 {store.Config{SegmentAge: time.Hour}, time.Hour},
		"capped by the maximum lag":  {store.Config{SegmentAge: time.Hour, MaxCompactionLag: time.Minute}, time.Minute},
		"not where history is kept":  {store.Config{SegmentAge: time.Hour, MaxCompactionLag: time.Minute, KeepHistory: true}, time.Hour},
		"seven days unless it's set": {store.Config{}, 7 * 24 * time.Hour},
	} {
		r := newRig(t, c.cfg, store.Options{})
		first := time.UnixMilli(-1000) // Records' times count, whenever they are; the clock does not.
		r.write(func(b *store.Batch) {
			b.Add(store.Record{Key: "a", Time: first.Add(-time.Second)})
			b.Add(store.Record{Key: "a", Time: first})
		})
		r.putAt("b", "", first.Add(c.age))
		require.Equal(t, []int64{0}, r.bases(), name)
		r.putAt("c", "", first.Add(c.age+time.Millisecond))
		require.Equal(t, []int64{0, 3}, r.bases(), name)
	}
}

func TestJitterShortensEachSegmentByItsOwnAmount(t *testing.T) {
	const age, jitter = 40, 10
	r := newRig(t, store.Config{KeepHistory: true, SegmentAge: age * time.Millisecond, SegmentJitter: jitter * time.Millisecond}, store.Options{})
	for ms := range int64(4000) {
		r.putAt("k", "", time.UnixMilli(ms))
	}
	lengths, bases := map[int64]bool{}, r.bases()
	for i := 1; i < len(bases); i++ {
		lengths[bases[i]-bases[i-1]] = true
	}
	require.Len(t, lengths, jitter)
	for cut := range int64(jitter) {
		require.Contains(t, lengths, age+1-cut)
	}
}

func TestRollsWhenAnIndexIsFull(t *testing.T) {
	// With this interval every batch but a segment's first is indexed. 48 bytes hold six offset
	// entries, or four time entries of which one is kept for closing.
	for step, bases := range map[int64][]int64{0: {0, 7}, 1: {0, 4, 8}} {
		r := newRig(t, store.Config{IndexBytes: 48, IndexInterval: 1}, store.Options{})
		for i := range int64(9) {
			r.putAt("k", "", time.UnixMilli(1000+i*step))
		}
		require.Equal(t, bases, r.bases())
	}
}

func TestRollsOneOffsetPastWhatAnIndexCanAddress(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.putAtOffset("a", 0)
	r.putAtOffset("b", math.MaxInt32)
	require.Equal(t, []int64{0}, r.bases())
	r.put("c", "c")
	require.Equal(t, []int64{0, math.MaxInt32 + 1}, r.bases())
}

func TestFarOffsetsAndTheLargestSegmentsDoNotOverflow(t *testing.T) {
	const far = 1<<31 + 10
	// On a real disk, where mapping 2 GiB costs nothing.
	r := &rig{t: t, disk: simfs.New(1), realDir: t.TempDir()}
	r.open(&store.Config{SegmentBytes: math.MaxInt32})
	r.putAtOffset("a", 0)
	r.putAtOffset("b", 1)
	r.putAtOffset("c", far)
	r.putAtOffset("a", 3*far)
	r.compact()
	r.compact()
	r.reopen()
	defer r.db.Close()
	require.Equal(t, []int64{1, far, 3 * far}, r.offsets())
	require.EqualValues(t, 3*far+1, r.put("d", "d"))
	record, err := r.Get("c")
	require.NoError(t, err)
	require.EqualValues(t, far, record.Offset)
}

func TestRetainsByTimeToTheMillisecond(t *testing.T) {
	r := newRig(t, store.Config{RetentionTime: time.Hour}, store.Options{})
	r.putAt("older", "", r.now().Add(-time.Minute))
	r.put("old", "")
	r.roll()
	r.wait(time.Second)
	r.put("new", "")
	r.wait(time.Hour - time.Second)
	r.checkOnce()
	require.Len(t, r.state(), 3, "a segment's largest time counts")

	r.wait(time.Millisecond)
	r.checkOnce()
	require.Equal(t, map[string]string{"new": ""}, r.state())
	require.EqualValues(t, 1, r.Stats().Keys)
	require.Equal(t, []int64{2}, r.bases())

	r.wait(time.Second)
	r.checkOnce()
	require.Equal(t, []int64{3}, r.bases(), "if all must go, it rolls first")
	r.reopen()
	require.Empty(t, r.state())
	require.EqualValues(t, 3, r.put("next", ""))
}

func TestRetentionStopsAtTheFirstSegmentThatMustStay(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true, RetentionTime: time.Hour}, store.Options{})
	for _, age := range []time.Duration{2 * time.Hour, 0, 2 * time.Hour} {
		r.putAt("k", "", r.now().Add(-age))
		r.roll()
	}
	r.checkOnce()
	require.Equal(t, []int64{1, 2}, r.offsets())
}

func TestRetainsBySizeToTheByte(t *testing.T) {
	for limit, start := range map[int64]int64{2001: 0, 2000: 1, 1001: 1, 1000: 2, 1: 2} {
		r := newRig(t, store.Config{KeepHistory: true, SegmentBytes: 1024, RetentionBytes: limit}, store.Options{})
		for range 3 {
			r.putSized("k", 1000)
		}
		r.checkOnce()
		require.Equal(t, start, r.Stats().StartOffset, "limit %d", limit)
		require.Equal(t, start, r.bases()[0], "limit %d", limit)
	}
}

func TestTrimDeletesOnlySegmentsWhollyBelowTheStart(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.write(func(b *store.Batch) { b.Put("a", nil); b.Put("b", nil) })
	r.roll()
	r.put("c", "")
	require.NoError(t, r.TrimBefore(background, 1))
	require.Equal(t, []int64{0, 2}, r.bases())
	require.Equal(t, []int64{1, 2}, r.offsets())
	require.Equal(t, map[string]string{"b": "", "c": ""}, r.state())
	require.NoError(t, r.TrimBefore(background, 2))
	require.Equal(t, []int64{2}, r.bases())
	require.NoError(t, r.TrimBefore(background, 1))
	require.EqualValues(t, 2, r.Stats().StartOffset, "the start never falls")
	require.ErrorIs(t, r.TrimBefore(background, 4), store.ErrInvalid)
}

func TestFilesAreUnlinkedAfterTheirLastReader(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	r.put("a", "1")
	view, err := r.View(store.Newest())
	require.NoError(t, err)
	require.NoError(t, r.TrimBefore(background, 1))
	require.Empty(t, r.state())
	require.Equal(t, []int64{0, 1}, r.bases())
	require.Equal(t, map[string]string{"a": "1"}, valuesOf(t, view.Scan("")))
	require.NoError(t, view.Close())
	r.checkOnce()
	require.Equal(t, []int64{1}, r.bases())
}

func TestATimeOverAnHourAheadIsRefusedAndOneBefore1970IsKept(t *testing.T) {
	r := newRig(t, store.Config{IndexInterval: 1}, store.Options{})
	for _, when := range []time.Time{r.now().Add(time.Hour + time.Millisecond), time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)} {
		var b store.Batch
		b.Add(store.Record{Key: "k", Time: when})
		_, err := r.Write(background, &b)
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "future")
	}
	for year := 1960; year < 1965; year++ {
		r.putAt("k", "", time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC))
	}
	r.putAt("k", "", r.now().Add(time.Hour))
	events, err := untilCaughtUp(r.Table, "", store.AtTime(time.Date(1961, 6, 1, 0, 0, 0, 0, time.UTC)))
	require.NoError(t, err)
	require.Equal(t, time.Date(1962, 1, 1, 0, 0, 0, 0, time.UTC), events[0].Time)
}

func TestFlushSettingsSayWhatAPowerCutMayLose(t *testing.T) {
	survivors := func(r *rig) int64 {
		after := &rig{t: t, disk: r.disk.SyncedOnly(1)}
		after.open(nil)
		defer after.db.Close()
		return after.Stats().EndOffset
	}
	r := newRig(t, store.Config{FlushRecords: 3}, store.Options{})
	for _, want := range []int64{0, 0, 3, 3} {
		r.put("k", "")
		require.Equal(t, want, survivors(r))
	}
	require.NoError(t, r.Sync())
	require.EqualValues(t, 4, survivors(r))

	r = newRig(t, store.Config{FlushInterval: time.Second}, store.Options{})
	r.put("k", "")
	for _, want := range []int64{0, 1} {
		r.wait(time.Second / 2)
		_, err := r.engine().TimedStep(table.JobFlush)
		require.NoError(t, err)
		require.Equal(t, want, survivors(r))
	}
}
