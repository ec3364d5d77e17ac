package fold_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

var trimmable = store.Config{KeepHistory: true, TombstoneRetention: math.MaxInt64}

func newTrimmable(t *testing.T, db *store.Store) *texts {
	a := newTexts(t, db)
	require.NoError(t, a.Events.Configure(trimmable))
	return a
}

// newLazyTrimmable syncs nothing that the aggregate does not ask to have synced.
func newLazyTrimmable(t *testing.T, db *store.Store) *texts {
	a, cfg := newTexts(t, db), trimmable
	cfg.FlushInterval, cfg.SegmentBytes = time.Hour, 64<<10
	require.NoError(t, a.Events.Configure(cfg))
	require.NoError(t, a.Snapshots.Configure(store.Config{FlushInterval: cfg.FlushInterval, SegmentBytes: cfg.SegmentBytes}))
	return a
}

func (a *texts) trimAll() {
	a.t.Helper()
	require.NoError(a.t, a.TrimBefore(a.t.Context(), a.Events.Stats().EndOffset))
}

func (a *texts) value(key string) string {
	a.t.Helper()
	state, _, err := a.Load(a.t.Context(), key)
	require.NoError(a.t, err, key)
	return state.Value
}

// during runs step once, inside the next call of Apply.
func (a *texts) during(step func()) {
	apply := a.Apply
	a.Apply = func(state *text, event store.Record) error {
		a.Apply = apply
		if once := step; once != nil {
			step = nil
			once()
		}
		return apply(state, event)
	}
}

func TestEventsCanBeBothTrimmedAndErased(t *testing.T) {
	dir := t.TempDir()
	a := newTrimmable(t, openStore(t, dir, nil))
	a.add("idle", "ab")
	write(t, a.Events, func(b *store.Batch) { b.Put("ann", []byte("a secret")) })
	a.trimAll()
	a.erase("ann")
	for range 2 {
		require.NoError(t, a.Events.Compact(t.Context()))
	}
	a.expect("idle", "ab", 0)
	a.add("new", "x")
	a.expect("new", "x", 1)

	a.trimAll()
	require.NoError(t, errors.Join(a.Events.Compact(t.Context()), a.Snapshots.Compact(t.Context())))
	for key, want := range map[string]string{"idle": "ab", "new": "x", "ann": "", "unknown": ""} {
		a.expect(key, want, 0)
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(entry.Name(), ".log") {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NotContains(t, string(data), "a secret", path)
		}
		return err
	}))
}

func TestTrimmedAggregatesMatchAModel(t *testing.T) {
	rng, disk := rand.New(rand.NewPCG(testutil.Seed(t), 0)), simfs.New(1)
	a, model := newLazyTrimmable(t, openSimulated(t, disk)), map[string]string{}
	var step func(nested bool)
	step = func(nested bool) {
		key, letter := fmt.Sprint("k", rng.IntN(5)), string(rune('a'+rng.IntN(26)))
		switch choice := rng.IntN(12); {
		case choice < 4:
			a.add(key, letter)
			model[key] += letter
		case choice == 4:
			write(t, a.Events, func(b *store.Batch) { b.Delete(key) })
			model[key] = ""
		case choice == 5:
			a.erase(key)
			model[key] = ""
		case choice < 8:
			end := a.Events.Stats().EndOffset
			require.NoError(t, a.TrimBefore(t.Context(), max(end-rng.Int64N(4), 0)))
		case choice == 8:
			require.NoError(t, errors.Join(a.Events.Compact(t.Context()), a.Snapshots.Compact(t.Context())))
		case choice == 9 || nested:
			require.Equal(t, model[key], a.value(key))
		default: // Other calls overtake a Load or a trim, which then goes on to save what it has folded.
			apply := a.Apply
			a.during(func() {
				for range 6 {
					step(true)
				}
			})
			if choice == 10 {
				a.value(key)
			} else {
				a.trimAll()
			}
			a.Apply = apply
		}
	}
	for range 20 {
		for range 60 {
			step(false)
		}
		require.NoError(t, a.Events.Sync())
		disk = disk.SyncedOnly(rng.Uint64())
		a = newLazyTrimmable(t, openSimulated(t, disk))
		for key, want := range model {
			require.Equal(t, want, a.value(key), key)
		}
	}
}

// A slowText runs a step of the test as it is encoded, which is between a Load's reads and its write.
type slowText struct {
	value    string
	encoding func()
}

func (s slowText) MarshalText() ([]byte, error) {
	if s.encoding != nil {
		s.encoding()
	}
	return []byte(s.value), nil
}

