package cli

import (
	"io"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/store"
)

func TestThePictureOfAnyLogFitsAScreen(t *testing.T) {
	now := time.Now()
	for _, segments := range []int{1, 2, 13, 14, 100, 5000} {
		const start, each = int64(1e9), 700_000
		s := partStat{title: "orders", Segments: segments, StartOffset: start}
		s.layout = table.Layout{Start: start, RetainedStart: start + each, Cleaner: cleaner.Assessment{Compact: true, Ratio: 0.6}}
		for i := range int64(segments) {
			s.layout.Segments = append(s.layout.Segments, table.SegmentLayout{
				Summary: segment.Summary{Base: start + i*each, End: start + (i+1)*each, Size: 64 << 20, Records: each, MaxTime: now.UnixMilli()},
				Live:    each / 4, Dirty: i >= int64(segments)/3,
			})
		}
		covered, next := 0, start
		for _, b := range s.bands() {
			require.Equal(t, next, b.base)
			covered, next = covered+b.segments, b.end
		}
		require.Equal(t, segments, covered)

		var out strings.Builder
		require.NoError(t, newConsole(nil, &out, io.Discard).drawLog(s, now))
		require.Less(t, strings.Count(out.String(), "\n"), 24)
		for line := range strings.Lines(out.String()) {
			require.LessOrEqual(t, utf8.RuneCountInString(line), 80, line)
		}
		require.Contains(t, out.String(), "25%  active")
		require.Contains(t, out.String(), "will delete offsets 1000000000-1000699999")
		require.Contains(t, out.String(), "60% is dirty")
	}
}

func TestStatShowsCursors(t *testing.T) {
	dir := t.TempDir()
	s, err := store.Open(dir, nil)
	require.NoError(t, err)
	totals, err := s.Table("totals", nil)
	require.NoError(t, err)
	var b store.Batch
	b.MoveCursor("by-day", store.Oldest(), store.AtOffset(42))
	_, err = totals.Write(t.Context(), &b)
	require.NoError(t, err)
	require.NoError(t, s.Close())

	var out strings.Builder
	c := newConsole(nil, &out, io.Discard)
	c.outTerminal = true
	require.Equal(t, exitDone, run(t.Context(), c, []string{"-d", dir, "stat", "totals"}))
	require.Contains(t, out.String(), "Cursors    by-day at offset 42\n")
}
