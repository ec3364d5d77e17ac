package archive

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

var newest time.Time

func TestAShipmentTakesTwoRequestsAndAnIdleStoreNone(t *testing.T) {
	r := newRig(t, 1)
	r.archive.partBytes = defaultPartBytes
	s := r.shipper(r.store, Options{Keep: 7 * 24 * time.Hour})
	writeAll := func() {
		for i := range 520 { // This is more than a standby keeps open.
			r.put(r.store, fmt.Sprint("t", i), "k", "v")
		}
	}
	writeAll()
	require.NoError(t, r.step(s))
	standby := r.standby("/standby")
	r.follow(standby)
	writeAll()
	r.bucket.reset(nil)
	require.NoError(t, r.step(s))
	require.Equal(t, 2, r.bucket.requests)

	r.bucket.reset(nil)
	require.NoError(t, r.table(r.store, "t1").Compact(t.Context()))
	for range 10 {
		require.NoError(t, r.step(s))
	}
	require.Zero(t, r.bucket.requests)
	r.follow(standby)
	require.Equal(t, describe(t, r.store), describe(t, r.open("/standby", true)))

	// One base follows the last change and is pruned up to. After that, no length of time costs anything.
	for _, quiet := range []bool{false, true} {
		r.bucket.reset(nil)
		for range 10 {
			r.pass(24 * time.Hour)
			require.NoError(t, r.step(s))
		}
		require.Equal(t, quiet, r.bucket.requests == 0)
	}
	r.requireRestores(newest, describe(t, r.store))
}

func TestLittleMoreIsUploadedThanWasWritten(t *testing.T) {
	r := newRig(t, 1)
	r.archive.partBytes = defaultPartBytes
	for i := range 100 {
		r.put(r.store, fmt.Sprint("quiet", i), "k", "v")
	}
	busy := r.table(r.store, "busy")
	require.NoError(t, busy.Configure(store.Config{SegmentBytes: 16 << 10}))
	s := r.shipper(r.store, Options{})
	require.NoError(t, r.step(s))
	r.bucket.reset(nil)
	for second := range 300 {
		for i := range 10 {
			r.put(r.store, "busy", fmt.Sprint("k", i), strings.Repeat("v", 100))
		}
		if second%20 == 0 {
			require.NoError(t, busy.Compact(t.Context()))
		}
		require.NoError(t, r.step(s))
	}
	var written int64
	for _, table := range (*manager.Manager)(r.store).Opened() {
		if table.Name() == "busy-0" {
			written = table.Counters().Bytes
		}
	}
	t.Logf("uploaded %d bytes for %d written", r.bucket.uploaded, written)
	require.LessOrEqual(t, float64(r.bucket.uploaded), 1.3*float64(written))
}

func TestAnErasedValueLeavesTheArchiveOfAnIdleStore(t *testing.T) {
	const secret = "a secret"
	opts := Options{Keep: 3 * time.Hour, BaseEvery: time.Hour}
	for _, trimmed := range []bool{false, true} {
		r := newRig(t, 1)
		r.write(r.store, "events", func(b *store.Batch) {
			b.Put("person", []byte(secret))
			b.Put("person", nil)
			b.Put("other", []byte("kept"))
		})
		s := r.shipper(r.store, opts)
		require.NoError(t, r.step(s))
		before, shippedAt := describe(t, r.store), s.shipped.Time
		if trimmed {
			require.NoError(t, r.table(r.store, "events").TrimBefore(t.Context(), 1))
		}
		r.write(r.store, "events", func(b *store.Batch) { b.Erase("person") })
		erasedAt := r.disk.Clock().Now()
		for r.disk.Clock().Now().Sub(erasedAt) < opts.Keep+opts.BaseEvery {
			require.NoError(t, r.step(s))
			if r.disk.Clock().Now().Sub(shippedAt) < opts.Keep-time.Minute {
				r.requireRestores(shippedAt, before)
			}
			r.pass(10 * time.Minute)
		}
		require.True(t, r.holds(storeDir, secret), "the store itself has not been compacted")
		require.False(t, r.holds(archiveDir, secret))
		r.pass(1000 * time.Hour)
		r.once(opts)
		r.requireRestores(newest, describe(t, r.store))
	}
}

