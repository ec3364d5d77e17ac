package input

import (
	"bytes"
	"errors"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
)

// csvRows turns the rows below a header into JSON objects of strings.
type csvRows struct {
	split   csvSplitter
	header  csvHeader
	labels  [][]byte // `"name":` for each column
	columns []int    // of the wanted fields
	row     row
}

func newCSVRows(w *window, wanted []string, limit int) (*csvRows, error) {
	sample := w.head(sampleBytes)
	if w.err != nil {
		return nil, w.err
	}
	header, err := findHeader(sample, wanted)
	if err != nil {
		return nil, err
	}
	names, err := header.fieldNames()
	if err != nil {
		return nil, err
	}
	c := &csvRows{split: csvSplitter{w: w, separator: header.separator, limit: limit}, header: header}
	for _, name := range names {
		c.labels = append(c.labels, append(jsontext.AppendString(nil, name), ':'))
	}
	for _, name := range wanted {
		column, err := header.column(name)
		if err != nil {
			return nil, err
		}
		c.columns = append(c.columns, column)
	}
	for c.split.line < header.line {
		err := c.split.next()
		if _, bad := errors.AsType[*RowError](err); err != nil && !bad {
			return nil, err
		}
	}
	return c, nil
}

func (c *csvRows) next() (*row, error) {
	for {
		if err := c.split.next(); err != nil {
			return nil, err
		}
		cells, names := c.split.cells, c.header.names
		switch {
		case c.isDecoration(cells):
			continue
		case len(cells) < width(names) || width(cells) > len(names):
			return nil, badRow(c.split.line, "it has %s where the header on line %d has %d",
				english.Plural(len(cells), "cell", ""), c.header.line, len(names))
		}
		c.row = row{line: c.split.line, value: c.appendObject(c.row.value[:0], cells), fields: c.row.fields[:0]}
		for _, column := range c.columns {
			c.row.fields = append(c.row.fields, cells[column])
		}
		return &c.row, nil
	}
}

// isDecoration reports an empty row, a Markdown fence, the end-of-file mark of DOS, and the header
// again where files were joined.
func (c *csvRows) isDecoration(cells [][]byte) bool {
	switch {
	case width(cells) == 0:
		return true
	case len(cells) == 1:
		return string(cells[0]) == fence || string(cells[0]) == "\x1a"
	}
	return width(cells) > 1 && slices.EqualFunc(cells, c.header.names, func(cell []byte, name string) bool {
		return string(bytes.TrimSpace(cell)) == name
	})
}

func (c *csvRows) appendObject(dst []byte, cells [][]byte) []byte {
	dst = append(dst, '{')
	for i, cell := range cells[:min(len(cells), len(c.labels))] {
		if len(cell) == 0 && c.header.names[i] == "" {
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
