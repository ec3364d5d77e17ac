package fold_test

import (
	"iter"
	"math/big"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/fold"
)

// withSnapshot returns an aggregate whose key k has a snapshot of "abc".
func withSnapshot(t *testing.T, db *store.Store) *texts {
	a := newTexts(t, db)
	a.add("k", "abc")
	a.expect("k", "abc", 3)
	a.expect("k", "abc", 0)
	return a
}

func (a *texts) erase(key string) {
	write(a.t, a.Events, func(b *store.Batch) { b.Erase(key) })
}

func (a *texts) trimBefore(offset int64) {
	require.NoError(a.t, a.Events.TrimBefore(a.t.Context(), offset))
}

// dropTombstone compacts until the tombstone of key has gone too.
func (a *texts) dropTombstone(key string) {
	require.NoError(a.t, a.Events.Configure(store.Config{KeepHistory: true, TombstoneRetention: time.Millisecond}))
	require.Eventually(a.t, func() bool {
		err := a.Events.Compact(a.t.Context())
		next, stop := iter.Pull2(a.Events.History(key, 0))
		defer stop()
		_, readErr, found := next()
		return err == nil && readErr == nil && !found
	}, patience, 2*time.Millisecond)
}

func (a *texts) requireNoSnapshotHolds(key, value string) {
	a.t.Helper()
	for r, err := range a.Snapshots.History(key, 0) {
		require.NoError(a.t, err)
		require.NotContains(a.t, string(r.Value), value)
	}
}

func TestSnapshotIsSavedWhenDueAndSurvivesReopening(t *testing.T) {
	dir := t.TempDir()
	db := openStore(t, dir, nil)
	a := withSnapshot(t, db)
	a.add("k", "de")
	a.expect("k", "abcde", 2)
	a.expect("k", "abcde", 2)
	require.NoError(t, db.Close())

	a = newTexts(t, openStore(t, dir, nil))
	a.add("k", "f")
	a.expect("k", "abcdef", 3)
	a.expect("k", "abcdef", 0)
}

func TestSnapshotsAreAHundredEventsApartByDefault(t *testing.T) {
	a := newTexts(t, newStore(t))
	a.Every = 0
	a.add("k", strings.Repeat("a", 99))
	a.expect("k", strings.Repeat("a", 99), 99)
	a.add("k", "a")
	a.expect("k", strings.Repeat("a", 100), 100)
	a.expect("k", strings.Repeat("a", 100), 0)
}

func TestSnapshotOfAnotherVersionOrTypeIsIgnored(t *testing.T) {
	a := withSnapshot(t, newStore(t))
	a.Version++
	a.expect("k", "abc", 3)
	a.expect("k", "abc", 0)

	type tally struct{ Events int }
	other := fold.Aggregate[tally]{Events: a.Events, Snapshots: a.Snapshots, Version: a.Version,
		Apply: func(s *tally, _ store.Record) error { s.Events++; return nil }}
	state, _, err := other.Load(t.Context(), "k")
	require.NoError(t, err)
	require.Equal(t, 3, state.Events)

	putKeys(t, a.Snapshots, "k")
	a.expect("k", "abc", 3)
}

func TestSnapshotOfADroppedTableIsNotUsedOrKept(t *testing.T) {
	for _, letters := range []string{"x", "xyz", "wxyz"} {
		db := newStore(t)
		withSnapshot(t, db)
		require.NoError(t, db.Drop("events"))
		a := newTexts(t, db)
		a.add("k", letters)
		a.expect("k", letters, len(letters))
		a.requireNoSnapshotHolds("k", "abc")
	}
}

func TestSnapshotIsUsedOnARestoredBackupOnlyIfThatHasItsEvents(t *testing.T) {
	dir, backup := t.TempDir(), t.TempDir()
	db := openStore(t, dir, nil)
	withSnapshot(t, db).add("lost", "a")
	require.NoError(t, db.Close())
	require.NoError(t, os.CopyFS(backup, os.DirFS(dir)))
	a := newTexts(t, openStore(t, dir, nil))
	a.add("lost", "bc")
	a.expect("lost", "abc", 3)

	restored := newTexts(t, openStore(t, backup, nil))
	restored.Snapshots = a.Snapshots
	restored.add("lost", "yz") // at the very offsets of "bc"
	restored.expect("lost", "ayz", 3)
	restored.expect("k", "abc", 0)
}

func TestErasedEntityNeitherReturnsNorStaysInItsSnapshot(t *testing.T) {
	for name, after := range map[string]func(a *texts) string{
		"at once":            func(*texts) string { return "" },
		"new events":         func(a *texts) string { a.add("k", "xyz"); return "xyz" },
		"another version":    func(a *texts) string { a.Version++; return "" },
		"tombstone gone":     func(a *texts) string { a.dropTombstone("k"); return "" },
		"gone and new":       func(a *texts) string { a.dropTombstone("k"); a.add("k", "x"); return "x" },
		"its events trimmed": func(a *texts) string { a.trimBefore(3); return "" },
	} {
		t.Run(name, func(t *testing.T) {
			a := withSnapshot(t, newStore(t))
			a.erase("k")
			want := after(a)
			a.expect("k", want, len(want))
			a.requireNoSnapshotHolds("k", "abc")
		})
	}
}

