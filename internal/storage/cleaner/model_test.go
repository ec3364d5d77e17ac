package cleaner_test

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

const tombstoneLife = time.Hour

// A written is a record. With no value it is a tombstone.
type written struct {
	offset, time int64
	key, value   string
	erases       bool
}

// fold returns the state that the records below end make.
func fold(state map[string]string, records []written, end int64) map[string]string {
	for _, r := range records {
		switch {
		case r.offset >= end:
		case r.value == "":
			delete(state, r.key)
		default:
			state[r.key] = r.value
		}
	}
	return state
}

// A slowReader follows the log as a subscriber does, and relies on the marks to warn it.
type slowReader struct {
	next, floor int64
	state       map[string]string
}

// A history is a log, with every record that it was ever given. After each commit of the metadata,
// which is where a crash could stop the cleaner, it checks the log and its marks against those.
type history struct {
	t       *testing.T
	random  *rand.Rand
	clock   *simfs.Clock
	log     *partition.Log
	all     []written // Its indexes are offsets.
	readers []*slowReader
}

func newHistory(t *testing.T, keepHistory bool) *history {
	seed := testutil.Seed(t)
	disk := simfs.New(seed)
	h := &history{t: t, random: rand.New(rand.NewPCG(seed, 0)), clock: disk.Clock()}
	env := disk.Start().Env()
	s := settings.Settings{KeepHistory: keepHistory, SegmentBytes: 1 << 10, TombstoneRetention: tombstoneLife}
	require.NoError(t, vfs.MakeDir(env.FS, "/log"))
	require.NoError(t, partition.Create(env, "/log", logmeta.New(env, s)))
	var err error
	h.log, err = partition.Open("/log", partition.Options{Env: env, Logger: hclog.NewNullLogger(), OnChange: h.check})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, h.log.Close()) })
	return h
}

func (h *history) append(records ...written) {
	var out batch.Builder
	out.Reset(0, []batch.Codec{batch.None, batch.Snappy}[h.random.IntN(2)])
	for i := range records {
		h.clock.Advance(time.Millisecond)
		r := &records[i]
		r.offset, r.time = int64(len(h.all)+i), h.clock.Now().UnixMilli()
		record := batch.Record{Offset: int64(i), Time: r.time, Key: []byte(r.key)}
		if r.value != "" {
			record.Value = []byte(r.value)
		} else if r.erases {
			record.Headers = batch.EraseHeaders
		}
		out.Add(&record)
	}
	b, err := out.Finish()
	require.NoError(h.t, err)
	_, err = h.log.Append([]partition.Entry{{Batch: b}})
	require.NoError(h.t, err)
	h.all = append(h.all, records...)
}

// appendRandom writes to keys that drift, so that some tombstones are their key's last record for good.
func (h *history) appendRandom() {
	records := make([]written, 1+h.random.IntN(4))
	for i := range records {
		n := h.random.IntN(10)
		records[i] = written{key: fmt.Sprint("key", len(h.all)/10+h.random.IntN(8)), erases: n == 0}
		if n > 2 {
			records[i].value = fmt.Sprint(h.random.Uint32(), strings.Repeat("x", 40))
		}
	}
	h.append(records...)
}

func (h *history) contents() (left []written, meta *logmeta.Meta) {
	e, err := h.log.Pin()
	require.NoError(h.t, err)
	defer e.Release()
	require.NoError(h.t, e.Each(0, func(r *partition.Reader) bool {
		left = append(left, written{r.Offset, r.Time, string(r.Key), string(r.Value), r.Erases()})
		return true
	}))
	return left, e.Meta
}

// clean makes a pass over the first of the closed segments, with memory for so many bytes of keys.
func (h *history) clean(segments int, erasuresOnly bool, memory int64) {
	_, meta := h.contents()
	if len(meta.Closed) == 0 {
		return
	}
	end := max(meta.Closed[min(segments, len(meta.Closed))-1].End, meta.Cleaning.ResumeAt(erasuresOnly))
	_, err := cleaner.New(h.clock, memory, 1, 0).Run(h.t.Context(), cleaner.Job{Log: h.log, End: end, ErasuresOnly: erasuresOnly})
	require.NoError(h.t, err)
	h.check()
	_, meta = h.contents()
	require.GreaterOrEqual(h.t, meta.Cleaning.ResumeAt(erasuresOnly), end)
}

func (h *history) cleanAll(erasuresOnly bool) {
	require.NoError(h.t, h.log.Roll())
	h.clean(math.MaxInt, erasuresOnly, 1<<20)
}