func TestOnlySyncedRecordsAreShipped(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		r := newRig(t, 1)
		require.NoError(t, r.table(r.store, "state").Configure(store.Config{SegmentBytes: 2 << 10, FlushRecords: 1000}))
		r.put(r.store, "state", "k", "v")
		source := r.store
		if readOnly {
			source = r.open(storeDir, true)
		}
		require.NoError(t, r.step(r.shipper(source, Options{})))
		want := describe(t, r.store)

		after := rigOn(t, r.disk.SyncedOnly(2))
		require.Equal(t, want, describe(t, after.store))
		after.requireRestores(newest, want)
	}
}

// Each request of a shipment, a base and a pruning fails in turn, with its effect or without. So do none of the
// next, or all its further attempts, or all requests, as after a kill.
func TestAFailureAtAnyRequestLosesNothingThatWasShipped(t *testing.T) {
	opts := Options{Keep: time.Hour}
	origin := newRig(t, 1)
	fill := func(r *rig, round int) {
		for i := range 20 {
			r.put(r.store, []string{"state", "events"}[i%2], fmt.Sprint("k", i), fmt.Sprintf("%0100d", round))
		}
	}
	for round := range 2 {
		fill(origin, round)
		origin.pass(2 * time.Hour)
		origin.once(opts)
	}
	before := describe(t, origin.store)
	fill(origin, 2)
	origin.pass(2 * time.Hour)
	after := describe(t, origin.store)
	require.NoError(t, origin.store.Close())

	for failing, reached := 1, true; reached; failing++ {
		for variant := range 6 {
			late, more, killed := variant%2 == 1, []int{0, attempts - 1, math.MaxInt}[variant/2], variant/2 == 2
			r := rigOn(t, origin.disk.Clone(uint64(failing)))
			r.bucket.reset(func(request int, _ string) (bool, bool) {
				return request == failing && !late || request > failing && request-failing <= more, request == failing && late
			})
			s := r.shipper(r.store, opts)
			for range 4 {
				if err := r.step(s); err != nil {
					require.ErrorIs(t, err, errOutage)
				}
			}
			reached = r.bucket.requests >= failing
			r.bucket.reset(nil)
			restored := describe(t, r.restore(newest))
			if killed {
				require.Contains(t, []string{before, after}, restored, "request %d", failing)
			} else {
				require.Equal(t, after, restored, "request %d", failing)
			}

			r.put(r.store, "state", "k", "later")
			r.pass(2 * time.Hour)
			r.once(opts)
			r.requireRestores(newest, describe(t, r.store))
		}
	}
}

func TestAPowerCutAtAnyStepOfADirectoryArchiveLeavesOneThatRestores(t *testing.T) {
	seed := testutil.Seed(t)
	r := newRig(t, seed)
	p := r.disk.Start()
	r.archive, r.bucket = archiveOn(p)
	var states []string
	for round := range 3 {
		for i := range 15 {
			r.put(r.store, "state", fmt.Sprint("k", i), fmt.Sprintf("%0100d", round))
		}
		states = append(states[max(len(states)-1, 0):], describe(t, r.store))
		var crashes []*simfs.Disk
		p.Intercept(func(op simfs.Op) simfs.Fault {
			if op.Kind.Mutates() {
				seed++
				crashes = append(crashes, r.disk.AfterPowerCut(seed))
			}
			return simfs.Proceed
		})
		r.pass(2 * time.Hour)
		r.once(Options{Keep: time.Hour})
		p.Intercept(nil)
		rigOn(t, r.disk.SyncedOnly(seed)).requireRestores(newest, states[len(states)-1])
		for _, disk := range crashes {
			crashed := rigOn(t, disk)
			if round > 0 {
				require.Contains(t, states, describe(t, crashed.restore(newest)))
			}
			crashed.once(Options{})
			crashed.requireRestores(newest, states[len(states)-1])
		}
	}
}

func TestAnOutagePinsNothingAndIsCaughtUpWithLater(t *testing.T) {
	r := newRig(t, 1)
	r.put(r.store, "state", "deleted", "v")
	r.put(r.store, "events", "k", "v")
	s := r.shipper(r.store, Options{})
	require.NoError(t, r.step(s))
	standby := r.standby("/standby")
	r.follow(standby)
	reader := r.open("/standby", true)
	_, err := r.table(reader, "state").Get("deleted")
	require.NoError(t, err)

	// The tombstone expires meanwhile, and the other table is trimmed beyond what was shipped.
	r.bucket.reset(func(int, string) (bool, bool) { return true, false })
	r.write(r.store, "state", func(b *store.Batch) { b.Delete("deleted") })
	for round := range 3 {
		for range 50 {
			r.put(r.store, "state", "k", fmt.Sprintf("round %d %0100d", round, 0))
			r.put(r.store, "events", "k", "v")
		}
		require.ErrorIs(t, r.step(s), errOutage)
		r.pass(time.Hour)
		require.NoError(t, r.table(r.store, "state").Compact(t.Context()))
	}
	require.NoError(t, r.table(r.store, "events").TrimBefore(t.Context(), 100))
	require.False(t, r.holds(storeDir, "round 0"))

	r.bucket.reset(nil)
	require.NoError(t, r.step(s))
	r.requireRestores(newest, describe(t, r.store))
	r.follow(standby)
	require.Equal(t, describe(t, r.store), describe(t, reader))
}

