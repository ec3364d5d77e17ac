package input

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
)

// A window is the unread part of a stream. A parser may look ahead as far as one row reaches, and
// then advance by less, which is how it finds the next row after a broken one.
type window struct {
	r     io.Reader
	buf   []byte
	start int
	ended bool
	err   error // why it ended, unless at the end of the stream

	asciiOnly bool // any other byte ends it with errNotASCII

	line    int  // of the first unread byte; CR, LF and CRLF each end a line
	afterCR bool // the last byte read was a CR
}

func newWindow(r io.Reader) *window {
	return &window{r: r, buf: make([]byte, 0, 128<<10), line: 1}
}

// bytes is valid until the next call that may fill the window.
func (w *window) bytes() []byte { return w.buf[w.start:] }

// fill makes the window longer, and reports false if the stream has no more.
func (w *window) fill() bool {
	if len(w.buf) == cap(w.buf) {
		unread := w.bytes()
		if len(unread) > cap(w.buf)/2 {
			w.buf = make([]byte, 0, cap(w.buf)+cap(w.buf)/2)
		}
		w.buf, w.start = append(w.buf[:0], unread...), 0
	}
	for !w.ended {
		n, err := w.r.Read(w.buf[len(w.buf):cap(w.buf)])
		if w.asciiOnly && !isASCII(w.buf[len(w.buf):len(w.buf)+n]) {
			n, err = 0, errNotASCII
		}
		w.buf = w.buf[:len(w.buf)+n]
		w.ended = err != nil
		if w.ended && err != io.EOF {
			w.err = err
		}
		if n > 0 {
			return true
		}
	}
	return false
}

// at returns the unread byte at index i, which is at most one past the last index asked for.
func (w *window) at(i int) (byte, bool) {
	if w.start+i >= len(w.buf) {
		more := w.fill()
		if !more {
			return 0, false
		}
	}
	return w.buf[w.start+i], true
}

// head returns up to n unread bytes.
func (w *window) head(n int) []byte {
	for more := true; more && len(w.bytes()) < n; {
		more = w.fill()
	}
	return w.bytes()[:min(n, len(w.bytes()))]
}

func (w *window) hasPrefix(prefix string) bool { return string(w.head(len(prefix))) == prefix }

func (w *window) advance(n int) {
	if n == 0 {
		return
	}
	text := w.bytes()[:n]
	w.line += bytes.Count(text, []byte{'\n'})
	if returns := bytes.Count(text, []byte{'\r'}); returns > 0 {
		w.line += returns - bytes.Count(text, []byte("\r\n"))
	}
	if w.afterCR && text[0] == '\n' {
		w.line--
	}
	w.afterCR = text[n-1] == '\r'
	w.start += n
}

// skipLine advances past the next line end, however far off, without holding the line.
func (w *window) skipLine() {
	for more := true; more; more = w.fill() {
		if i := bytes.IndexAny(w.bytes(), "\r\n"); i >= 0 {
			w.advance(i + 1)
			return
		}
		w.advance(len(w.bytes()))
	}
}

// end is what a parser returns when there is no next row.
func (w *window) end() error { return cmp.Or(w.err, io.EOF) }

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }

func isASCII(text []byte) bool {
	var seen uint64
	for ; len(text) >= 8; text = text[8:] {
		seen |= binary.LittleEndian.Uint64(text)
	}
	for _, c := range text {
		seen |= uint64(c)
	}
	return seen&0x8080808080808080 == 0
}
