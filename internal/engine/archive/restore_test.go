package archive

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/standby"
	"github.com/foldlog/foldlog/internal/test/simfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
	"github.com/foldlog/foldlog/store"
)

func (r *rig) position(s *store.Store, name string) store.Position {
	view, err := r.table(s, name).View(store.Newest())
	require.NoError(r, err)
	defer view.Close()
	return view.Position()
}

func (r *rig) resume(s *store.Store, name string, from store.Position) error {
	for _, err := range r.table(s, name).Subscribe(r.Context(), "", from) {
		return err
	}
	return nil
}

func TestPositionsBeforeTheRestoredPointHoldAndLaterOnesAreGaps(t *testing.T) {
	r := newRig(t, 1)
	var positions []store.Position
	var shipments []Shipped
	for i := range 4 {
		if i == 2 {
			require.NoError(t, r.store.Close())
			r.store = r.open(storeDir, false)
		}
		r.put(r.store, "events", "k", fmt.Sprint(i))
		positions, shipments = append(positions, r.position(r.store, "events")), append(shipments, r.once(Options{}))
	}
	for i, shipped := range shipments {
		restored := r.restore(shipped.Time)
		for range 2 {
			for j, position := range positions {
				if err := r.resume(restored, "events", position); j <= i {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, store.ErrGap)
				}
			}
			for range len(positions) {
				r.put(restored, "events", "k", "reuses an offset")
			}
		}
	}
}

func TestAKeyExpiresInARestoreAndOnAStandbyThatWritesNothingForIt(t *testing.T) {
	r := newRig(t, 1)
	r.put(r.store, "state", "lease", "an older value")
	r.once(Options{})
	follower := r.standby("/standby")
	r.follow(follower)
	_, err := r.table(r.store, "state").PutFor(t.Context(), "lease", []byte("held"), time.Hour)
	require.NoError(t, err)
	r.once(Options{})
	r.follow(follower)
	restored, reader := r.restore(newest), r.open("/standby", true)
	require.Contains(t, describe(t, r.store), "lease")
	require.Equal(t, describe(t, r.store), describe(t, restored))

	r.pass(2 * time.Hour)
	require.NoError(t, newUpkeep(follower, hclog.NewNullLogger()).runIfDue(t.Context()))
	for _, s := range []*store.Store{restored, reader} {
		_, err := r.table(s, "state").Get("lease")
		require.ErrorIs(t, err, store.ErrNotFound)
		require.EqualValues(t, 2, r.table(s, "state").Stats().EndOffset)
		require.True(t, (*table.Table)(r.table(s, "state")).States().Last().Set.Meta.Expiry.Used)
	}
	for _, s := range []*store.Store{restored, r.store} {
		require.NoError(t, (*table.Table)(r.table(s, "state")).Step(table.JobExpire))
		require.EqualValues(t, 3, r.table(s, "state").Stats().EndOffset)
	}
	r.once(Options{})
	r.follow(follower)
	require.Equal(t, describe(t, r.store), describe(t, reader))
}

func TestEveryPartitionAndTheConsumerGroupsAreShipped(t *testing.T) {
	r := newRig(t, 1)
	logsOf := func(s *store.Store) []*store.Table {
		groups, err := (*manager.Manager)(s).Groups()
		require.NoError(t, err)
		partition, err := s.Partition("topic", 3, nil)
		require.NoError(t, err)
		return []*store.Table{(*store.Table)(groups), partition}
	}
	follower := r.standby("/standby")
	for range 3 {
		for _, log := range logsOf(r.store) {
			_, err := log.Put(t.Context(), "k", nil)
			require.NoError(t, err)
		}
		r.once(Options{BaseEvery: time.Millisecond})
		r.follow(follower)
	}
	require.NoError(t, follower.receiver.Close())
	for _, s := range []*store.Store{r.restore(newest), r.open("/standby", false)} {
		for _, log := range logsOf(s) {
			require.EqualValues(t, 3, log.Stats().EndOffset)
		}
	}
}