func TestShipmentsGoOnBesideABase(t *testing.T) {
	r := newRig(t, 1)
	s := r.shipper(r.store, Options{BaseEvery: time.Hour})
	r.put(r.store, "state", "k", "first")
	require.NoError(t, r.step(s))
	r.put(r.store, "state", "k", "second")
	r.pass(time.Hour)
	atBase, release := describe(t, r.store), make(chan struct{})
	r.bucket.reset(func(_ int, name string) (bool, bool) {
		if strings.HasPrefix(name, "base") {
			<-release
		}
		return false, false
	})
	require.NoError(t, s.step(t.Context()))
	baseTime := s.shipped.Time
	r.put(r.store, "state", "k", "third")
	require.NoError(t, s.step(t.Context()))
	r.requireRestores(newest, describe(t, r.store))
	close(release)
	s.chores.await()
	require.NoError(t, r.step(s))
	require.EqualValues(t, 2, s.tip.head.Base.Seq)
	r.requireRestores(baseTime, atBase)
}

func requireRefusal(t *testing.T, err error, text string) {
	t.Helper()
	require.ErrorIs(t, err, store.ErrConflict)
	require.ErrorContains(t, err, text)
	require.True(t, final(err))
}

// copyFiles is cp -r of a closed store.
func (r *rig) copyFiles(from, to string) {
	p := r.disk.Start()
	for name, data := range r.disk.Files() {
		if rest, ok := strings.CutPrefix(name, from+"/"); ok {
			name = path.Join(to, rest)
			require.NoError(r, errors.Join(vfs.MakeDir(p, path.Dir(name)), vfs.WriteFile(p, name, data)))
		}
	}
}

func TestAnotherStoreIsRefused(t *testing.T) {
	r := newRig(t, 1)
	r.put(r.store, "state", "k", "v")
	first := r.once(Options{})
	require.NoError(t, r.store.Backup(t.Context(), "/backup"))
	require.NoError(t, r.store.Close())
	r.copyFiles(storeDir, "/diverged")
	r.store = r.open(storeDir, false)
	r.put(r.store, "state", "k", "w")
	r.once(Options{})

	diverged := r.open("/diverged", false)
	r.put(diverged, "state", "k", "x")
	for other, text := range map[*store.Store]string{
		r.open("/empty", false):  "belongs to another store",
		r.open("/backup", false): "belongs to another store",
		r.restore(first.Time):    "another has shipped there since",
		diverged:                 "went its own way",
	} {
		requireRefusal(t, r.archive.Run(t.Context(), sourceOf(other), Options{}), text)
	}
	r.requireRestores(newest, describe(t, r.store))

	// The store itself may lose all its tables.
	require.NoError(t, r.store.Drop("state"))
	r.once(Options{})
	r.requireRestores(newest, "")
}

func TestTwoArchiversShareOneDirectoryButNotItsCopy(t *testing.T) {
	r := newRig(t, 1)
	running := r.shipper(r.store, Options{})
	for i := range 3 {
		r.put(r.store, "state", "k", fmt.Sprint("by one ", i))
		require.NoError(t, r.step(running))
		r.put(r.store, "state", "k", fmt.Sprint("by the other ", i))
		r.once(Options{})
	}
	r.requireRestores(newest, describe(t, r.store))

	r.copyFiles(storeDir, "/twin")
	twin := r.open("/twin", false)
	r.put(twin, "own", "k", "v")
	require.NoError(t, r.step(r.shipper(twin, Options{})))
	r.put(r.store, "state", "k", "again")
	requireRefusal(t, r.step(running), "a copy of the store")
}

