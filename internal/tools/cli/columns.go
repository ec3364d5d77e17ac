package cli

import (
	"bufio"
	"strings"

	"github.com/rivo/uniseg"
)

// columns aligns rows as they stream by. It holds back a few hundred at a time to measure them;
// after that a column only ever widens.
type columns struct {
	out    *bufio.Writer
	right  []bool
	widths []int
	held   [][]string
	titles []string // nil once the first row has been added
}

// newColumns prints the titles above the first row. One that starts with ">" is aligned right.
func newColumns(out *bufio.Writer, titles ...string) *columns {
	c := &columns{out: out, widths: make([]int, len(titles))}
	for _, title := range titles {
		title, right := strings.CutPrefix(title, ">")
		c.titles, c.right = append(c.titles, title), append(c.right, right)
	}
	return c
}

// add takes one cell for each title, and escapes it.
func (c *columns) add(cells ...string) error {
	const (
		mostHeld = 256
		widest   = 60 // one long cell must not push every other row off the screen
	)
	if titles := c.titles; titles != nil {
		c.titles = nil
		_ = c.add(titles...) // only held
	}
	long := false
	for i := range cells {
		cells[i] = escape(cells[i])
		long = long || len(cells[i]) > 64<<10
		if i < len(cells)-1 || c.right[i] {
			c.widths[i] = max(c.widths[i], min(uniseg.StringWidth(cells[i]), widest))
		}
	}
	c.held = append(c.held, cells)
	if len(c.held) < mostHeld && !long {
		return nil
	}
	return c.flush()
}

func (c *columns) flush() error {
	for _, cells := range c.held {
		for i, cell := range cells {
			if c.widths[i] == 0 {
				continue
			}
			padding := strings.Repeat(" ", max(c.widths[i]-uniseg.StringWidth(cell), 0))
			cells[i] = cell + padding
			if c.right[i] {
				cells[i] = padding + cell
			}
		}
		_, _ = c.out.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	}
	c.held = c.held[:0]
	return c.out.Flush()
}
