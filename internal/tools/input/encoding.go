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
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const byteOrderMark = "\ufeff"

var binaryFormats = []struct{ prefix, name, remedy string }{
	{"PK\x03\x04", "a zip archive or a spreadsheet", "unpack it, or save the sheet as CSV"},
	{"\xd0\xcf\x11\xe0", "an Excel workbook", "save the sheet as CSV"},
	{"PAR1\x15", "a Parquet file", "convert it to CSV or JSON Lines"},
	{"SQLite format 3\x00", "an SQLite database", "export a table as CSV"},
	{"\x28\xb5\x2f\xfd", "compressed with zstd", "unpack it first"},
	{"\xfd7zXZ\x00", "compressed with xz", "unpack it first"},
	{"BZh91AY&SY", "compressed with bzip2", "unpack it first"},
}

// errNotASCII ends a pass over unmarked text at the first byte that makes its encoding matter.
var errNotASCII = errors.New("it is not ASCII")

// detectEncoding returns the encoding that a byte-order mark gives, else the named one, else what the
// start of r shows. That is nil for UTF-8, and encoding.Nop where detectCodePage must decide.
func detectEncoding(r *bufio.Reader, name string) (encoding.Encoding, error) {
	head, err := r.Peek(512)
	if err != nil && err != io.EOF {
		return nil, err
	}
	marked := func(mark string) bool { return bytes.HasPrefix(head, []byte(mark)) }
	for _, format := range binaryFormats {
		if marked(format.prefix) {
			return nil, fmt.Errorf("it is %s, not text; %s", format.name, format.remedy)
		}
	}
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	switch {
	case marked(byteOrderMark):
		return nil, nil
	case marked("\xff\xfe\x00\x00") || marked("\x00\x00\xfe\xff"): // first, as one starts like UTF-16's
		return utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM), nil
	case marked("\xff\xfe") || marked("\xfe\xff"):
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM), nil
	case name != "":
		return namedEncoding(name)
	case zeros[1] > len(head)/4 && zeros[0] < zeros[1]/4+1:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), nil
	case zeros[0] > len(head)/4 && zeros[1] < zeros[0]/4+1:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), nil
	}
	return encoding.Nop, nil
}

func namedEncoding(name string) (encoding.Encoding, error) {
	enc, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("%q is not an encoding; use a name such as utf-8, windows-1252, iso-8859-2 or shift_jis", name)
	}
	if enc == unicode.UTF8 { // whose decoder would replace the bytes that make a row bad
		return nil, nil
	}
	return enc, nil
}

// detectCodePage tells UTF-8 from Windows-1252. Text with any well-formed multi-byte character is
// UTF-8, so that one damaged byte makes one bad row and does not garble every accent in the file.
func detectCodePage(r *bufio.Reader) (encoding.Encoding, error) {
	const wordOfAccents = 4 // differing accents in a row, which Western European text does not have
	var enc encoding.Encoding
	run, previous, foreign := 0, byte(0), false
	for {
		c, size, err := r.ReadRune()
		switch {
		case size > 1 || err != nil && !errors.Is(err, io.EOF):
			return nil, err
		case err != nil && foreign:
			return nil, errors.New("it is neither UTF-8, UTF-16 nor Windows-1252 text; name its encoding with --encoding, or save it as UTF-8")
		case err != nil:
			return enc, nil
		case c < utf8.RuneSelf:
			run = 0
			continue
		}
		_ = r.UnreadByte() // neither can fail on the byte just read
		b, _ := r.ReadByte()
		if b != previous {
			run++
		}
		enc, previous = charmap.Windows1252, b
		foreign = foreign || run >= wordOfAccents || charmap.Windows1252.DecodeByte(b) == utf8.RuneError
	}
}

// decode returns r as UTF-8, less any byte-order mark.
func decode(r io.Reader, enc encoding.Encoding) *window {
	if enc != nil && enc != encoding.Nop {
		r = enc.NewDecoder().Reader(r)
	}
	w := newWindow(r)
	w.asciiOnly = enc == encoding.Nop
	if w.hasPrefix(byteOrderMark) {
		w.advance(len(byteOrderMark))
	}
	return w
}
