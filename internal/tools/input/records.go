package input

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
)

// ErrNeedsKey means that no key was named, and the rows are not record lines.
var ErrNeedsKey = errors.New("name the field that identifies a row with --key")

// open starts a pass over the rows.
func (p *Plan) open(ctx context.Context) (rowReader, error) {
	p.remarks = &remarks{}
	if p.encoding == charmap.Windows1252 && p.opts.Encoding == "" {
		p.remarks.once("the file is not UTF-8, so it is read as Windows-1252; if it is not that, pass --encoding")
	}
	w := decode(p.source.unpack(ctx, p.opts.Progress), p.encoding)
	wanted := slices.Clone(p.opts.Keys)
	if p.opts.Time != "" {
		wanted = append(wanted, p.opts.Time)
	}
	sample := w.head(sampleBytes)
	if w.err != nil {
		return nil, w.err
	}
	if looksLikeJSON(sample, p.source.name) {
		return &jsonRows{split: jsonSplitter{w: w, limit: p.opts.MaxRowBytes}, wanted: wanted, matched: make([]bool, len(wanted))}, nil
	}
	return newCSVRows(csvSplitter{w: w, limit: p.opts.MaxRowBytes, literalQuotes: p.opts.LiteralQuotes}, wanted, p.remarks)
}

// looksLikeJSON goes by the content, which a file's name often belies, and by the name where the
// content could be either. Blank text counts as JSON: it has no rows, and needs no header.
func looksLikeJSON(sample []byte, name string) bool {
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	s := jsonSplitter{w: &window{buf: sample, ended: true, line: 1}}
	found := s.skipToRow()
	if !found {
		return !bytes.ContainsRune(sample, '#') || bytes.ContainsRune(sample, '[')
	}
	if extension == ".json" || extension == ".jsonl" || extension == ".ndjson" {
		return true
	}
	rest := s.w.bytes()
	if rest[0] == '{' {
		rest = bytes.TrimSpace(rest[1:])
		return len(rest) == 0 || rest[0] == '"' || rest[0] == '}' || rest[0] == '\'' || extension != ".csv"
	}
	// [id],[name] is how some databases write a header.
	return s.arrayLine > 0 && strings.IndexByte(`["0123456789`, rest[0]) >= 0 && extension != ".csv"
}

// next returns the next row as a record.
func (p *Plan) next(rows rowReader) (record store.Record, err error) {
	r, err := rows.next()
	if err != nil {
		return record, err
	}
	// Decoders put U+FFFD for what they cannot read, though UTF-16 may also hold it in its own right.
	if p.encoding != nil && p.encoding != encoding.Nop && bytes.Contains(r.value, []byte("\ufffd")) {
		if p.opts.Encoding != "" {
			return record, r.bad(fmt.Errorf("it has bytes that are not %s, which --encoding names", p.opts.Encoding))
		}
		p.remarks.once("line %d has U+FFFD, which may stand for damaged text, and is stored so", r.line)
	}
	if len(p.opts.Keys) == 0 {
		record, err = recordline.Decode(r.value)
	} else {
		record, err = p.keyedRecord(r)
	}
	if err == nil && p.opts.Accept != nil {
		err = p.opts.Accept(record)
	}
	// These two are faults of the command, which would strike row after row: not ones to skip.
	switch {
	case errors.Is(err, recordline.ErrForeign):
		return record, fmt.Errorf("line %d is %w; %w", r.line, err, ErrNeedsKey)
	case errors.Is(err, errUndecided):
		return record, fmt.Errorf("line %d: %w", r.line, err)
	case err != nil:
		return record, r.bad(err)
	case len(p.opts.Keys) > 0 && !p.checked:
		p.remarks.record(r.line, record.Key, p.opts.Keys)
	}
	return record, nil
}

func (p *Plan) keyedRecord(r *row) (record store.Record, err error) {
	parts, when := r.fields[:len(p.opts.Keys)], r.fields[len(p.opts.Keys):]
	key := parts[0]
	if len(parts) > 1 {
		key = bytes.Join(parts, []byte{'/'})
	}
	record = store.Record{Key: string(key), Value: r.value}
	switch {
	case p.survey != nil:
		p.survey.add(r.line, string(when[0]))
	case len(when) == 0:
	case len(when[0]) == 0:
		err = fmt.Errorf("it has no time: nothing is in %q", p.opts.Time)
	default:
		record.Time, err = p.times.parse(string(when[0]))
	}
	if width(parts) == 0 {
		err = fmt.Errorf("it has no key: nothing is in %s", listFields(p.opts.Keys))
	}
	return record, err
}