func TestAPastThatWasCleanedBeforeItWasShippedIsAGap(t *testing.T) {
	r := newRig(t, 1)
	r.put(r.store, "state", "k", "shipped")
	r.once(Options{})
	r.put(r.store, "state", "k", "never shipped")
	r.put(r.store, "state", "k", "last")
	require.NoError(t, r.table(r.store, "state").Compact(t.Context()))
	r.once(Options{})
	_, err := r.table(r.restore(newest), "state").View(store.AtOffset(2))
	require.ErrorIs(t, err, store.ErrGap)
}

func TestATimeWithoutAShipmentListsWhatThereIs(t *testing.T) {
	r := newRig(t, 1)
	_, err := r.archive.Restore(t.Context(), "/copy", newest)
	require.ErrorIs(t, err, store.ErrNotFound)
	var times []time.Time
	for i := range 4 {
		r.put(r.store, "state", "k", fmt.Sprint(i))
		times = append(times, r.once(Options{Keep: 90 * time.Minute, BaseEvery: time.Hour}).Time)
		r.pass(time.Hour)
		oldest := times[max(i-2, 0)]
		_, err := r.archive.Restore(t.Context(), "/copy", oldest.Add(-time.Millisecond))
		require.ErrorIs(t, err, store.ErrNotFound)
		require.ErrorContains(t, err, fmt.Sprintf("from %s to %s", oldest.Format(TimeLayout), times[i].Format(TimeLayout)))

		restored, err := r.archive.Restore(t.Context(), r.newDir(), oldest.Add(time.Minute))
		require.NoError(t, err)
		require.Equal(t, oldest, restored.Time)
	}
}

func TestAMissingOrDamagedObjectIsNamedAndNeverAShorterStore(t *testing.T) {
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	origin := newRig(t, 1)
	var first Shipped
	for round := range 5 {
		for i := range 20 {
			origin.put(origin.store, "events", fmt.Sprint("k", i), fmt.Sprintf("%0100d", round))
		}
		origin.pass(25 * time.Minute)
		shipped := origin.once(Options{BaseEvery: time.Hour})
		if round == 2 {
			first = shipped
		}
	}
	require.NoError(t, origin.store.Close())
	files := origin.disk.Files()
	another := files[path.Join(archiveDir, logName(2))]
	for name, data := range files {
		if !strings.HasPrefix(name, archiveDir) || path.Base(name) == lockName {
			continue
		}
		flipped := bytes.Clone(data)
		flipped[random.IntN(len(data))] ^= 1 << random.IntN(8)
		for _, damaged := range [][]byte{nil, {}, flipped, data[:random.IntN(len(data))], append(bytes.Clone(data), 0), another} {
			if bytes.Equal(damaged, data) {
				continue
			}
			disk := origin.disk.Clone(1)
			p := disk.Start()
			require.NoError(t, p.Remove(name))
			if damaged != nil {
				require.NoError(t, vfs.WriteFile(p, name, damaged))
			}
			a, _ := archiveOn(p)
			noticed := false
			for i, at := range []time.Time{first.Time.Add(time.Minute), newest} {
				dir := fmt.Sprint("/copy", i)
				restored, err := a.Restore(t.Context(), dir, at)
				if err == nil {
					require.EqualValues(t, []int{60, 100}[i], restored.Records, name)
					continue
				}
				noticed = true
				require.ErrorIs(t, err, store.ErrCorrupt)
				require.ErrorContains(t, err, name)
				left, _ := p.List(dir)
				require.Empty(t, left)
			}
			// Only the parts of the base's own shipment are needed by neither.
			require.True(t, noticed || strings.Contains(name, logName(4)+"."), name)
			require.Zero(t, p.Usage().OpenFiles+p.Usage().Mappings)
		}
	}
}

