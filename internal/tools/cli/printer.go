package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
)

// A decoding is the flag --decode: whether values are shown as the JSON of their msgpack.
type decoding bool

func (d *decoding) Set(text string) error {
	*d = decoding(strings.EqualFold(text, "msgpack"))
	if !*d {
		return errors.New("the only format is msgpack")
	}
	return nil
}

func (d *decoding) String() string { return "" }
func (d *decoding) Type() string   { return "msgpack" }

func (d *decoding) addTo(cmd *cobra.Command) {
	cmd.Flags().Var(d, "decode", "show msgpack values as JSON")
	completeFlag(cmd, "decode", "msgpack")
}

// A printer prints records, as columns or as record lines. It is not for concurrent use.
type printer struct {
	*console
	decode   decoding
	columns  *columns // nil for record lines
	line     []byte
	warned   bool
	keysOnly bool
}

// printRecords calls fn with a printer, and prints what that still holds even if fn fails.
func (a *app) printRecords(t *topic, decode decoding, fn func(*printer) error) error {
	return a.printWith(t, &printer{console: a.console, decode: decode}, fn)
}

func (a *app) printWith(t *topic, p *printer, fn func(*printer) error) error {
	if a.forPeople() {
		titles := []string{">PARTITION", ">OFFSET", "TIME", "KEY", "VALUE"}
		if p.keysOnly {
			titles = []string{">PARTITION", ">OFFSET", "KEY"}
		}
		if t.parts[0].label == recordline.NoPartition {
			titles = titles[1:]
		}
		p.columns = newColumns(a.out, titles...)
	}
	err := fn(p)
	if flushErr := p.flush(); err == nil {
		return flushErr
	}
	return err
}

func (p *printer) print(from part, r store.Record) error {
	offset := func() string { return strconv.FormatInt(r.Offset, 10) }
	switch {
	case p.columns == nil && p.keysOnly:
		p.line = recordline.AppendKey(p.line[:0], r, from.label)
		return p.printLine(p.line)
	case p.columns == nil:
		p.line = recordline.Append(p.line[:0], r, from.label, p.decoded(r))
		return p.printLine(p.line)
	case p.keysOnly:
		return p.addRow(from, offset(), r.Key)
	case r.NoKey:
		r.Key = "(null)"
	}
	return p.addRow(from, offset(), r.Time.UTC().Format(recordline.TimeLayout), r.Key, valueCell(r, p.decoded(r)))
}

func (p *printer) addRow(from part, cells ...string) error {
	if from.label != recordline.NoPartition {
		cells = append([]string{strconv.Itoa(from.label)}, cells...)
	}
	return p.columns.add(cells...)
}

// decoded returns nil for a value that is to be shown as it is stored.
func (p *printer) decoded(r store.Record) []byte {
	if !bool(p.decode) || r.Deleted {
		return nil
	}
	shown, err := recordline.MsgPackToJSON(r.Value)
	if err != nil && !p.warned {
		p.warned = true
		p.notef("offset %d: %v; such values are shown as they are", r.Offset, err)
	}
	return shown
}

func valueCell(r store.Record, shown []byte) string {
	cell := string(r.Value)
	if r.Deleted {
		cell = "(deleted)"
	} else if shown != nil {
		cell = string(shown)
	}
	if !r.Expires.IsZero() {
		cell += "  (expires " + r.Expires.UTC().Format(recordline.TimeLayout) + ")"
	}
	for _, h := range r.Headers {
		cell += fmt.Sprintf("  [%s=%s]", h.Key, h.Value)
	}
	return cell
}

func (p *printer) flush() error {
	if p.columns != nil {
		return p.columns.flush()
	}
	return p.out.Flush()
}
