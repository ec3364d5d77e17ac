package store_test

import (
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/store"
)

type modelled struct {
	value  string
	offset int64
}

// rapid prints the seed of a failure, and takes it back as -rapid.seed.
func TestRandomOperationsMatchAMapAndAResumingMirror(t *testing.T) {
	keys := rapid.StringOfN(rapid.RuneFrom([]rune("ab\x00ÿ")), 1, 3, -1)
	rapid.Check(t, func(t *rapid.T) {
		r := &rig{t: t, disk: simfs.New(1), opts: store.Options{CleanerMemory: rapid.SampledFrom([]int64{0, 200}).Draw(t, "memory")}}
		r.open(&store.Config{
			SegmentBytes: 1024, IndexInterval: 100, TombstoneRetention: time.Second,
			KeepHistory: rapid.Bool().Draw(t, "history"),
			Compression: rapid.SampledFrom([]string{"", "", "snappy", "zstd"}).Draw(t, "codec"),
		})
		defer func() { require.NoError(t, r.db.Close()) }()
		model := map[string]modelled{}
		values := func(keep func(key string) bool) map[string]string {
			want := map[string]string{}
			for key, m := range model {
				if keep(key) {
					want[key] = m.value
				}
			}
			return want
		}
		all := func(string) bool { return true }
		var mirror replica

		write := func(t *rapid.T) {
			var b store.Batch
			next, end, conflict := maps.Clone(model), r.Stats().EndOffset, false
			if rapid.Bool().Draw(t, "expect") {
				key, offset := keys.Draw(t, "key"), store.Absent
				if m, ok := model[key]; ok {
					offset = m.offset
				}
				if conflict = rapid.Bool().Draw(t, "stale"); conflict {
					offset++
				}
				b.Expect(key, offset)
			}
			for _, key := range rapid.SliceOfN(keys, 1, 8).Draw(t, "keys") {
				switch size := rapid.IntRange(-20, 80).Draw(t, "size"); {
				case size >= 0:
					next[key] = modelled{strings.Repeat("v", size), end + int64(b.Len())}
					b.Put(key, []byte(next[key].value))
				case size%2 == 0:
					delete(next, key)
					b.Erase(key)
				default:
					delete(next, key)
					b.Delete(key)
				}
			}
			last, err := r.Write(background, &b)
			if conflict {
				require.ErrorIs(t, err, store.ErrConflict)
				return
			}
			require.NoError(t, err)
			require.Equal(t, end+int64(b.Len())-1, last)
			model = next
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": write, "write more": write, "write again": write,
			"compact": func(*rapid.T) { r.compact() },
			"reopen":  func(*rapid.T) { r.reopen() },
			"check":   func(*rapid.T) { r.wait(time.Second); r.checkOnce() },
			"trim": func(t *rapid.T) {
				start := rapid.Int64Range(0, r.Stats().EndOffset).Draw(t, "start")
				require.NoError(t, r.TrimBefore(background, start))
				maps.DeleteFunc(model, func(_ string, m modelled) bool { return m.offset < start })
			},
			"range": func(t *rapid.T) {
				from, to := keys.Draw(t, "from"), keys.Draw(t, "to")
				require.Equal(t, values(func(key string) bool { return key >= from && key < to }), valuesOf(t, r.Range(from, to)))
				require.Equal(t, values(func(key string) bool { return strings.HasPrefix(key, from) }), valuesOf(t, r.Scan(from)))
			},
			"follow": func(t *rapid.T) {
				events, err := untilCaughtUp(r.Table, "", mirror.next)
				if errors.Is(err, store.ErrGap) {
					events, err = untilCaughtUp(r.Table, "", store.Current())
				}
				require.NoError(t, err)
				n := min(rapid.IntRange(1, 2*len(events)).Draw(t, "events"), len(events))
				for _, e := range events[:n] {
					mirror.apply(e)
				}
				if n == len(events) {
					require.Equal(t, values(all), mirror.values())
				}
			},
			"": func(t *rapid.T) {
				require.Equal(t, values(all), r.state())
				require.EqualValues(t, len(model), r.Stats().Keys)
				for key, m := range model {
					record, err := r.Get(key)
					require.NoError(t, err)
					require.Equal(t, m, modelled{string(record.Value), record.Offset})
				}
			},
		})
	})
}
