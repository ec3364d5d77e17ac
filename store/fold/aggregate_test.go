package fold_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// A text is the values of its events, joined.
type text struct {
	Value string
}

// texts is an aggregate that saves a snapshot every third event.
type texts struct {
	fold.Aggregate[text]
	t       *testing.T
	applied int
}

func newTexts(t *testing.T, db *store.Store) *texts {
	a := &texts{t: t}
	a.Events, a.Snapshots, a.Every = openTable(t, db, "events", nil), openTable(t, db, "snapshots", nil), 3
	if !a.Events.Config().KeepHistory {
		require.NoError(t, a.Events.Configure(*history))
	}
	a.Apply = func(state *text, event store.Record) error {
		a.applied++
		state.Value += string(event.Value)
		return nil
	}
	return a
}

// add appends each letter as an event.
func (a *texts) add(key, letters string) int64 {
	return write(a.t, a.Events, func(b *store.Batch) {
		for letter := range strings.SplitSeq(letters, "") {
			b.Put(key, []byte(letter))
		}
	})
}

// expect checks what Load gives, and how many events it applies to get there.
func (a *texts) expect(key, want string, applies int) {
	a.t.Helper()
	a.applied = 0
	state, offset, err := a.Load(a.t.Context(), key)
	require.NoError(a.t, err)
	require.Equal(a.t, want, state.Value)
	require.Equal(a.t, applies, a.applied, "events applied")
	latest, _ := a.Events.Get(key)
	require.Equal(a.t, latest.Offset, offset)
}

func (a *texts) expectError(key string, want error) {
	a.t.Helper()
	state, _, err := a.Load(a.t.Context(), key)
	require.ErrorIs(a.t, err, want)
	require.Zero(a.t, state)
}

func appending(values ...string) func(text) ([]store.Record, error) {
	return func(text) (events []store.Record, _ error) {
		for _, value := range values {
			events = append(events, store.Record{Value: []byte(value)})
		}
		return events, nil
	}
}

func TestLoadFoldsOneKeySinceItsLastDelete(t *testing.T) {
	a := newTexts(t, newStore(t))
	a.Snapshots = nil
	a.expect("k", "", 0)
	a.add("k", "ab")
	a.add("k2", "xy")
	a.add("k", "c")
	a.expect("k", "abc", 3)
	write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
	a.expect("k", "", 3)
	a.add("k", "d")
	a.expect("k", "d", 4)
}

func TestExecuteReturnsWhatLoadWould(t *testing.T) {
	type stamps struct {
		Offsets []int64
		Times   []time.Time
	}
	ctx := testContext(t)
	a := fold.Aggregate[stamps]{Events: openTable(t, newStore(t), "events", history), Apply: func(s *stamps, r store.Record) error {
		s.Offsets, s.Times = append(s.Offsets, r.Offset), append(s.Times, r.Time)
		return nil
	}}
	for _, events := range [][]store.Record{{{}, {Key: "k"}}, nil, {{Deleted: true}, {}}, {{Deleted: true}}} {
		executed, offset, err := a.Execute(ctx, "k", func(stamps) ([]store.Record, error) { return events, nil })
		require.NoError(t, err)
		loaded, expect, err := a.Load(ctx, "k")
		require.NoError(t, err)
		require.Equal(t, loaded, executed)
		require.Equal(t, expect, offset)
	}
	require.EqualValues(t, 5, a.Events.Stats().EndOffset)
}

func TestExecuteDecidesAgainAfterARivalsEvent(t *testing.T) {
	a := newTexts(t, newStore(t))
	var seen []string
	state, _, err := a.Execute(testContext(t), "k", func(state text) ([]store.Record, error) {
		if seen = append(seen, state.Value); len(seen) == 1 {
			a.add("k", "r")
		}
		return appending("m")(state)
	})
	require.NoError(t, err)
	require.Equal(t, []string{"", "r"}, seen)
	require.Equal(t, "rm", state.Value)
}

func TestExecuteNoticesRivalsThatLeaveTheKeyAbsent(t *testing.T) {
	remove := func(a *texts) { write(a.t, a.Events, func(b *store.Batch) { b.Delete("k") }) }
	for name, c := range map[string]struct {
		rival func(a *texts)
		want  string
	}{
		"delete":            {remove, ""},
		"events and delete": {func(a *texts) { a.add("k", "r"); remove(a) }, ""},
		"erasure":           {func(a *texts) { a.erase("k") }, ""},
		"events and trim":   {func(a *texts) { a.add("k", "r"); a.trimAll() }, "abcr"},
		"delete and trim":   {func(a *texts) { remove(a); a.trimAll() }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			a := newTrimmable(t, newStore(t))
			a.add("k", "abc")
			a.trimAll()
			var seen []string
			state, _, err := a.Execute(testContext(t), "k", func(state text) ([]store.Record, error) {
				seen = append(seen, state.Value)
				if len(seen) == 1 {
					c.rival(a)
				}
				return appending("m")(state)
			})
			require.NoError(t, err)
			require.Equal(t, []string{"abc", c.want}, seen)
			require.Equal(t, c.want+"m", state.Value)
		})
	}
}

