package input

import (
	"bytes"
	"unicode/utf8"
)

// maxColumns bounds the memory that a row of nothing but separators can take.
const maxColumns = 1 << 16

const quotesRemedy = "if quotes in this file are plain text, pass --literal-quotes"

// A csvSplitter cuts text into rows of cells. encoding/csv does not serve here: it has no bound on
// a row, takes no lone CR as a line end, and accepts the quote in `5" disk` only in a mode that
// lets an unclosed quote swallow the following rows.
type csvSplitter struct {
	w             *window
	separator     byte
	limit         int
	literalQuotes bool
	sampling      bool // the text is short, so a row may pass maxColumns and still be found as the header

	line   int
	cells  [][]byte // valid until the next row
	text   []byte   // the cells, end to end
	ends   []int
	quoted bool // a cell of the row was in quotes
	broken bool // the window is still at a bad row, so that refusing one never waits for its end
}

// next reads a row, which may be empty. After a *RowError it resumes at the following line.
func (s *csvSplitter) next() error {
	if s.broken {
		s.w.skipLine()
	}
	if s.w.hasPrefix(byteOrderMark) { // files joined with cat keep theirs
		s.w.advance(len(byteOrderMark))
	}
	if s.w.afterCR && s.w.hasPrefix("\n") {
		s.w.advance(1)
	}
	if _, ok := s.w.at(0); !ok {
		return s.w.end()
	}
	s.line, s.text, s.ends, s.cells, s.quoted = s.w.line, s.text[:0], s.ends[:0], s.cells[:0], false
	size, bad := s.split()
	s.broken = bad != nil
	if s.w.err != nil {
		return s.w.err
	}
	if bad != nil {
		return bad
	}
	valid := s.w.asciiOnly || utf8.Valid(s.w.bytes()[:size])
	s.w.advance(size)
	if !valid {
		return errNotUTF8(s.line)
	}
	start := 0
	for _, end := range s.ends {
		s.cells, start = append(s.cells, s.text[start:end]), end
	}
	return nil
}

// names returns the cells of the row as the names of columns.
func (s *csvSplitter) names() []string {
	names := make([]string, len(s.cells))
	for i, cell := range s.cells {
		names[i] = string(bytes.TrimSpace(cell))
	}
	return names
}

// split returns the size of the row with its line end.
func (s *csvSplitter) split() (int, *RowError) {
	for i := 0; ; i++ {
		var bad *RowError
		i = s.skipPadding(i)
		if c, _ := s.w.at(i); c == '"' && !s.literalQuotes {
			s.quoted = true
			i, bad = s.quotedCell(i + 1)
		} else {
			i = s.bareCell(i)
		}
		s.ends = append(s.ends, len(s.text))
		c, ok := s.w.at(i)
		switch {
		case bad != nil:
			return 0, bad
		case i > s.limit:
			return 0, errRowTooLong(s.line, s.limit)
		case len(s.ends) > maxColumns && !s.sampling:
			return 0, badRow(s.line, "it has more than %d cells, the limit on columns", maxColumns)
		case !ok:
			return i, nil
		case isLineEnd(c):
			return i + 1, nil
		case c != s.separator:
			return 0, badRow(s.line, "text follows the closing quote of cell %d (a quote inside quotes is written twice; %s)", len(s.ends), quotesRemedy)
		}
	}
}

func (s *csvSplitter) skipPadding(i int) int {
	for c, _ := s.w.at(i); i <= s.limit && c != s.separator && (c == ' ' || c == '\t'); c, _ = s.w.at(i) {
		i++
	}
	return i
}

func (s *csvSplitter) bareCell(start int) int {
	i, separator := start, s.separator
	for more := true; more; {
		text := s.w.bytes()
		for ; i < len(text); i++ {
			if c := text[i]; c == separator || c <= '\r' && isLineEnd(c) {
				break
			}
		}
		more = i == len(text) && i <= s.limit && s.w.fill()
	}
	cell := s.w.bytes()[start:i]
	if len(cell) > 0 && cell[len(cell)-1] <= ' ' {
		cell = bytes.TrimRight(cell, " \t")
	}
	s.text = append(s.text, cell...)
	return i
}

func (s *csvSplitter) quotedCell(i int) (int, *RowError) {
	for ; i <= s.limit; i++ {
		c, ok := s.w.at(i)
		if !ok {
			return i, badRow(s.line, "the quote that opens cell %d is never closed (%s)", len(s.ends)+1, quotesRemedy)
		}
		if c == '"' {
			i++
			if next, _ := s.w.at(i); next != '"' {
				return s.skipPadding(i), nil
			}
		}
		s.text = append(s.text, c)
	}
	return i, nil
}

// width is the number of cells up to the last that is not empty.
func width[S string | []byte](cells []S) int {
	n := len(cells)
	for n > 0 && len(cells[n-1]) == 0 {
		n--
	}
	return n
}
