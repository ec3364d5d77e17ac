package jsontext

import (
	"encoding/json"
	"slices"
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

func TestMembersAndElementsComeAsWritten(t *testing.T) {
	var got []string
	for name, value := range Members([]byte(`{ "a\"}" : 1.50 ,"b":{"c": ["]\\"]}, "":null,"s":"x, y"}`)) {
		got = append(got, string(name), string(value))
	}
	require.Equal(t, []string{`a"}`, `1.50`, `b`, `{"c": ["]\\"]}`, ``, `null`, `s`, `"x, y"`}, got)
	require.Equal(t, [][]byte{[]byte(`1`), []byte(`[ ]`), []byte(`{}`)}, slices.Collect(Elements([]byte("[1,\n[ ] ,{}]"))))
	require.Equal(t, 3, Depth([]byte(`{"a":[{"b":"[[[["}],"c":[]}`)))
}
