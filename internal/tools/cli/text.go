package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// steers reports whether a terminal would act on r, or reorder text for it, rather than show it.
func steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escape makes users' data safe to show on one line of a terminal.
func escape(text string) string { return escapeExcept(text, "") }

func escapeExcept(text, kept string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && size == 1 || steers(r) && !strings.ContainsRune(kept, r) {
			quoted := strconv.Quote(text[:size])
			b.WriteString(quoted[1 : len(quoted)-1])
		} else {
			b.WriteString(text[:size])
		}
		text = text[size:]
	}
	return b.String()
}

// escapeJSON is escape for a line of JSON, which keeps its meaning: outside strings, JSON has only
// ASCII, and inside them no character below a space.
func escapeJSON(line []byte) []byte {
	var safe []byte
	for _, r := range string(line) {
		if r > ' ' && steers(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	return safe
}

// count returns "1 record" or "17,237 records".
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(int64(n)) + " " + noun
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// age rounds d down in the largest unit that does not lose much: 1d, 36h, 2d.
func age(d time.Duration) string {
	const day = 24 * time.Hour
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{365 * day, "y"}, {day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d >= 2*unit.size || d == unit.size || unit.size == time.Second && d > time.Second {
			return fmt.Sprintf("%d%s", d/unit.size, unit.name)
		}
	}
	return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
}
