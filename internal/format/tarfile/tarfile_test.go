package tarfile_test

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/format/tarfile"
	"github.com/foldlog/foldlog/internal/format/tarfile/tarread"
)

func TestTheStandardLibraryReadsWhatIsWritten(t *testing.T) {
	entries := []tarfile.Entry{{Kind: tarfile.Dir, Name: strings.Repeat("d", 255) + "/", Mode: 0o750, UID: 1 << 30, GID: 5}}
	for n := range 1100 {
		entries = append(entries, tarfile.Entry{Kind: tarfile.File, Name: strings.Repeat("n", n+1), Mode: 0o640, Size: int64(n), Time: 1 << 31, UID: n})
	}
	var stream bytes.Buffer
	w := tarfile.NewWriter(&stream)
	for _, e := range entries {
		require.NoError(t, w.Begin(e))
		_, err := io.WriteString(w, e.Name[:e.Size])
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())

	r := tarread.New(&stream)
	for _, want := range entries {
		got, err := r.Next()
		require.NoError(t, err)
		require.Equal(t, want, got)
		content, err := io.ReadAll(r)
		require.NoError(t, err)
		require.Equal(t, want.Name[:want.Size], string(content))
	}
	_, err := r.Next()
	require.ErrorIs(t, err, io.EOF)
	require.Zero(t, stream.Len())
}

func TestAnEntryOfTheWrongSizeIsRefused(t *testing.T) {
	w := tarfile.NewWriter(io.Discard)
	require.NoError(t, w.Begin(tarfile.Entry{Kind: tarfile.File, Name: "f", Size: 1}))
	_, err := io.WriteString(w, "ab")
	require.Error(t, err)
	require.Error(t, w.Close())
}
