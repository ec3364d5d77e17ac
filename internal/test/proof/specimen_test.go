package proof

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/store"
)

// A specimen is a small closed store with every kind of file and batch in it: a compacted table
// with gaps, tombstones and a cursor, and a compressed history with an erasure and a trimmed start.
// Each has closed segments, a snapshot, and a tail that the snapshot lacks.
type specimen struct {
	files   map[string][]byte // by their paths within the store
	answers map[string]string // of the intact store, by question
}

const specimenKeys = 12

var (
	specimenTables = []string{"state", "history"}
	specimenEpoch  = time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
)

func newSpecimen(t *testing.T) *specimen {
	dir := t.TempDir()
	s := openStore(t, dir, nil)
	for _, name := range specimenTables {
		cfg := store.Config{SegmentBytes: 1 << 10, IndexInterval: 150, FlushInterval: time.Hour, MinDirtyRatio: 1}
		if cfg.KeepHistory = name == "history"; cfg.KeepHistory {
			cfg.Compression = "snappy"
		}
		fillSpecimen(t, openTable(t, s, name, &cfg))
	}
	require.NoError(t, s.Close())

	sp := &specimen{files: map[string][]byte{}, answers: map[string]string{}}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			sp.files[path], err = os.ReadFile(filepath.Join(dir, path))
		}
		return err
	}))
	s = openStore(t, dir, &store.Options{ReadOnly: true})
	ask(s, func(question, answer string, err error) {
		require.NoError(t, err, question)
		sp.answers[question] = answer
	})
	require.NoError(t, s.Close())
	return sp
}

func fillSpecimen(t *testing.T, table *store.Table) {
	for i := range 26 {
		var b store.Batch
		when := specimenEpoch.Add(time.Duration(i) * time.Second)
		b.Add(store.Record{Key: fmt.Sprint("k", i*i%specimenKeys), Value: fmt.Append(nil, "value ", i), Time: when})
		switch {
		case i == 2:
			b.MoveCursor("reader", store.Oldest(), store.AtOffset(2))
		case i == 15:
			b.Erase("k4")
		case i%3 == 0:
			headers := []store.Header{{Key: "h", Value: []byte{byte(i)}}}
			b.Add(store.Record{Key: fmt.Sprint("k", i/3+2), Value: []byte("rare"), Headers: headers, Time: when, Deleted: i == 9})
		}
		_, err := table.Write(t.Context(), &b)
		require.NoError(t, err)
		if i == 18 {
			require.NoError(t, errors.Join(table.TrimBefore(t.Context(), 1), table.Compact(t.Context())))
		}
	}
}

// ask reads a store in every way. An answer that ends in an error holds what came before it.
func ask(s *store.Store, hear func(question, answer string, err error)) {
	listed, err := s.Tables()
	hear("tables", fmt.Sprint(listed), err)
	for _, name := range specimenTables {
		table, err := s.Table(name, nil)
		if hear(name, "", err); err != nil {
			continue
		}
		hear(name+" settings", fmt.Sprint(table.Config()), nil)
		askTable(table, func(question, answer string, err error) {
			if err != nil && !strings.HasSuffix(answer, "\n") {
				answer = ""
			}
			hear(name+" "+question, answer, err)
		})
	}
}

func askTable(table *store.Table, hear func(question, answer string, err error)) {
	list := func(question string, records iter.Seq2[store.Record, error]) {
		answer, err := lines(records)
		hear(question, answer, err)
	}
	for i := range specimenKeys {
		key := fmt.Sprint("k", i)
		r, err := table.Get(key)
		hear("get "+key, line(r), except(err, store.ErrNotFound))
		list("history "+key, table.History(key, 0))
	}
	list("scan", table.Scan(""))
	list("range", table.Range("k3", "k8"))
	for _, from := range []store.Position{
		store.Oldest(), store.Current(), store.AtOffset(17), store.AtTime(specimenEpoch.Add(11 * time.Second)),
	} {
		list("subscribe "+from.String(), untilCaughtUp(table, from))
	}
	cursor, err := table.Cursor("reader")
	hear("cursor", cursor.String(), err)
	stats := table.Stats()
	hear("stats", fmt.Sprint(stats.Keys, stats.StartOffset, stats.EndOffset), except(stats.Err, vfs.ErrGone))
}

func untilCaughtUp(table *store.Table, from store.Position) iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for event, err := range table.Subscribe(context.Background(), "", from) {
			if event.Kind == store.KindCaughtUp || !yield(event.Record, err) {
				return
			}
		}
	}
}

func line(r store.Record) string {
	return fmt.Sprintf("%d %d %q %q %v %t", r.Offset, r.Time.UnixMilli(), r.Key, r.Value, r.Headers, r.Deleted)
}

func lines(records iter.Seq2[store.Record, error]) (text string, _ error) {
	for r, err := range records {
		if err != nil {
			return text, err
		}
		text += line(r) + "\n"
	}
	return text, nil
}

// judge returns what is wrong with the store's answers. Each must be right, or, if mayFail, be right
// as far as it goes and then end in ErrCorrupt. It also reports whether one did end so.
func (sp *specimen) judge(s *store.Store, mayFail bool) (noticed bool, wrong error) {
	ask(s, func(question, answer string, err error) {
		want := sp.answers[question]
		switch {
		case wrong != nil, err == nil && answer == want:
		case mayFail && errors.Is(err, store.ErrCorrupt) && strings.HasPrefix(want, answer):
			noticed = true
		default:
			wrong = errors.Join(fmt.Errorf("%s gave\n%s\ninstead of\n%s", question, answer, want), err)
		}
	})
	return noticed, wrong
}

// holdsData reports whether a file is more than a cache or a lock, so that its loss may be an error.
func holdsData(path string) bool {
	return slices.Contains([]string{".log", ".meta", ".manifest"}, filepath.Ext(path))
}