func TestAnOldWriterIsRefusedAfterItsStandbyHasTakenOver(t *testing.T) {
	for _, pruned := range []bool{false, true} {
		r := newRig(t, 1)
		old := r.shipper(r.store, Options{})
		r.put(r.store, "state", "k", "v")
		require.NoError(t, r.step(old))
		standby := r.standby("/standby")
		r.follow(standby)
		require.NoError(t, standby.receiver.Close())

		// Until it is opened for writing, an archiver that waits beside the standby takes nothing over.
		err := r.step(r.shipper(r.open("/standby", true), Options{}))
		require.ErrorContains(t, err, "is a standby")
		require.False(t, final(err))

		promoted := r.open("/standby", false)
		successor := r.shipper(promoted, Options{Keep: time.Minute})
		require.NoError(t, r.step(successor))
		for i := 0; pruned && i < 5; i++ {
			r.put(promoted, "state", "k", fmt.Sprint(i))
			r.pass(time.Hour)
			require.NoError(t, r.step(successor))
		}
		require.Equal(t, pruned, r.disk.Files()[path.Join(archiveDir, logName(2))] == nil)

		r.put(r.store, "state", "k", "too late")
		requireRefusal(t, r.step(old), "a standby has taken it over")
		requireRefusal(t, r.step(r.shipper(r.store, Options{})), "a standby has taken it over")
		r.put(promoted, "state", "k", "new")
		require.NoError(t, r.step(successor))
		r.requireRestores(newest, describe(t, promoted))
	}
}

// careless is a bucket that ignores a Put's condition.
type careless struct{ Bucket }

func (c careless) Put(ctx context.Context, name string, data []byte, _ string) (string, error) {
	_, version, _ := c.Get(ctx, name, maxObjectBytes)
	return c.Bucket.Put(ctx, name, data, version)
}

func TestAPlaceThatCannotBeAnArchiveIsRefused(t *testing.T) {
	r := newRig(t, 1)
	r.bucket.Bucket = careless{r.bucket.Bucket}
	require.ErrorIs(t, r.archive.Run(t.Context(), sourceOf(r.store), Options{}), errors.ErrUnsupported)

	own, err := InDirectory(r.disk.Start().Env(), storeDir)
	require.NoError(t, err)
	require.ErrorIs(t, own.Run(t.Context(), sourceOf(r.store), Options{}), store.ErrInvalid)
}

func TestEveryShipmentRestoresAStateThatTheStoreHad(t *testing.T) {
	seed := testutil.Seed(t)
	for run := range uint64(6) {
		random := rand.New(rand.NewPCG(seed, run))
		r := newRig(t, seed+run)
		opts := Options{BaseEvery: 10 * time.Minute, Keep: time.Duration(run%2) * 15 * time.Minute}
		newArchiver := func() *shipper {
			s := r.shipper(r.store, opts)
			s.source = current{r}
			return s
		}
		s, standby := newArchiver(), r.standby("/standby")
		upkeep := newUpkeep(standby, s.opts.Logger)
		var reader *store.Store
		states := map[time.Time]string{}
		for range 60 {
			for range random.IntN([]int{3, 10, 40}[random.IntN(3)]) {
				r.churn(random)
			}
			if random.IntN(5) == 0 {
				s.close()
				s = newArchiver()
			}
			require.NoError(t, r.step(s))
			want := describe(t, r.store)
			states[s.shipped.Time] = want
			if random.IntN(1+int(run)*2) > 0 {
				continue // A standby that lags may find its next shipment pruned.
			}
			r.follow(standby)
			require.NoError(t, upkeep.runIfDue(t.Context()))
			if reader == nil {
				reader = r.open("/standby", true)
			}
			require.Equal(t, want, describe(t, reader))
		}
		r.follow(standby)
		require.NoError(t, standby.receiver.Close())
		requireSound(t, r.disk, "/standby")
		r.requireSameAfterCleaning(r.open("/standby", false), describe(t, r.store))
		for at, want := range states {
			if at.UnixMilli() >= s.tip.head.Oldest.Time {
				r.requireSameAfterCleaning(r.restore(at.Add(time.Duration(random.IntN(2))*time.Millisecond)), want)
			}
		}
	}
}

// requireSameAfterCleaning lets every tombstone expire, which brings back a value if the cleaner's marks are wrong.
func (r *rig) requireSameAfterCleaning(s *store.Store, want string) {
	require.Equal(r, want, describe(r.T, s))
	for range 3 {
		for _, table := range (*manager.Manager)(s).Opened() {
			require.NoError(r, table.Compact(r.Context()))
		}
		r.pass(time.Hour)
	}
	require.NoError(r, s.Close())
	s = r.open((*manager.Manager)(s).Dir(), false)
	require.Equal(r, want, describe(r.T, s))
	require.NoError(r, s.Close())
}
