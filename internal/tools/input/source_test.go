package input

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
)

// An endlessLine is a start followed by one byte for ever. It notes how far it has been read.
type endlessLine struct {
	start   string
	fill    byte
	reached int64
}

func (e *endlessLine) ReadAt(p []byte, offset int64) (int, error) {
	for i := range p {
		p[i] = e.fill
	}
	copy(p, e.start[min(offset, int64(len(e.start))):])
	e.reached = max(e.reached, offset+int64(len(p)))
	return len(p), nil
}

func TestAnOverlongLineIsRefusedWithoutReadingItsEnd(t *testing.T) {
	const limit, size = 2 << 20, 256 << 20
	opts := Options{Keys: []string{"id"}, MaxRowBytes: limit}
	for _, start := range []string{"", "id,n\n1,", "id,n\né,\"", `{"id":"`, `[{"id":1},{"id":"`} {
		line := &endlessLine{start: start, fill: 'x'}
		_, err := Check(t.Context(), &Source{data: line, size: size}, opts)
		require.ErrorContains(t, err, "longer than the limit of 2.0 MiB", start)
		require.Less(t, line.reached, int64(2*limit), start)
	}

	line := &endlessLine{}
	source, err := Open(t.Context(), "-", io.NewSectionReader(line, 0, size))
	require.NoError(t, err)
	_, err = Check(t.Context(), source, opts)
	require.ErrorContains(t, err, "longer than the limit")
	require.Less(t, line.reached, int64(size/4))
	require.NoError(t, source.Close())
}

func TestAPipedArrayOnOneVeryLongLineLoadsWhole(t *testing.T) {
	if testing.Short() {
		t.Skip("it reads 40 MB several times")
	}
	item := `{"id":"a","pad":"` + strings.Repeat("x", 10_000) + `"},`
	source, err := Open(t.Context(), "-", strings.NewReader("["+strings.Repeat(item, 4000)+"{\"id\":\"caf\xe9\"}]"))
	require.NoError(t, err)
	defer source.Close()
	plan, err := Check(t.Context(), source, Options{Keys: []string{"id"}, MaxRowBytes: 1 << 20})
	require.NoError(t, err)
	var keys string
	require.NoError(t, plan.Each(t.Context(), func(r store.Record) error { keys += r.Key; return nil }))
	require.Equal(t, strings.Repeat("a", 4000)+"café", keys)
}