func (s *slowText) UnmarshalText(text []byte) error {
	s.value = string(text)
	return nil
}

func TestASlowLoadSavesNothingOverATrim(t *testing.T) {
	for want, rival := range map[string]func(*store.Batch){
		"ab": func(b *store.Batch) { b.Put("k", []byte("b")) },
		"":   func(b *store.Batch) { b.Delete("k") },
	} {
		base := newTrimmable(t, newStore(t))
		base.add("k", "a")
		quick := fold.Aggregate[slowText]{Events: base.Events, Snapshots: base.Snapshots, Every: 1,
			Apply: func(s *slowText, event store.Record) error { s.value += string(event.Value); return nil }}
		slow := quick
		slow.Apply = func(s *slowText, event store.Record) error {
			s.encoding = sync.OnceFunc(func() { require.NoError(t, quick.TrimBefore(t.Context(), write(t, base.Events, rival)+1)) })
			return quick.Apply(s, event)
		}
		_, _, err := slow.Load(t.Context(), "k")
		require.NoError(t, err)
		require.EqualValues(t, 2, base.Events.Stats().StartOffset)
		state, _, err := quick.Load(t.Context(), "k")
		require.NoError(t, err)
		require.Equal(t, want, state.value)
	}
}

func TestASlowLoadErasesNoNewerSnapshot(t *testing.T) {
	a := withSnapshot(t, newStore(t))
	require.NoError(t, a.Events.Configure(trimmable))
	write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
	last := a.add("k", "x")
	a.during(func() { require.NoError(t, a.TrimBefore(t.Context(), 0)) })
	a.value("k")
	a.trimBefore(last + 1)
	a.expect("k", "x", 0)
}

func TestTheTailOfADeletedLifeIsNotApplied(t *testing.T) {
	a := newTrimmable(t, newStore(t))
	a.add("k", "ab")
	a.trimAll()
	a.add("k", "c")
	write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
	a.add("k", "x")
	a.expect("k", "x", 2)
	a.expect("k", "x", 1)
}

func TestAPowerCutLeavesATrimmedEntityItsSnapshot(t *testing.T) {
	disk := simfs.New(1)
	a := newLazyTrimmable(t, openSimulated(t, disk))
	a.add("k", "abc")
	a.trimAll()
	require.Equal(t, "abc", newTexts(t, openSimulated(t, disk.SyncedOnly(2))).value("k"))

	a.add("k", "def")
	a.value("k")
	require.NoError(t, a.Snapshots.Sync())
	require.Equal(t, "abcdef", newTexts(t, openSimulated(t, disk.SyncedOnly(2))).value("k"))
}

func TestAnEntityThatLosesItsSnapshotBeforeAnyTrimIsNotTakenForNew(t *testing.T) {
	disk := simfs.New(1)
	a := newLazyTrimmable(t, openSimulated(t, disk))
	a.add("k", "ab")
	require.NoError(t, a.TrimBefore(t.Context(), 0))
	a.add("k", "cde")
	a.value("k")
	require.NoError(t, a.Snapshots.Sync())

	a = newTexts(t, openSimulated(t, disk.SyncedOnly(2)))
	a.expect("k", "ab", 2)
	a.trimBefore(2)
	a.expectError("k", store.ErrGap)
}

func TestABackupOfATrimmedAggregateIsWhole(t *testing.T) {
	db, copied := newStore(t), t.TempDir()
	a := newTrimmable(t, db)
	a.add("k", "ab")
	a.trimAll()
	require.NoError(t, db.Backup(t.Context(), copied))

	restored := newTexts(t, openStore(t, copied, nil))
	restored.add("new", "x")
	restored.trimAll()
	restored.expect("k", "ab", 0)
	restored.expect("new", "x", 0)
	restored.expect("unknown", "", 0)
}

