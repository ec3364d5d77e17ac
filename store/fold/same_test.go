package fold_test

import (
	"bytes"
	"log"
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// A trial is an entity with one event, whose state is due for a snapshot at the first Load.
type trial[S any] struct {
	fold.Aggregate[S]
	t       *testing.T
	applied int
	logged  bytes.Buffer
}

func newTrial[S any](t *testing.T, apply func(*S)) *trial[S] {
	a := &trial[S]{t: t}
	logger := hclog.New(&hclog.LoggerOptions{Output: &a.logged, Level: hclog.Warn})
	db := openStore(t, t.TempDir(), &store.Options{Logger: logger})
	a.Events, a.Snapshots, a.Every = openTable(t, db, "events", &trimmable), openTable(t, db, "snapshots", nil), 1
	a.Apply = func(state *S, _ store.Record) error {
		a.applied++
		apply(state)
		return nil
	}
	putKeys(t, a.Events, "k")
	return a
}

func (a *trial[S]) load() S {
	a.t.Helper()
	state, _, err := a.Load(a.t.Context(), "k")
	require.NoError(a.t, err)
	return state
}

func savesNone[S any](cause string, apply func(*S)) func(*testing.T) {
	return func(t *testing.T) {
		a := newTrial(t, apply)
		for range 3 {
			a.load()
		}
		require.Equal(t, 3, a.applied)
		require.Equal(t, 1, strings.Count(a.logged.String(), "none is saved"))
		require.Contains(t, a.logged.String(), cause)

		require.ErrorIs(t, a.TrimBefore(t.Context(), 1), store.ErrInvalid)
		require.Zero(t, a.Events.Stats().StartOffset)
		require.Zero(t, a.Snapshots.Stats().EndOffset)
	}
}

type (
	Base     struct{ Version int }
	Shipment struct{ Carrier string }
	Scope    struct{ *Scope }

	shadowing struct {
		Base
		Version int
	}
	twins struct {
		A int `msgpack:"n"`
		B int `msgpack:"n"`
	}
	sparse struct {
		Table map[string]int `msgpack:",omitempty"`
		Float float64        `msgpack:",omitempty"`
	}
	basket struct {
		Items, Before []int
		Current, Best *int
		Tags, Labels  map[string]int
		Count         int
	}
	ring struct{ Next *ring }

	// forgetful decodes into a copy of itself.
	forgetful struct{ N int }
)

func (f forgetful) MarshalText() ([]byte, error) { return []byte{byte(f.N)}, nil }
func (forgetful) UnmarshalText([]byte) error     { return nil }

func TestAStateThatWouldComeBackChangedGetsNoSnapshot(t *testing.T) {
	var printed bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&printed)

	for name, test := range map[string]func(*testing.T){
		"shadowed field":       savesNone(".Base.Version", func(s *shadowing) { s.Base.Version, s.Version = 7, 3 }),
		"one name twice":       savesNone(".A", func(s *twins) { s.A, s.B = 1, 2 }),
		"nil embedded pointer": savesNone(".Shipment is nil", func(*struct{ *Shipment }) {}),
		"pointer to nil":       savesNone("is not nil", func(s **[]int) { *s = new([]int) }),
		"omitted empty map":    savesNone(".Table is not nil", func(s *sparse) { s.Table = map[string]int{} }),
		"omitted minus zero":   savesNone(".Float", func(s *sparse) { s.Float = math.Copysign(0, -1) }),
		"times as keys":        savesNone("other keys", func(s *map[time.Time]int) { *s = map[time.Time]int{time.Unix(9, 0).UTC(): 1} }),
		"pointers as keys":     savesNone("other keys", func(s *map[*int]int) { *s = map[*int]int{new(1): 1} }),
		"shared pointer":       savesNone("share memory", func(s *basket) { s.Best = new(1); s.Current = s.Best }),
		"pointer into a slice": savesNone("share memory", func(s *basket) { s.Items = []int{1, 2}; s.Current = &s.Items[1] }),
		"pointer to a field":   savesNone("share memory", func(s *basket) { s.Current = &s.Count }),
		"shared slice":         savesNone("share memory", func(s *basket) { s.Items = []int{1, 2}; s.Before = s.Items[:1] }),
		"shared map":           savesNone("share memory", func(s *basket) { s.Tags = map[string]int{}; s.Labels = s.Tags }),
		"cycle":                savesNone("cycle", func(s *ring) { s.Next = s }),
		"embeds itself":        savesNone("embeds itself", func(*Scope) {}),
		"faulty method":        savesNone("another value", func(s *forgetful) { s.N = 1 }),
	} {
		t.Run(name, test)
	}
	require.Empty(t, printed.String())
}

// set marshals its members in whatever order the map gives them, and leaves out its count of calls.
type set struct {
	members map[string]bool
	calls   int
}

