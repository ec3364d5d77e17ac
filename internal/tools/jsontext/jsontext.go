// Package jsontext writes JSON strings and takes JSON text apart without rebuilding it, so that the
// order of fields and the spelling of numbers survive. The syntax is left to encoding/json/jsontext,
// by way of the module that mirrors it for Go 1.26.
package jsontext

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	syntax "github.com/go-json-experiment/json/jsontext"
)

// MaxDepth is the deepest nesting of objects and arrays in a row that foldlog reads or writes.
const MaxDepth = 1000

var (
	// lenient accepts repeated names and halves of surrogate pairs, as encoding/json does.
	lenient  = []syntax.Options{syntax.AllowDuplicateNames(true), syntax.AllowInvalidUTF8(true)}
	decoders = sync.Pool{New: func() any { return new(syntax.Decoder) }}

	// longEscapes keeps the spelling that record lines and imported values have for two controls.
	longEscapes = strings.NewReplacer(`\\`, `\\`, `\b`, `\u0008`, `\f`, `\u000c`)
)

// AppendString appends s, which must be UTF-8, as a JSON string. It escapes only what JSON requires.
func AppendString[S string | []byte](dst []byte, s S) []byte {
	start := len(dst)
	dst = append(append(dst, '"'), s...)
	if isPlain(dst[start+1:]) {
		return append(dst, '"')
	}
	dst, _ = syntax.AppendQuote(dst[:start], s) // fails only on invalid UTF-8
	if quoted := dst[start:]; len(quoted) > len(s)+2 && bytes.ContainsAny([]byte(s), "\b\f") {
		return append(dst[:start], longEscapes.Replace(string(quoted))...)
	}
	return dst
}

// isPlain reports whether text is ASCII that needs no escape, as most is. It tests eight bytes at once.
func isPlain(text []byte) bool {
	const each, high = 0x0101010101010101, 0x8080808080808080
	for ; len(text) >= 8; text = text[8:] {
		// Each subtraction sets the high bit of a byte that is below what it takes away.
		w := binary.LittleEndian.Uint64(text)
		if (w|(w-' '*each)|((w^('"'*each))-each)|((w^('\\'*each))-each))&high != 0 {
			return false
		}
	}
	return !slices.ContainsFunc(text, func(c byte) bool { return c < ' ' || c == '"' || c == '\\' || c >= utf8.RuneSelf })
}

// Unquote returns the text of a valid JSON string. The result may share memory with quoted.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	text, _ := syntax.AppendUnquote(nil, quoted) // half a surrogate pair becomes U+FFFD
	return text
}

// Members yields each name, unquoted, and each value, as written, of the valid JSON object that
// starts text. Of an array it yields each element, with a nil name. Both may share memory with text.
func Members(text []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		d := decoders.Get().(*syntax.Decoder)
		defer decoders.Put(d)
		d.Reset(bytes.NewBuffer(text), lenient...) // which the decoder reads in place
		_, err := d.ReadToken()
		for err == nil && d.PeekKind() != '}' && d.PeekKind() != ']' {
			var name, value []byte
			if text[0] == '{' {
				name, _ = d.ReadValue()
				name = Unquote(name)
			}
			if value, err = d.ReadValue(); err != nil || !yield(name, value) {
				return
			}
		}
	}
}

// Depth returns how deeply a valid JSON value nests: 0 for a scalar, 1 for a flat object.
func Depth(value []byte) int {
	d, deepest := syntax.NewDecoder(bytes.NewBuffer(value), lenient...), 0
	for _, err := d.ReadToken(); err == nil; _, err = d.ReadToken() {
		deepest = max(deepest, d.StackDepth())
	}
	return deepest
}