func TestErasedEntityDoesNotReturnWhenEveryTraceOfItHasExpired(t *testing.T) {
	a := withSnapshot(t, newStore(t))
	a.erase("k")
	a.dropTombstone("k")
	a.trimBefore(3)
	a.expectError("k", store.ErrGap)
}

func TestErasingOneEntityLeavesOtherSnapshotsUsable(t *testing.T) {
	a := withSnapshot(t, newStore(t))
	a.add("other", "x")
	a.erase("other")
	a.dropTombstone("other")
	a.expect("k", "abc", 0)
}

func TestEraseDuringALoadLeavesNoSnapshot(t *testing.T) {
	a := newTexts(t, newStore(t))
	a.add("k", "abc")
	apply := a.Apply
	a.Apply = func(state *text, event store.Record) error {
		if string(event.Value) == "c" {
			a.erase("k")
		}
		return apply(state, event)
	}
	_, _, err := a.Load(t.Context(), "k")
	require.NoError(t, err)
	a.requireNoSnapshotHolds("k", "abc")
}

func TestRetentionIsAGapUnlessASnapshotOrDeleteCoversIt(t *testing.T) {
	ctx, a := testContext(t), withSnapshot(t, newStore(t))
	a.add("young", "ab")
	a.trimBefore(3)
	a.expect("k", "abc", 0)
	a.expectError("young", store.ErrGap)
	a.expectError("unknown", store.ErrGap)

	state, last, err := a.Execute(ctx, "k", appending("d"))
	require.NoError(t, err)
	require.Equal(t, "abcd", state.Value)
	a.Version++
	a.expectError("k", store.ErrGap)
	a.Version--
	a.expect("k", "abcd", 1)

	a.trimBefore(last + 1)
	a.expectError("k", store.ErrGap)
	write(t, a.Events, func(b *store.Batch) { b.Delete("k") })
	a.add("k", "x")
	a.expect("k", "x", 1)
}

func TestLoadUsesButSavesNoSnapshotOnAReadOnlyStore(t *testing.T) {
	dir := t.TempDir()
	withSnapshot(t, openStore(t, dir, nil)).add("k", "def")
	reader := newTexts(t, openStore(t, dir, &store.Options{ReadOnly: true}))
	reader.expect("k", "abcdef", 3)
	reader.expect("k", "abcdef", 3)
}

func TestLoadSucceedsThoughItsSnapshotCannotBeWritten(t *testing.T) {
	a := newTexts(t, newStore(t))
	require.NoError(t, a.Snapshots.Configure(store.Config{SegmentBytes: 1024}))
	long := strings.Repeat("a", 2000)
	a.add("k", long)
	a.expect("k", long, len(long))
	require.Zero(t, a.Snapshots.Stats().Keys)
}

func loadAs[S any](a *texts) error {
	typed := fold.Aggregate[S]{Events: a.Events, Snapshots: a.Snapshots, Apply: func(*S, store.Record) error { return nil }}
	_, _, err := typed.Load(a.t.Context(), "k")
	return err
}

type hidden struct {
	secret int //nolint:unused // its presence is the point
}

type lender struct{ Lent int }

type tree struct {
	lender
	Children []*tree
	When     time.Time
	Amount   big.Int
	Cache    hidden `msgpack:"-"`
}

func TestStateThatASnapshotWouldNotKeepIsInvalid(t *testing.T) {
	a := newTexts(t, newStore(t))
	for path, err := range map[string]error{
		"hidden.secret is unexported":     loadAs[hidden](a),
		".A[][].secret is unexported":     loadAs[struct{ A map[string][]*hidden }](a),
		".M[key].secret is unexported":    loadAs[struct{ M map[hidden]bool }](a),
		".hidden.secret is unexported":    loadAs[[2]struct{ hidden }](a),
		".lender is unexported":           loadAs[struct{ *lender }](a),
		".Extra[] is an interface":        loadAs[struct{ Extra map[string]any }](a),
		".Hook is a func":                 loadAs[struct{ Hook func() }](a),
		"embeds Time, whose marshalling ": loadAs[stamped](a),
	} {
		require.ErrorIs(t, err, store.ErrInvalid, path)
		require.ErrorContains(t, err, path)
	}
	a.Snapshots = nil
	require.NoError(t, loadAs[hidden](a))
}

type stamped struct {
	time.Time
	Note string
}

func TestSnapshotKeepsNestedEmbeddedAndSelfMarshallingFields(t *testing.T) {
	base := newTexts(t, newStore(t))
	base.add("k", "a")
	applied := 0
	a := fold.Aggregate[tree]{Events: base.Events, Snapshots: base.Snapshots, Every: 1, Apply: func(s *tree, _ store.Record) error {
		applied++
		s.Lent, s.When, s.Children = 7, time.Unix(1_700_000_000, 5), []*tree{{lender: lender{8}}}
		s.Amount.SetInt64(42)
		return nil
	}}
	for range 2 {
		state, _, err := a.Load(t.Context(), "k")
		require.NoError(t, err)
		require.Equal(t, []int{7, 8, 42, 5}, []int{state.Lent, state.Children[0].Lent, int(state.Amount.Int64()), state.When.Nanosecond()})
	}
	require.Equal(t, 1, applied)
}
