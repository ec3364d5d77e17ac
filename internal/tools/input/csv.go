package input

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
)

// csvRows turns the rows below a header into JSON objects of strings.
type csvRows struct {
	split   csvSplitter
	wanted  []string
	remarks *remarks
	row     row

	line    int      // of the header in force
	names   []string // in that header, as written
	labels  [][]byte // `"name":` for each column
	columns []int    // of the wanted fields
}

// newCSVRows finds the separator for split, and reads down to the header.
func newCSVRows(split csvSplitter, wanted []string, remarks *remarks) (*csvRows, error) {
	header, err := findHeader(split.w.head(sampleBytes), split.literalQuotes, wanted)
	if err != nil {
		return nil, err
	}
	if header.titled {
		remarks.once("the header is on line %d; what is above it is left out", header.line)
	}
	c := &csvRows{split: split, wanted: wanted, remarks: remarks}
	c.split.separator = header.separator
	for c.split.line < header.line {
		err := c.split.next()
		if _, bad := errors.AsType[*RowError](err); bad && c.split.line == header.line {
			return nil, fmt.Errorf("the header cannot be read: %s; correct it", err.Error())
		} else if err != nil && !bad {
			return nil, err
		}
	}
	if len(wanted) == 0 {
		return nil, fmt.Errorf("it does not hold record lines; %w, from %s", ErrNeedsKey, listFields(header.names))
	}
	return c, c.useHeader()
}

// useHeader makes the row just read the header of those below it.
func (c *csvRows) useHeader() error {
	c.line, c.names, c.labels, c.columns = c.split.line, c.split.names(), nil, nil
	fields := fieldNames(c.names)
	for i, field := range fields {
		if field != c.names[i] && c.names[i] != "" {
			c.remarks.once("line %d: a column that repeats a name has its number added, so the second %.60q is stored as %.60q", c.line, c.names[i], field)
		}
		c.labels = append(c.labels, append(jsontext.AppendString(nil, field), ':'))
	}
	for _, name := range c.wanted {
		switch matches := matchNames(fields[:width(c.names)], name); len(matches) {
		case 0:
			return errNoSuchField(name, c.names)
		case 1:
			c.columns = append(c.columns, matches[0])
		default:
			return fmt.Errorf("%q could be column %q or %q; write it in the same letter case", name, fields[matches[0]], fields[matches[1]])
		}
	}
	return nil
}

func (c *csvRows) next() (*row, error) {
	for {
		if err := c.split.next(); err != nil {
			return nil, err
		}
		cells, names := c.split.cells, c.names
		switch {
		case width(cells) == 0 || len(cells) == 1 && (string(cells[0]) == fence || string(cells[0]) == "\x1a"):
			continue // an empty row, a Markdown fence, or the end-of-file mark of DOS
		case c.isHeader(cells):
			if !slices.Equal(c.split.names(), names) {
				c.remarks.once("line %d is another header, and names the columns of the rows below it", c.split.line)
			}
			if err := c.useHeader(); err != nil {
				return nil, err
			}
			continue
		case len(cells) < width(names) || width(cells) > len(names):
			return nil, badRow(c.split.line, "it has %s where the header on line %d has %d",
				english.Plural(len(cells), "cell", ""), c.line, len(names))
		case c.split.quoted && c.quotesMayBeText():
			c.remarks.once("line %d: the quotes around a cell are left out, and may join lines; %s", c.split.line, quotesRemedy)
		}
		c.row = row{line: c.split.line, value: c.appendObject(c.row.value[:0], cells), fields: c.row.fields[:0]}
		for _, column := range c.columns {
			c.row.fields = append(c.row.fields, cells[column])
		}
		return &c.row, nil
	}
}

var word = regexp.MustCompile(`\pL\pL`)

// isHeader reports a row that has every name of the header, as where exports were joined. It may
// have more columns or another order, unless the names could be data: one alone, or such as 0 and 1.
func (c *csvRows) isHeader(cells [][]byte) bool {
	last := c.names[width(c.names)-1]
	if width(cells) < 2 || !slices.ContainsFunc(cells, func(cell []byte) bool { return string(bytes.TrimSpace(cell)) == last }) {
		return false // as nearly every row shows, without the cost of what follows
	}
	names, n := c.split.names(), filled(c.names)
	return shared(c.names, names) == n && (slices.Equal(names, c.names) ||
		(n > 1 || len(names) > len(c.names)) && slices.ContainsFunc(c.names, word.MatchString))
}

// quotesMayBeText reports whether a row with a quoted cell would be as likely without quoting: the
// file is TSV, which many programs never quote, or each line of the row is a whole row by itself.
func (c *csvRows) quotesMayBeText() bool {
	count := func(b byte) int { return bytes.Count(c.split.text, []byte{b}) }
	breaks := max(count('\n'), count('\r'))
	return c.split.separator == '\t' || breaks > 0 && count(c.split.separator) == breaks*(len(c.names)-1)
}

func (c *csvRows) appendObject(dst []byte, cells [][]byte) []byte {
	dst = append(dst, '{')
	for i, cell := range cells[:min(len(cells), len(c.labels))] {
		if len(cell) == 0 && c.names[i] == "" {
			continue
		}
		if len(dst) > 1 {
			dst = append(dst, ',')
		}
		dst = jsontext.AppendString(append(dst, c.labels[i]...), cell)
	}
	return append(dst, '}')
}

func (c *csvRows) unmatched() error { return nil }
