package cli

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/store"
)

// awkwardBytes favours what sits on the borders between a record line's three forms of value.
func awkwardBytes() *rapid.Generator[[]byte] {
	pieces := rapid.SampledFrom([]string{
		"{", "}", "[", "]", `"`, `\`, ":", ",", " ", "\t", "\n", "\r", "\x00", "\x7f", "\xff", "\xed\xa0\x80", "é", "\ufeff", "\u2028",
		"null", "1.50", `"a"`, `\ud800`, "//", "<&>",
	})
	documents := rapid.SampledFrom([]string{
		"{}", "[]", `{"a": 1e3,"a":"\u00e9\/"}`, "[\t1 ]", "{\n}", "[\r]", " []", "[] ", "[\"\xff\"]", `["\ud800"]`,
		strings.Repeat("[", 999) + strings.Repeat("]", 999), strings.Repeat("[", 1000) + strings.Repeat("]", 1000),
	})
	joined := rapid.Map(rapid.SliceOfN(pieces, 0, 6), func(list []string) string { return strings.Join(list, "") })
	texts := rapid.Map(rapid.OneOf(joined, documents, rapid.String()), func(text string) []byte { return []byte(text) })
	return rapid.OneOf(texts, texts, rapid.SliceOf(rapid.Byte()))
}

func anyRecord(t *rapid.T) store.Record {
	names := rapid.Map(awkwardBytes(), func(b []byte) string { return string(b) }).Filter(func(s string) bool { return !batch.Reserved(s) })
	r := store.Record{
		Key:     names.Filter(func(s string) bool { return s != "" }).Draw(t, "key"),
		Time:    time.UnixMilli(rapid.Int64Range(-1e13, 1.7e12).Draw(t, "time")),
		Deleted: rapid.IntRange(0, 4).Draw(t, "kind") == 0,
	}
	if !r.Deleted {
		r.Value = awkwardBytes().Draw(t, "value")
	}
	for range rapid.IntRange(0, 3).Draw(t, "headers") {
		value := rapid.OneOf(rapid.Just[[]byte](nil), awkwardBytes()).Draw(t, "header value")
		r.Headers = append(r.Headers, store.Header{Key: names.Draw(t, "header key"), Value: value})
	}
	return r
}

// readLog returns a table's records through the Go API.
func readLog(t *testing.T, dir, name string) []store.Record {
	s, err := store.Open(dir, &store.Options{ReadOnly: true})
	require.NoError(t, err)
	defer s.Close()
	table, err := s.Table(name, nil)
	require.NoError(t, err)
	var records []store.Record
	for ev, err := range table.Subscribe(t.Context(), "", store.Oldest()) {
		require.NoError(t, err)
		if ev.Kind == store.KindCaughtUp {
			break
		}
		records = append(records, ev.Record)
	}
	return records
}

func TestExportThenImportIsByteExact(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		records := rapid.SliceOfN(rapid.Custom(anyRecord), 1, 40).Draw(t, "records")
		dir := filepath.Join(outer.TempDir(), "data")
		s, err := store.Open(dir, nil)
		require.NoError(t, err)
		table, err := s.Table("original", &store.Config{KeepHistory: true})
		require.NoError(t, err)
		var b store.Batch
		for _, r := range records {
			b.Add(r)
		}
		_, err = table.Write(outer.Context(), &b)
		require.NoError(t, err)
		require.NoError(t, s.Close())

		foldlog(t, dir, foldlog(t, dir, "", "export", "original"), "import", "copy", "-", "--keep-history")

		copied := readLog(outer, dir, "copy")
		require.Len(t, copied, len(records))
		for i, want := range records {
			got := copied[i]
			require.Equal(t, want.Key, got.Key)
			require.Equal(t, string(want.Value), string(got.Value))
			require.Equal(t, want.Deleted, got.Deleted)
			require.Equal(t, want.Headers, got.Headers)
			require.Equal(t, want.Time.UnixMilli(), got.Time.UnixMilli())
		}
	})
}
