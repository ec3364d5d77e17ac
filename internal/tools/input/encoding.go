package input

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const byteOrderMark = "\ufeff"

// marks lists UTF-32 first because its little-endian mark starts with that of UTF-16.
var marks = []struct {
	prefix   string
	encoding encoding.Encoding
}{
	{"\xff\xfe\x00\x00", utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)},
	{"\x00\x00\xfe\xff", utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)},
	{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)},
	{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)},
	{byteOrderMark, nil},
}

var binaryFormats = []struct{ prefix, name, remedy string }{
	{"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or save the sheet as CSV"},
	{"\xd0\xcf\x11\xe0", "an Excel workbook", "save the sheet as CSV"},
	{"PAR1\x15", "a Parquet file", "convert it to CSV or JSON Lines"},
	{"SQLite format 3\x00", "an SQLite database", "export a table as CSV"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it first"},
	{"\xfd7zXZ\x00", "compressed with xz", "unpack it first"},
	{"BZh91AY&SY", "compressed with bzip2", "unpack it first"},
}

// detectEncoding returns the encoding of r, or nil for UTF-8. Without a byte-order mark it reads
// all of r, since the first accent may be in the last row.
func detectEncoding(r *bufio.Reader) (encoding.Encoding, error) {
	head, err := r.Peek(512)
	if err != nil && err != io.EOF {
		return nil, err
	}
	for _, format := range binaryFormats {
		if bytes.HasPrefix(head, []byte(format.prefix)) {
			return nil, fmt.Errorf("it is %s, not text; %s", format.name, format.remedy)
		}
	}
	for _, mark := range marks {
		if bytes.HasPrefix(head, []byte(mark.prefix)) {
			return mark.encoding, nil
		}
	}
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	switch {
	case zeros[1] > len(head)/4 && zeros[0] < zeros[1]/4+1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), nil
	case zeros[0] > len(head)/4 && zeros[1] < zeros[0]/4+1:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), nil
	}
	return detectCodePage(r)
}

// detectCodePage tells UTF-8 from Windows-1252. Text with any well-formed multi-byte character is
// UTF-8, so that one damaged byte makes one bad row and does not garble every accent in the file.
func detectCodePage(r io.Reader) (encoding.Encoding, error) {
	var census byteCensus
	w := newWindow(r)
	for more := true; more; {
		more = w.fill()
		w.start += census.add(w.bytes(), more)
	}
	switch {
	case w.err != nil:
		return nil, w.err
	case census.stray == 0 || census.wellFormed > 0:
		return nil, nil
	case census.foreign:
		return nil, errors.New("it is neither UTF-8, UTF-16 nor Windows-1252 text; save it as UTF-8, or convert it with iconv")
	}
	return charmap.Windows1252, nil
}

type byteCensus struct {
	wellFormed, stray int
	run               int // of differing stray bytes, up to previous
	previous          byte
	foreign           bool // the stray bytes are implausible as Western European text
}

// add counts text and returns how much it took: if more follows, not a character cut short.
func (c *byteCensus) add(text []byte, more bool) int {
	const wordOfAccents = 4
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b < utf8.RuneSelf {
			c.run = 0
			continue
		}
		if more && !utf8.FullRune(text[i:]) {
			return i
		}
		if _, size := utf8.DecodeRune(text[i:]); size > 1 {
			c.wellFormed++
			i += size - 1
			continue
		}
		c.stray++
		if b != c.previous {
			c.run++
		}
		c.previous = b
		c.foreign = c.foreign || c.run >= wordOfAccents || charmap.Windows1252.DecodeByte(b) == utf8.RuneError
	}
	return len(text)
}

// decode returns r as UTF-8, less any byte-order mark.
func decode(r io.Reader, enc encoding.Encoding) *window {
	if enc != nil {
		r = enc.NewDecoder().Reader(r)
	}
	w := newWindow(r)
	if w.hasPrefix(byteOrderMark) {
		w.advance(len(byteOrderMark))
	}
	return w
}