func TestARestoreNeverWritesOverAnything(t *testing.T) {
	r := newRig(t, 1)
	r.put(r.store, "state", "k", "v")
	r.once(Options{})
	first := r.standby("/standby")
	r.follow(first)
	_, err := r.archive.Follow(t.Context(), "/standby", Options{})
	require.ErrorIs(t, err, store.ErrLocked)
	_, err = openOn(r.disk, "/standby", false)
	require.ErrorIs(t, err, store.ErrLocked)
	require.NoError(t, first.receiver.Close())
	_, err = r.archive.Restore(t.Context(), "/standby", newest)
	require.ErrorIs(t, err, store.ErrInvalid)

	require.NoError(t, r.open("/standby", false).Close())
	before := r.disk.Files()
	for _, dir := range []string{"/standby", storeDir, archiveDir, path.Join(archiveDir, headName)} {
		_, err = r.archive.Follow(t.Context(), dir, Options{})
		require.ErrorIs(t, err, store.ErrInvalid, dir)
	}
	require.Equal(t, before, r.disk.Files())
}

func TestAStandbyStopsAtAnotherArchiveOrAMissingShipment(t *testing.T) {
	r := newRig(t, 1)
	r.once(Options{})
	first := r.standby("/standby")
	r.follow(first)
	require.NoError(t, first.receiver.Close())
	r.put(r.store, "state", "k", "v")
	r.once(Options{})
	require.NoError(t, r.disk.Start().Remove(path.Join(archiveDir, logName(2))))
	_, err := r.archive.Follow(t.Context(), "/standby", Options{})
	require.ErrorContains(t, err, logName(2)+" is missing")

	other, err := InDirectory(r.disk.Start().Env(), "/other")
	require.NoError(t, err)
	_, err = other.Once(t.Context(), sourceOf(r.store), Options{})
	require.NoError(t, err)
	_, err = other.Follow(t.Context(), "/standby", Options{})
	requireRefusal(t, err, "was not made from")
}

func TestAStandbyIsCleanedByItsOwnDeadlines(t *testing.T) {
	r := newRig(t, 1)
	require.NoError(t, r.table(r.store, "events").Configure(store.Config{SegmentBytes: 2 << 10, KeepHistory: true, MaxCompactionLag: time.Hour}))
	r.put(r.store, "events", "person", "a secret")
	r.put(r.store, "state", "k", "overwritten")
	r.once(Options{})
	follower := r.standby("/standby")
	r.follow(follower)
	r.write(r.store, "events", func(b *store.Batch) { b.Erase("person") })
	for range 100 {
		r.put(r.store, "state", "k", strings.Repeat("v", 100))
	}
	r.once(Options{})
	r.follow(follower)
	require.True(t, r.holds("/standby", "a secret") && r.holds("/standby", "overwritten"))
	r.pass(2 * time.Hour)
	require.NoError(t, newUpkeep(follower, hclog.NewNullLogger()).runIfDue(t.Context()))
	require.False(t, r.holds("/standby", "a secret") || r.holds("/standby", "overwritten"))
	require.Equal(t, describe(t, r.store), describe(t, r.open("/standby", true)))
}

