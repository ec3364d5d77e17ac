//go:build kafka

package brokerdir_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	queue "github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/store"
)

var codecs = []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}

// A workload makes batches of puts, deletes and headers, whose times wander forwards.
type workload struct {
	*rand.Rand
	now    time.Time
	step   time.Duration // the most that a batch adds to now
	codecs []batch.Codec
}

func newWorkload(seed uint64, step time.Duration) *workload {
	return &workload{rand.New(rand.NewPCG(seed, 0)), time.Now().Add(-1000 * time.Hour), step, codecs}
}

func (w *workload) batch(t *testing.T) batch.Batch {
	w.now = w.now.Add(time.Duration(w.Int64N(int64(w.step))))
	var b batch.Builder
	b.Reset(0, w.codecs[w.IntN(len(w.codecs))])
	for i := range 1 + w.Int64N(6) {
		r := batch.Record{
			Offset: i, Time: w.now.Add(-time.Duration(w.Int64N(int64(2 * w.step)))).UnixMilli(),
			Key: fmt.Append(nil, "key/", w.IntN(120)),
		}
		if w.IntN(5) > 0 {
			r.Value = []byte(strings.Repeat(fmt.Sprint(w.Uint32(), " "), 1+w.IntN(9)))
		}
		if w.IntN(4) == 0 {
			r.Headers = r.Headers.Add("h", []byte("x")).Add("h", nil)
		}
		b.Add(&r)
	}
	finished, err := b.Finish()
	require.NoError(t, err)
	return finished
}

// A steppedClock stands still between a test's steps.
type steppedClock struct {
	vfs.Clock
	now time.Time
}

func (c *steppedClock) Now() time.Time { return c.now }

// twins are a topic and a table with the same settings, which are sent the same batches.
type twins struct {
	*topic
	ourDir  string
	clock   *steppedClock
	config  config
	manager *manager.Manager
	table   *table.Table
}

func newTwins(t *testing.T, c config) *twins {
	t.Helper()
	w := &twins{topic: newTopic(t, c), ourDir: t.TempDir(), config: config{"cleanup.policy": "delete"}}
	maps.Copy(w.config, c)
	w.clock = &steppedClock{vfs.System().Clock, time.Now()}
	w.open()
	t.Cleanup(w.close)
	return w
}

func (w *twins) settings() settings.Settings {
	s := settings.Settings{FlushInterval: time.Hour}
	require.NoError(w.t, s.SetAll(w.config))
	return s
}

func (w *twins) open() {
	env, s := vfs.System(), w.settings()
	env.Clock = w.clock
	var err error
	w.manager, err = manager.Open(w.ourDir, manager.Options{Env: env, Manual: true})
	require.NoError(w.t, err)
	w.table, err = w.manager.Table("twin", &s)
	require.NoError(w.t, err)
}

func (w *twins) close() { require.NoError(w.t, w.manager.Close()) }

func (w *twins) ours() *store.Table { return (*store.Table)(w.table) }

func (w *twins) ourSegments() string { return filepath.Join(w.ourDir, "twin-0") }

func (w *twins) configureBoth(c config) {
	w.configure(c)
	maps.Copy(w.config, c)
	require.NoError(w.t, w.table.Configure(w.settings()))
}

func (w *twins) write(b batch.Batch) {
	require.NoError(w.t, w.table.Write(w.t.Context(), &queue.Write{Batch: b}))
}

func (w *twins) send(load *workload, batches int) {
	w.t.Helper()
	for range batches {
		b := load.batch(w.t)
		base := w.produce(b)
		w.write(b)
		require.Equal(w.t, base, b.BaseOffset())
	}
}

// requireSameFiles compares the files that match a pattern, and returns their names.
func (w *twins) requireSameFiles(t *testing.T, pattern string) []string {
	t.Helper()
	theirs, ours := contents(t, filepath.Join(w.dir, pattern)), contents(t, filepath.Join(w.ourSegments(), pattern))
	names := slices.Sorted(maps.Keys(theirs))
	require.Equal(t, names, slices.Sorted(maps.Keys(ours)))
	for _, name := range names {
		require.Equal(t, theirs[name], ours[name], name)
	}
	return names
}