func TestALostEntityIsAGapAndNotANewOne(t *testing.T) {
	for name, lose := range map[string]func(a *texts, db *store.Store){
		"events trimmed past the mark": func(a *texts, _ *store.Store) {
			a.trimBefore(a.add("k", "c") + 1)
		},
		"and then trimmed properly": func(a *texts, _ *store.Store) {
			write(a.t, a.Snapshots, func(b *store.Batch) { b.Delete("k") })
			a.trimBefore(a.add("k", "c") + 1)
			a.trimAll()
		},
		"snapshots trimmed": func(a *texts, _ *store.Store) {
			require.NoError(a.t, a.Snapshots.TrimBefore(a.t.Context(), 1))
		},
		"snapshots dropped": func(a *texts, db *store.Store) {
			require.NoError(a.t, db.Drop("snapshots"))
			a.Snapshots = openTable(a.t, db, "snapshots", nil)
		},
		"snapshot deleted beside older events": func(a *texts, _ *store.Store) {
			require.NoError(a.t, a.TrimBefore(a.t.Context(), a.add("k", "c")))
			write(a.t, a.Snapshots, func(b *store.Batch) { b.Delete("k") })
		},
		"snapshots salvaged without it": func(a *texts, db *store.Store) {
			salvaged := openTable(a.t, db, "salvaged", nil)
			for r, err := range a.Snapshots.Range("", "k") {
				require.NoError(a.t, err)
				write(a.t, salvaged, func(b *store.Batch) { b.Add(r) })
			}
			require.EqualValues(a.t, 1, salvaged.Stats().Keys)
			a.Snapshots = salvaged
		},
		"snapshot overwritten": func(a *texts, _ *store.Store) { putKeys(a.t, a.Snapshots, "k") },
		"another version":      func(a *texts, _ *store.Store) { a.Version++ },
	} {
		t.Run(name, func(t *testing.T) {
			db := newStore(t)
			a := newTrimmable(t, db)
			a.add("k", "ab")
			a.trimAll()
			lose(a, db)
			a.expectError("k", store.ErrGap)
		})
	}
}

func TestTrimSavesManySnapshotsInFewWritesThatFit(t *testing.T) {
	a := newTrimmable(t, newStore(t))
	require.NoError(t, a.Snapshots.Configure(store.Config{MaxBatchBytes: 8 << 10}))
	keys := make([]string, 1000)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
	}
	putKeys(t, a.Events, keys...)
	a.trimAll()
	require.Less(t, len(storedBatches(t, a.Snapshots)), 50)
	for _, key := range keys {
		a.expect(key, key, 0)
	}
}

func TestTrimThatIsNotSafeIsRefused(t *testing.T) {
	configure := func(table *store.Table, cfg store.Config) { require.NoError(t, table.Configure(cfg)) }
	for name, c := range map[string]struct {
		spoil func(a *texts)
		want  error
	}{
		"no snapshots":      {func(a *texts) { a.Snapshots = nil }, store.ErrInvalid},
		"tombstones expire": {func(a *texts) { configure(a.Events, *history) }, store.ErrInvalid},
		"snapshots expire":  {func(a *texts) { configure(a.Snapshots, store.Config{RetentionTime: time.Hour}) }, store.ErrInvalid},
		"snapshot too large": {func(a *texts) {
			configure(a.Snapshots, store.Config{SegmentBytes: 1024})
			a.add("k", strings.Repeat("a", 2000))
		}, store.ErrTooLarge},
		"on a cluster": {func(a *texts) { a.Snapshots = newRemoteTable(t, store.Config{}) }, errors.ErrUnsupported},
		"Apply fails":  {func(a *texts) { a.Apply = func(*text, store.Record) error { return store.ErrConflict } }, store.ErrConflict},
	} {
		a := newTrimmable(t, newStore(t))
		a.add("k", "a")
		c.spoil(a)
		require.ErrorIs(t, a.TrimBefore(testContext(t), 1), c.want, name)
		require.Zero(t, a.Events.Stats().StartOffset, name)
	}
	require.ErrorIs(t, newTrimmable(t, newStore(t)).TrimBefore(t.Context(), 1), store.ErrInvalid)
}

func TestTrimsBesideCommandsLoseNoEvent(t *testing.T) {
	ctx, base := testContext(t), newLazyTrimmable(t, newStore(t))
	a := fold.Aggregate[int]{Events: base.Events, Snapshots: base.Snapshots, Every: 2,
		Apply: func(n *int, _ store.Record) error { *n++; return nil }}
	const rounds = 100
	var commands, trims sync.WaitGroup
	var done atomic.Bool
	for range 2 {
		trims.Go(func() {
			for !done.Load() && assert.NoError(t, a.TrimBefore(ctx, a.Events.Stats().EndOffset)) {
				runtime.Gosched()
			}
		})
	}
	for worker := range 3 {
		commands.Go(func() {
			for round := range rounds {
				key := fmt.Sprint(worker, "/", round/10)
				after, _, err := a.Execute(ctx, key, func(int) ([]store.Record, error) { return []store.Record{{}}, nil })
				assert.NoError(t, err)
				assert.Equal(t, round%10+1, after)
			}
		})
	}
	commands.Wait()
	done.Store(true)
	trims.Wait()
}
