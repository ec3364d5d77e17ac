package dump

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/test/testutil"
)

func dump(t *testing.T, path string, records bool) (string, error) {
	var out strings.Builder
	err := (&Dumper{FS: vfs.System().FS, Out: &out, Records: records}).File(t.Context(), path)
	return out.String(), err
}

func TestItPrintsWhatKafkaPrinted(t *testing.T) {
	t.Chdir(testutil.SharedData(t, "kafka-4.4/broker"))
	for _, name := range []string{"cleaned-0", "codecs-0", "txn-cleaned-0"} {
		text, err := os.ReadFile(filepath.Join("..", "dumps", name+".txt"))
		require.NoError(t, err)
		want := strings.ReplaceAll(string(text), name+"/", name+string(filepath.Separator))
		paths, err := filepath.Glob(name + "/*")
		require.NoError(t, err)
		for _, records := range []bool{true, false} {
			var got string
			for _, path := range slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return Check(path) != nil }) {
				text, err := dump(t, path, records)
				require.NoError(t, err)
				got += text
			}
			require.Equal(t, want, got)
			want = strings.Join(slices.DeleteFunc(strings.SplitAfter(want, "\n"), func(line string) bool { return strings.HasPrefix(line, "|") }), "")
		}
	}
}

func TestDamageIsAnErrorAndPaddingIsNot(t *testing.T) {
	flip := func(at int) func([]byte) []byte { return func(data []byte) []byte { data[at] ^= 1; return data } }
	cut := func(data []byte) []byte { return data[:len(data)-3] }
	pad := func(data []byte) []byte { return append(data, make([]byte, 2400)...) }
	for name, c := range map[string]struct {
		ext          string
		change       func([]byte) []byte
		prints, says string
	}{
		"a record":         {".log", flip(90), "isvalid: false", "fails its checksum"},
		"a base offset":    {".log", flip(102 + 7), "baseOffset: 0 ", "where 1 is due"},
		"a cut log":        {".log", cut, "Found 99 invalid bytes at the end of 00000000000000000000.log\n", "cut short"},
		"a padded log":     {".log", pad, "lastOffset: 293 ", ""},
		"an offset":        {".index", flip(3), "position: ", "no batch at byte"},
		"a position":       {".index", flip(7), "position: ", "no batch at byte"},
		"a far position":   {".index", flip(4), "position: ", "past the last"},
		"a cut index":      {".index", cut, "position: ", "cut short"},
		"a padded index":   {".index", pad, "position: ", ""},
		"only padding":     {".index", func([]byte) []byte { return pad(nil) }, "offset: 0 position: 0\n", ""},
		"an empty index":   {".index", func([]byte) []byte { return nil }, ".index is empty.\n", ""},
		"a zeroed entry":   {".index", func(data []byte) []byte { clear(data[8:16]); return data }, "position: ", "entries follow"},
		"a time":           {".timeindex", flip(7), "timestamp: ", "first to reach"},
		"padding of times": {".timeindex", pad, "timestamp: ", ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, os.CopyFS(dir, os.DirFS(testutil.SharedData(t, "kafka-real/three-segments-0"))))
			path := filepath.Join(dir, "00000000000000000000"+c.ext)
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(path, c.change(data), 0o600))
			out, err := dump(t, path, false)
			require.Contains(t, out, c.prints)
			if c.says == "" {
				require.NoError(t, err)
			} else {
				require.ErrorIs(t, err, errs.ErrCorrupt)
				require.ErrorContains(t, err, c.says)
			}
		})
	}
}

func TestOldFormatsAreRefusedByName(t *testing.T) {
	_, err := dump(t, testutil.SharedData(t, "kafka-4.4/old-formats/magic1-0/00000000000000000000.log"), true)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "magic 1")
}

func TestBrokenTextIsReplacedAsInJava(t *testing.T) {
	for text, want := range map[string]string{
		"é\xe2\x82": "é?", "\xf0\x9f\x98a": "?a", "\xed\xa0\x80": "?", "\xc0\x80": "??", "\xe0\x80\x80": "???", "\xf4\x90": "??",
	} {
		require.Equal(t, strings.ReplaceAll(want, "?", "\ufffd"), javaString([]byte(text)), "%q", text)
	}
}
