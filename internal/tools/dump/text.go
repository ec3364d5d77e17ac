package dump

import (
	"strings"
	"unicode/utf8"
)

// javaString decodes UTF-8 as Java does. Go would give a replacement character for each bad byte;
// Java gives one for as many bytes as could have begun a character.
func javaString(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	var text strings.Builder
	for len(data) > 0 {
		r, n := utf8.DecodeRune(data)
		if r == utf8.RuneError && n == 1 {
			n = badLength(data)
		}
		text.WriteRune(r)
		data = data[n:]
	}
	return text.String()
}

func badLength(data []byte) int {
	const surrogateLead = 0xED // Java reads a surrogate's three bytes before it rejects them.
	n := 1
	for n < min(len(data), 3) && !utf8.RuneStart(data[n]) && (data[0] == surrogateLead || !utf8.FullRune(data[:n+1])) {
		n++
	}
	return n
}