func (h *history) check() {
	if h.log == nil {
		return
	}
	t, end := h.t, int64(len(h.all))
	left, meta := h.contents()
	marks := &meta.Cleaning
	require.Equal(t, fold(map[string]string{}, h.all, end), fold(map[string]string{}, left, end))

	kept := map[int64]bool{}
	for _, r := range left {
		require.True(t, h.all[r.offset] == r, "record %d has changed", r.offset)
		kept[r.offset] = true
	}
	next, nextErasure := map[string]written{}, map[string]written{}
	for _, r := range slices.Backward(h.all) {
		later, overwritten := next[r.key]
		erasure, erased := nextErasure[r.key]
		switch {
		case kept[r.offset]:
			require.False(t, overwritten && !marks.IsDirty(later.offset+1), "%d is overwritten, and the marks call it clean", r.offset)
			require.False(t, erased && !marks.ErasurePending(erasure.offset+1), "%d is erased, and the marks call it gone", r.offset)
		case erased:
		case overwritten && !meta.Settings.KeepHistory:
			if r.value != "" {
				require.False(t, marks.CanViewAt(later.offset, end), "a view at %d needs %d, which is gone", later.offset, r.offset)
				require.False(t, marks.CanViewAtTime(later.time-1, 0), "a view before %d needs %d, which is gone", later.offset, r.offset)
			}
		default:
			require.True(t, r.erases || r.value == "" && !meta.Settings.KeepHistory, "%d is gone for no reason", r.offset)
			require.GreaterOrEqual(t, h.clock.Now().UnixMilli()-r.time, tombstoneLife.Milliseconds(), "tombstone %d went early", r.offset)
			require.True(t, marks.MayMissDelete(r.offset), "tombstone %d went unnoted", r.offset)
		}
		next[r.key] = r
		if r.erases {
			nextErasure[r.key] = r
		}
	}
	h.moveReaders(left, marks)
}

// moveReaders starts a reader, and moves some of the others. Each that the marks do not warn must still be
// able to arrive at the log's state.
func (h *history) moveReaders(left []written, marks *logmeta.Cleaning) {
	h.readers = slices.DeleteFunc(h.readers, func(r *slowReader) bool { return marks.MayMissDelete(max(r.next, r.floor)) })
	h.readers = append(h.readers[max(len(h.readers)-8, 0):], &slowReader{floor: marks.DeleteFloor(), state: map[string]string{}})
	end := int64(len(h.all))
	want := fold(map[string]string{}, h.all, end)
	for _, r := range h.readers {
		ahead := left[sort.Search(len(left), func(i int) bool { return left[i].offset >= r.next }):]
		require.Equal(h.t, want, fold(maps.Clone(r.state), ahead, end), "a reader at %d with floor %d", r.next, r.floor)
		if r.next == 0 || h.random.IntN(4) == 0 {
			r.next += h.random.Int64N(end - r.next + 1)
			fold(r.state, ahead, r.next)
		}
	}
}

func TestMarksOwnUpToAllThatCleaningTakes(t *testing.T) {
	for _, keepHistory := range []bool{false, false, false, true} {
		h := newHistory(t, keepHistory)
		for range 150 {
			switch h.random.IntN(8) {
			case 0:
				h.clock.Advance(time.Duration(h.random.Int64N(int64(2 * tombstoneLife))))
			case 1, 2:
				const fewKeys, allKeys = 300, 1 << 20
				h.clean(1+h.random.IntN(8), keepHistory || h.random.IntN(2) == 0, []int64{fewKeys, allKeys}[h.random.IntN(2)])
			default:
				h.appendRandom()
			}
		}

		// In the end, nothing stays that could go. A held tombstone waits for a later one to expire.
		h.append(written{key: "last"}, written{key: "end", value: "v"})
		for range 4 {
			h.cleanAll(keepHistory)
			h.clock.Advance(tombstoneLife)
		}
		left, _ := h.contents()
		assert.False(t, slices.ContainsFunc(left, func(r written) bool { return r.erases || r.value == "" && !keepHistory }))
	}
}

func TestTombstoneThatTheMarkHasJumpedOverStaysUntilTheMarkRisesAgain(t *testing.T) {
	h := newHistory(t, false)
	keys := func() (keys []string) {
		left, _ := h.contents()
		for _, r := range left {
			keys = append(keys, r.key)
		}
		return keys
	}
	h.append(written{key: "deleted", value: "v"})
	h.append(written{key: "deleted"})
	h.append(written{key: "erased", erases: true})
	h.append(written{key: "kept", value: "v"})
	for range 2 {
		h.cleanAll(true)
		h.clock.Advance(tombstoneLife)
	}
	// A reader that starts now gets the value, and a floor above its tombstone.
	require.Equal(t, []string{"deleted", "deleted", "kept"}, keys())
	for range 3 {
		h.cleanAll(false)
		h.clock.Advance(tombstoneLife)
	}
	require.Equal(t, []string{"deleted", "kept"}, keys())

	h.append(written{key: "later"}, written{key: "last", value: "v"})
	for range 3 {
		h.cleanAll(false)
		h.clock.Advance(tombstoneLife)
	}
	assert.Equal(t, []string{"kept", "last"}, keys())
}