func TestExecuteOfANewKeyNoticesARivalsTrimmedEvents(t *testing.T) {
	a := newTrimmable(t, newStore(t))
	var seen []string
	_, _, err := a.Execute(testContext(t), "k", func(state text) ([]store.Record, error) {
		seen = append(seen, state.Value)
		if len(seen) == 1 {
			a.add("k", "r")
			a.trimAll()
		}
		return appending("m")(state)
	})
	require.NoError(t, err)
	require.Equal(t, []string{"", "r"}, seen)
}

func TestExecuteReturnsNoStateThatLacksItsEvents(t *testing.T) {
	a := newTrimmable(t, newStore(t))
	a.add("k", "a")
	apply := a.Apply
	a.Apply = func(state *text, event store.Record) error {
		if event.Offset == 0 && a.Events.Stats().EndOffset == 2 { // The new event is stored, and not yet read back.
			a.add("k", "r")
			a.Apply = apply
			a.trimAll()
		}
		return apply(state, event)
	}
	_, _, err := a.Execute(testContext(t), "k", appending("m"))
	require.ErrorIs(t, err, store.ErrOutcomeUnknown)
	a.expect("k", "amr", 0)
}

func TestConcurrentExecutesEachGetTheirOwnState(t *testing.T) {
	ctx, db := testContext(t), newStore(t)
	a := fold.Aggregate[int]{Events: openTable(t, db, "events", history), Snapshots: openTable(t, db, "snapshots", nil), Every: 7,
		Apply: func(n *int, _ store.Record) error { *n++; return nil }}
	var workers sync.WaitGroup
	for range 4 {
		workers.Go(func() {
			for range 25 {
				var before int
				after, _, err := a.Execute(ctx, "k", func(n int) ([]store.Record, error) {
					before = n
					return []store.Record{{}}, nil
				})
				assert.NoError(t, err)
				assert.Equal(t, before+1, after)
			}
		})
	}
	workers.Wait()
	n, _, err := a.Load(ctx, "k")
	require.NoError(t, err)
	require.Equal(t, 100, n)
}

func TestExecuteStoresNothingThatIsRefused(t *testing.T) {
	ctx, a := testContext(t), newTexts(t, newStore(t))
	cause := errors.New("no")
	a.Apply = func(_ *text, event store.Record) error {
		if string(event.Value) == "panic" {
			panic(cause)
		}
		return map[string]error{"fail": cause}[string(event.Value)]
	}
	for _, decide := range []func(text) ([]store.Record, error){
		appending("fine", "fail"),
		appending("fine", "panic"),
		func(text) ([]store.Record, error) { return []store.Record{{}}, cause },
	} {
		_, _, err := a.Execute(ctx, "k", decide)
		require.ErrorIs(t, err, cause)
	}
	_, _, err := a.Execute(ctx, "k", func(text) ([]store.Record, error) { return []store.Record{{Key: "other"}}, nil })
	require.ErrorIs(t, err, store.ErrInvalid)
	require.Zero(t, a.Events.Stats().EndOffset)

	write(t, a.Events, func(b *store.Batch) { b.Put("k", []byte("fail")) })
	a.expectError("k", cause)
}

func TestLoadHeedsItsContext(t *testing.T) {
	a := newTexts(t, newStore(t))
	a.add("k", "abc")
	ctx, cancel := context.WithCancel(t.Context())
	a.Apply = func(*text, store.Record) error { cancel(); return nil }
	_, _, err := a.Load(ctx, "k")
	require.ErrorIs(t, err, context.Canceled)
}

func TestMisconfiguredAggregateIsInvalid(t *testing.T) {
	db := newStore(t)
	for _, spoil := range []func(a *texts){
		func(a *texts) { a.Events = nil },
		func(a *texts) { a.Apply = nil },
		func(a *texts) { a.Every = -1 },
		func(a *texts) { a.Snapshots = a.Events },
		func(a *texts) { a.Events = openTable(t, db, "compacted", nil) },
	} {
		a := newTexts(t, db)
		spoil(a)
		a.expectError("k", store.ErrInvalid)
	}
	newTexts(t, db).expectError("", store.ErrInvalid)
}

func TestEventsCompactedBeforeHistoryWasKeptAreAGap(t *testing.T) {
	db := newStore(t)
	events := openTable(t, db, "events", nil)
	putKeys(t, events, "k")
	putKeys(t, events, "k")
	require.NoError(t, events.Compact(t.Context()))
	newTexts(t, db).expectError("k", store.ErrGap)
}

func TestOnlyOneOfManyRivalsClosesATrimmedAccount(t *testing.T) {
	ctx, base := testContext(t), newTrimmable(t, newStore(t))
	a := fold.Aggregate[bool]{Events: base.Events, Snapshots: base.Snapshots,
		Apply: func(open *bool, _ store.Record) error { *open = true; return nil }}
	const rivals = 4
	for range 10 {
		opened := base.add("k", "a")
		require.NoError(t, a.TrimBefore(ctx, opened+1))
		var decided, done sync.WaitGroup
		decided.Add(rivals)
		for range rivals {
			done.Go(func() {
				_, _, err := a.Execute(ctx, "k", func(open bool) ([]store.Record, error) {
					if !open {
						return nil, nil
					}
					decided.Done()
					decided.Wait()
					return []store.Record{{Deleted: true}}, nil
				})
				assert.NoError(t, err)
			})
		}
		done.Wait()
		require.Equal(t, opened+2, base.Events.Stats().EndOffset)
	}
}
