// Package jsontext writes JSON strings and walks JSON text without rebuilding it, so that the order
// of fields and the spelling of numbers survive.
package jsontext

import (
	"bytes"
	"encoding/json"
	"iter"
)

// MaxDepth is the deepest nesting of objects and arrays in a row that foldlog reads or writes.
const MaxDepth = 1000

// AppendString appends s, which must be UTF-8, as a JSON string. It escapes only what JSON requires.
func AppendString[S string | []byte](dst []byte, s S) []byte {
	const hex = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		dst = append(dst, s[start:i]...)
		start = i + 1
		switch c {
		case '"', '\\':
			dst = append(dst, '\\', c)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		case '\t':
			dst = append(dst, `\t`...)
		default:
			dst = append(dst, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(dst, s[start:]...), '"')
}

// Unquote returns the text of a valid JSON string. The result may share memory with quoted.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // cannot fail on a valid string
	return []byte(text)
}

// Members yields each name, unquoted, and each value, as written, of a valid JSON object.
func Members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for i := skipSeparators(object, 1); object[i] != '}'; {
			nameEnd := stringEnd(object, i)
			start := skipSeparators(object, nameEnd)
			end, _ := valueEnd(object, start)
			if !yield(Unquote(object[i:nameEnd]), object[start:end]) {
				return
			}
			i = skipSeparators(object, end)
		}
	}
}

// Elements yields each element, as written, of a valid JSON array.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := skipSeparators(array, 1); array[i] != ']'; {
			end, _ := valueEnd(array, i)
			if !yield(array[i:end]) {
				return
			}
			i = skipSeparators(array, end)
		}
	}
}

// Depth returns how deeply a valid JSON value nests: 0 for a scalar, 1 for a flat object.
func Depth(value []byte) int {
	_, depth := valueEnd(value, 0)
	return depth
}

func isSeparator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

func skipSeparators(text []byte, i int) int {
	for isSeparator(text[i]) {
		i++
	}
	return i
}

func stringEnd(text []byte, i int) int {
	for i++; text[i] != '"'; i++ {
		if text[i] == '\\' {
			i++
		}
	}
	return i + 1
}

func valueEnd(text []byte, i int) (end, deepest int) {
	for depth := 0; i < len(text); {
		switch c := text[i]; {
		case c == '"':
			i = stringEnd(text, i)
			continue
		case c == '{' || c == '[':
			depth++
			deepest = max(deepest, depth)
		case depth == 0 && (isSeparator(c) || c == '}' || c == ']'):
			return i, deepest
		case c == '}' || c == ']':
			depth--
		}
		i++
	}
	return i, deepest
}
