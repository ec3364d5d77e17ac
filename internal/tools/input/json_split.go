package input

import (
	"bytes"
	"fmt"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
)

const fence = "```"

// A jsonSplitter cuts text into rows: the elements of top-level arrays, and other top-level values.
// It only matches brackets and quotes, and the caller has each row parsed. A parser cannot do the
// cutting, because it stops at a fault such as NaN, and the rows after a bad one must be found.
type jsonSplitter struct {
	w     *window
	limit int

	arrayLine int // where the array that it is in began, or 0
	item      int // how many elements of that array it has begun
	line      int
	broken    bool // the window is still at a bad row, so that refusing one never waits for its end
}

// next returns a row that is valid until the next call. After a *RowError it can go on.
func (s *jsonSplitter) next() ([]byte, error) {
	s.skipBrokenRow()
	found := s.skipToRow()
	if !found {
		if s.arrayLine > 0 && s.w.err == nil {
			return nil, fmt.Errorf("the array that opens on line %d is never closed; if the file was cut short, get it again", s.arrayLine)
		}
		return nil, s.w.end()
	}
	s.line = s.w.line
	if s.arrayLine > 0 {
		s.item++
	}
	size, bad := s.measure()
	switch {
	case s.w.err != nil:
		return nil, s.w.err
	case bad == nil:
		text := s.w.bytes()[:size]
		s.w.advance(size)
		return text, nil
	case s.arrayLine > 0:
		// Nothing says where the next element starts, so this is not a row that can be skipped.
		return nil, fmt.Errorf("line %d (item %d): %s; correct it, as the rest of the array cannot be read", s.line, s.item, bad.Reason)
	}
	s.broken = true
	return nil, bad
}

// skipToRow passes over what people leave between rows: commas, comments, fences, byte-order marks.
func (s *jsonSplitter) skipToRow() bool {
	for {
		c, ok := s.w.at(0)
		switch {
		case !ok:
			return false
		case c == '{':
			return true
		case c <= ' ' && c != 0 || c == ',':
			s.w.advance(1)
		case c == '[' && s.arrayLine == 0:
			s.arrayLine, s.item = s.w.line, 0
			s.w.advance(1)
		case c == ']' && s.arrayLine > 0:
			s.arrayLine, s.item = 0, 0
			s.w.advance(1)
		case s.w.hasPrefix(byteOrderMark):
			s.w.advance(len(byteOrderMark))
		case c == '#' || s.w.hasPrefix("//") || s.w.hasPrefix(fence):
			s.w.skipLine()
		default:
			return true
		}
	}
}

// skipBrokenRow resumes at the next line that opens an object in its first column, as each row of
// JSON Lines and of concatenated pretty-printed files does, or at the next line if the two adjoin.
func (s *jsonSplitter) skipBrokenRow() {
	for s.broken {
		s.w.skipLine()
		c, ok := s.w.at(0)
		s.broken = ok && (c <= ' ' || c == '}' || c == ']')
	}
}

// measure returns the size of the value at the start of the window.
func (s *jsonSplitter) measure() (int, *RowError) {
	if first, _ := s.w.at(0); first != '{' && s.arrayLine == 0 {
		start, _, _ := bytes.Cut(s.w.head(20), []byte("\n"))
		return 0, badRow(s.line, "it is not a JSON object: it starts with %q", bytes.TrimSpace(start))
	}
	depth, previous, quoted, escaped := 0, byte(','), false, false
	for i := 0; i <= s.limit; i++ {
		c, ok := s.w.at(i)
		switch {
		case quoted && (!ok || isLineEnd(c)):
			return 0, badRow(s.line, "broken JSON: a string is not closed on its line")
		case !ok:
			return 0, badRow(s.line, "broken JSON: the file ends inside it")
		case quoted:
			quoted, escaped = c != '"' || escaped, c == '\\' && !escaped
		case depth == 0 && i > 0 && (c == ',' || c == ']'):
			return i, nil
		case c == '"':
			quoted = true
		case c == '{' || c == '[':
			if previous != ',' && previous != ':' && previous != '[' {
				return 0, badRow(s.line, "broken JSON: a bracket or a comma is missing")
			}
			depth++
			if depth > jsontext.MaxDepth {
				return 0, badRow(s.line, "it is nested more than %d levels deep", jsontext.MaxDepth)
			}
		case c == '}' || c == ']':
			depth--
			if depth <= 0 {
				return i + 1, nil
			}
		}
		if c > ' ' {
			previous = c
		}
	}
	return 0, errRowTooLong(s.line, s.limit)
}
