package store_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

func (r *rig) erase(key string) int64 { return r.write(func(b *store.Batch) { b.Erase(key) }) }

// restoreFrom puts a backup in the store's place.
func (r *rig) restoreFrom(dir string) {
	require.NoError(r.t, r.db.Close())
	require.NoError(r.t, errors.Join(r.disk.RemoveAll("/db"), r.disk.Copy(dir, "/db")))
	r.open(nil)
}

// readUntil gives a mirror the events up to a key's.
func (m *replica) readUntil(t require.TestingT, table *store.Table, key string) {
	for e, err := range table.Subscribe(background, "", m.next) {
		require.NoError(t, err)
		require.NotEqual(t, store.KindCaughtUp, e.Kind)
		if m.apply(e); e.Key == key {
			return
		}
	}
}

// In each case a reader passes over the key "skipped" because of something that the backup lacks.
func TestAReaderThatSkippedARecordGetsItOrAGapAfterARestore(t *testing.T) {
	causes := map[string]func(*rig){
		"overwritten":           func(r *rig) { r.put("skipped", "new") },
		"overwritten, cleaned":  func(r *rig) { r.put("skipped", "new"); r.compact() },
		"deleted, cleaned":      func(r *rig) { r.delete("skipped"); r.compact() },
		"deleted, expired":      func(r *rig) { r.delete("skipped"); r.compact(); r.wait(48 * time.Hour); r.compact() },
		"erased":                func(r *rig) { r.erase("skipped") },
		"erased, expired":       func(r *rig) { r.erase("skipped"); r.compact(); r.wait(48 * time.Hour); r.compact() },
		"trimmed with no write": func(r *rig) { require.NoError(r.t, r.TrimBefore(background, 2)) },
	}
	starts := map[string]func(*rig, func(*rig)) *replica{
		"oldest": func(r *rig, cause func(*rig)) *replica {
			cause(r)
			return &replica{}
		},
		"current": func(r *rig, cause func(*rig)) *replica {
			cause(r)
			return &replica{next: store.Current()}
		},
		"loading": func(r *rig, cause func(*rig)) *replica {
			m := &replica{next: store.Current()}
			m.readUntil(r.t, r.Table, "a")
			cause(r)
			return m
		},
	}
	for causeName, cause := range causes {
		for startName, start := range starts {
			t.Run(causeName+"/"+startName, func(t *testing.T) {
				r := newRig(t, store.Config{}, store.Options{})
				for _, key := range []string{"a", "skipped", "b", "c"} {
					r.put(key, "old")
				}
				require.NoError(t, r.db.Backup(background, "/backup"))
				m := start(r, cause)
				if _, err := untilCaughtUp(r.Table, "", m.next); errors.Is(err, store.ErrGap) {
					m = &replica{}
				}
				m.readUntil(t, r.Table, "b")
				r.write(func(b *store.Batch) { b.MoveCursor("reader", store.Position{}, m.next) })
				require.NoError(t, r.TrimBefore(background, r.Stats().EndOffset))
				stored, err := r.Cursor("reader")
				require.NoError(t, err)
				require.Equal(t, m.next, stored, "a cursor keeps all of a position, also when a trim carries it")
				require.NoError(t, m.next.UnmarshalText([]byte(stored.String())))

				r.restoreFrom("/backup")
				for i := range 5 {
					r.put(fmt.Sprint("reused ", i), "v")
				}
				if err := m.catchUp(r.Table); err != nil {
					require.ErrorIs(t, err, store.ErrGap)
				} else {
					require.Equal(t, r.state(), m.values())
				}
			})
		}
	}
}

func TestAViewsPositionKnowsOfAnErasureThatTheBackupLacks(t *testing.T) {
	r := newRig(t, store.Config{KeepHistory: true}, store.Options{})
	r.put("erased", "v")
	r.put("other", "v")
	require.NoError(t, r.db.Backup(background, "/backup"))
	r.erase("erased")
	view, err := r.View(store.AtOffset(2))
	require.NoError(t, err)
	require.Equal(t, map[string]string{"other": "v"}, valuesOf(t, view.Scan("")))
	require.NoError(t, view.Close())

	r.restoreFrom("/backup")
	_, err = untilCaughtUp(r.Table, "", view.Position())
	require.ErrorIs(t, err, store.ErrGap)
}

func TestAPositionFromBeforeABackupHoldsInItAlsoInTheReleasedForm(t *testing.T) {
	r := newRig(t, store.Config{}, store.Options{})
	for _, key := range []string{"trimmed", "a", "b", "c", "b"} {
		r.put(key, "v")
	}
	require.NoError(t, r.TrimBefore(background, 1))
	r.compact()
	var m replica
	m.readUntil(t, r.Table, "a")
	require.NoError(t, r.db.Backup(background, "/backup"))
	r.put("lost", "v")
	r.restoreFrom("/backup")
	r.put("reused", "v")

	released, _, extended := strings.Cut(m.next.String(), "_")
	require.True(t, extended)
	for _, text := range []string{m.next.String(), released} {
		resumed := replica{records: map[string]store.Record{"a": m.records["a"]}}
		require.NoError(t, resumed.next.UnmarshalText([]byte(text)))
		require.NoError(t, resumed.catchUp(r.Table))
		require.Equal(t, r.state(), resumed.values())
	}
}
