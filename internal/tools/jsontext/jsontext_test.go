package jsontext

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestStringsSurviveQuoting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text")
		quoted := AppendString(nil, text)
		var back string
		require.NoError(t, json.Unmarshal(quoted, &back))
		require.Equal(t, text, back)
		require.Equal(t, text, string(Unquote(quoted)))
	})
}

func TestEveryByteThatNeedsAnEscapeIsFoundAtEveryPlace(t *testing.T) {
	for c := range 256 {
		for at := range 19 {
			text := []byte("nineteen plain ones")
			text[at] = byte(c)
			require.Equal(t, c >= ' ' && c < 128 && c != '"' && c != '\\', isPlain(text), "%q", text)
		}
	}
}

func TestStringsKeepTheirSpelling(t *testing.T) {
	require.Equal(t, `\b:"\u0008\u000c\\b\n\u001f<é/`+"\u2028\"", string(AppendString([]byte(`\b:`), "\b\f\\b\n\x1f<é/\u2028")))
}

func TestRepeatedNamesAndHalfSurrogatesAreRead(t *testing.T) {
	var got []string
	for name, value := range Members([]byte(`{"a":"\ud800\u0041","a":"\ud83d\ude00"}`)) {
		got = append(got, string(name), string(Unquote(value)))
	}
	require.Equal(t, []string{"a", "\ufffdA", "a", "😀"}, got)
}

func TestMembersAndElementsComeAsWritten(t *testing.T) {
	var got []string
	for name, value := range Members([]byte(`{ "a\"}" : 1.50 ,"b":{"c": ["]\\"]}, "":null,"s":"x, y"}`)) {
		got = append(got, string(name), string(value))
	}
	require.Equal(t, []string{`a"}`, `1.50`, `b`, `{"c": ["]\\"]}`, ``, `null`, `s`, `"x, y"`}, got)
	got = nil
	for _, element := range Members([]byte("[1,\n[ ] ,{}]")) {
		got = append(got, string(element))
	}
	require.Equal(t, []string{`1`, `[ ]`, `{}`}, got)
	require.Equal(t, 3, Depth([]byte(`{"a":[{"b":"[[[["}],"c":[]}`)))
}