func (s set) MarshalMsgpack() ([]byte, error) {
	return msgpack.Marshal(slices.Collect(maps.Keys(s.members)))
}

func (s *set) UnmarshalMsgpack(data []byte) error {
	var members []string
	err := msgpack.Unmarshal(data, &members)
	s.members = make(map[string]bool)
	for _, member := range members {
		s.members[member] = true
	}
	return err
}

func TestAnOrdinaryStateKeepsItsSnapshot(t *testing.T) {
	type state struct {
		*Shipment
		*Base   `msgpack:",noinline"`
		Version int
		Halves  [2][]int
		Empty   []struct{}
		NaN     float64
		Now     time.Time
		Zero    big.Int
		Members set
		Self    *state `msgpack:"-"`
	}
	a := newTrial(t, func(s *state) {
		whole := []int{1, 2}
		s.Shipment, s.Halves, s.Empty = &Shipment{"post"}, [2][]int{whole[:1], whole[1:]}, make([]struct{}, 2)
		s.NaN, s.Now, s.Self = math.NaN(), time.Now(), s
		s.Zero.Sub(big.NewInt(5), big.NewInt(5))
		s.Members = set{map[string]bool{"a": true, "b": true, "c": true, "d": true}, 4}
	})
	first, second := a.load(), a.load()
	require.Equal(t, 1, a.applied)
	require.Empty(t, a.logged.String())
	require.Equal(t, first.Members.members, second.Members.members)
	require.Nil(t, second.Self)
}

func TestTimesComeBackInTheirOwnZones(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	zones := []*time.Location{time.UTC, time.UTC, time.Local, berlin, time.FixedZone("", -5*3600), time.FixedZone("CET", 3600)}
	type visit struct{ At *time.Time }
	type state struct {
		Never  time.Time
		List   []time.Time
		ByRoom map[int]map[string]visit
	}
	a := newTrial(t, func(s *state) {
		s.ByRoom = make(map[int]map[string]visit)
		for i, zone := range zones {
			at := time.Unix(1_700_000_000, 0).In(zone)
			s.List, s.ByRoom[i] = append(s.List, at), map[string]visit{"ann": {&at}, "bob": {}}
		}
	})
	// Half a year on, a zone with summer time differs from one with a fixed offset.
	show := func(s state) (texts []string) {
		for i := range zones {
			for _, at := range []time.Time{s.Never, s.List[i], *s.ByRoom[i]["ann"].At} {
				texts = append(texts, at.AddDate(0, 6, 0).String()+at.Location().String())
			}
		}
		return texts
	}
	require.Equal(t, show(a.load()), show(a.load()))
	require.Equal(t, 1, a.applied)
}

// storeUnchecked turns the trial's snapshot into one of state, in the form that older builds wrote.
func (a *trial[S]) storeUnchecked(state S) {
	stored, err := a.Snapshots.Get("k")
	require.NoError(a.t, err)
	var fields map[string]any
	require.NoError(a.t, msgpack.Unmarshal(stored.Value, &fields))
	delete(fields, "checked")
	fields["state"], err = msgpack.Marshal(state)
	require.NoError(a.t, err)
	data, err := msgpack.Marshal(fields)
	require.NoError(a.t, err)
	write(a.t, a.Snapshots, func(b *store.Batch) { b.Put("k", data) })
}

func TestAnUncheckedSnapshotIsUsedOnlyWhereItsEventsAreGone(t *testing.T) {
	withUnchecked := func(apply func(*sparse)) *trial[sparse] {
		a := newTrial(t, func(*sparse) {})
		a.load()
		a.storeUnchecked(sparse{Float: 9})
		a.Every, a.applied = 100, 0
		a.Apply = func(s *sparse, _ store.Record) error { a.applied++; apply(s); return nil }
		return a
	}
	count := func(s *sparse) { s.Float++ }

	t.Run("rebuilt once", func(t *testing.T) {
		a := withUnchecked(count)
		require.Equal(t, []float64{1, 1}, []float64{a.load().Float, a.load().Float})
		require.Equal(t, 1, a.applied)
	})
	t.Run("rebuilt before a trim", func(t *testing.T) {
		a := withUnchecked(count)
		require.NoError(t, a.TrimBefore(t.Context(), 1))
		require.EqualValues(t, 1, a.load().Float)
	})
	t.Run("kept after a trim", func(t *testing.T) {
		a := withUnchecked(count)
		require.NoError(t, a.Events.TrimBefore(t.Context(), 1))
		putKeys(t, a.Events, "k")
		require.Equal(t, []float64{10, 10}, []float64{a.load().Float, a.load().Float})
	})
	t.Run("removed if it cannot be right", func(t *testing.T) {
		a := withUnchecked(func(s *sparse) { s.Table = map[string]int{} })
		require.NotNil(t, a.load().Table)
		require.Zero(t, a.Snapshots.Stats().Keys)
	})
}
