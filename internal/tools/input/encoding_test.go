package input

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/unicode"
)

func TestANamedEncodingIsUsed(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{"windows-1252", "id\nNESTL\xc9\xae\n", "NESTLÉ®"}, // those two bytes are UTF-8 too
		{"CP1251", "id\n\xcc\xee\xf1\xea\xe2\xe0\n", "Москва"},
		{"shift_jis", encoded(t, japanese.ShiftJIS, "id\n表示\n"), "表示"},
		{"windows-1252", byteOrderMark + "id\né\n", "é"},
		{"utf-8", encoded(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), "id\né\n"), "é"},
	} {
		got, plan, err := read(c.text, Options{Keys: []string{"id"}, Encoding: c.name})
		require.NoError(t, err, c.name)
		require.Equal(t, []string{c.want + ` {"id":"` + c.want + `"}`}, got)
		require.Empty(t, plan.Notes)
	}
}

func TestBytesOutsideTheEncodingAreNeverReplacedSilently(t *testing.T) {
	for _, name := range []string{"utf-8", "windows-1252", "shift_jis"} {
		_, _, err := read("id\na\nb\x81\n", Options{Keys: []string{"id"}, Encoding: name})
		require.ErrorContains(t, err, "line 3: it has bytes that are not", name)
	}
	_, plan, err := read("\xff\xfei\x00d\x00,\x00n\x00\n\x001\x00,\x00\x00\xd8\n\x00", keyed("id"))
	require.NoError(t, err)
	require.Equal(t, []string{"line 2 has U+FFFD, which may stand for damaged text, and is stored so"}, plan.Notes)
}

func TestRefusalsOfAnEncodingNameTheFlag(t *testing.T) {
	_, _, err := read("id\nNESTL\xc9\xae\nK\xf6ln\n", keyed("id"))
	require.ErrorContains(t, err, "--encoding windows-1252")
	_, _, err = read("id\n\xcc\xee\xf1\xea\xe2\xe0\n", keyed("id"))
	require.ErrorContains(t, err, "--encoding")
}

func TestAnAccentMetWhileTimesAreSurveyed(t *testing.T) {
	text := "id,at\na,01/02/2024\n" + strings.Repeat(strings.Repeat("b", 2000)+",01/01/2024\n", 1000) + "caf\xe9,13/02/2024\n"
	got, _, err := read(text, Options{Keys: []string{"id"}, Time: "at"})
	require.NoError(t, err)
	require.Contains(t, got[0], "a 2024-02-01")
	require.Contains(t, got[1001], "café 2024-02-13")
}