// The standby crashes at each step of its first load, of shipments of every kind, and of a promotion.
func TestAStandbyThatCrashesAnywhereOpensAsOfOneShipment(t *testing.T) {
	seed := testutil.Seed(t)
	random := rand.New(rand.NewPCG(seed, 0))
	r := newRig(t, seed)
	p := r.disk.Start()
	remote, _ := archiveOn(p)
	var states []string
	var crashes []*simfs.Disk
	crashAnywhere := func(disk *simfs.Disk, odds int) simfs.Hook {
		return func(op simfs.Op) simfs.Fault {
			if op.Kind.Mutates() && random.IntN(odds) == 0 {
				crashes = append(crashes, []func(uint64) *simfs.Disk{disk.Clone, disk.AfterPowerCut}[random.IntN(2)](random.Uint64()))
			}
			return simfs.Proceed
		}
	}
	p.Intercept(crashAnywhere(r.disk, 4))
	var follower *restorer
	for round := range 6 {
		for range 25 {
			r.churn(random)
		}
		switch r.put(r.store, "state", "k", "v"); round {
		case 2: // The table is shipped afresh.
			table := r.table(r.store, "state")
			require.NoError(t, table.TrimBefore(t.Context(), table.Stats().EndOffset))
			r.put(r.store, "state", "k", "w")
		case 3:
			require.NoError(t, r.store.Drop("state"))
			r.put(r.store, "state", "k", "w")
		}
		r.once(Options{})
		states = append(states[max(len(states)-1, 0):], describe(t, r.store))
		if follower == nil {
			var err error
			follower, err = remote.newRestorer("/standby", hclog.NewNullLogger(), true)
			require.NoError(t, err)
		}
		r.follow(follower)
		require.NoError(t, newUpkeep(follower, hclog.NewNullLogger()).runIfDue(t.Context()))
		for ofStandby := len(crashes); len(crashes) > 0; ofStandby-- {
			disk := crashes[0]
			crashes = crashes[1:]
			requireResumes(t, disk.Clone(1), states[len(states)-1])
			if names, _ := disk.Start().List("/standby"); len(names) == 0 {
				continue
			}
			promoter := disk.Start()
			if _, err := promoter.Stat(path.Join("/standby", standby.JournalFile)); err == nil && ofStandby > 0 {
				promoter.Intercept(crashAnywhere(disk, 100))
				require.NoError(t, standby.Promote(promoter.Env(), hclog.NewNullLogger(), "/standby"))
			}
			s, err := openOn(disk, "/standby", false)
			if err != nil && round == 0 {
				require.ErrorIs(t, err, store.ErrCorrupt)
				continue
			}
			require.NoError(t, err)
			require.Contains(t, states, describe(t, s))
			require.NoError(t, s.Close())
			requireSound(t, disk, "/standby")
		}
	}
}

func TestABackupOfAStandbyIsNeverOfTwoShipments(t *testing.T) {
	r := newRig(t, 1)
	ship := func(value string) string {
		r.put(r.store, "a", "k", value)
		r.put(r.store, "b", "k", value)
		r.once(Options{})
		return describe(t, r.store)
	}
	p := r.disk.Start()
	remote, _ := archiveOn(p)
	follower, err := remote.newRestorer("/standby", hclog.NewNullLogger(), true)
	require.NoError(t, err)
	states := []string{ship("first")}
	r.follow(follower)
	states = append(states, ship("second"))
	var moments []*simfs.Disk
	p.Intercept(func(op simfs.Op) simfs.Fault {
		if op.Kind == simfs.OpSync {
			moments = append(moments, r.disk.Clone(1))
		}
		return simfs.Proceed
	})
	r.follow(follower)
	refused := 0
	for _, disk := range append(moments, r.disk) {
		reader, err := openOn(disk, "/standby", true)
		require.NoError(t, err)
		if err := reader.Backup(t.Context(), "/backup"); err != nil {
			require.ErrorIs(t, err, store.ErrConflict)
			refused++
			continue
		}
		copied, err := openOn(disk, "/backup", false)
		require.NoError(t, err)
		require.Contains(t, states, describe(t, copied))
	}
	require.True(t, refused > 0 && refused <= len(moments))
}

// requireResumes runs a standby again after a crash, unless a promotion has got far enough to forbid that.
func requireResumes(t *testing.T, disk *simfs.Disk, want string) {
	p := disk.Start()
	a, _ := archiveOn(p)
	follower, err := a.newRestorer("/standby", hclog.NewNullLogger(), true)
	if _, marked := p.Stat(path.Join("/standby", standby.MarkerFile)); err == nil || marked == nil {
		require.NoError(t, err)
		require.NoError(t, follower.follow(context.Background(), hclog.NewNullLogger()))
		require.NoError(t, follower.receiver.Close())
	}
	s, err := openOn(disk, "/standby", false)
	require.NoError(t, err)
	require.Equal(t, want, describe(t, s))
}
