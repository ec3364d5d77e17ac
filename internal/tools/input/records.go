package input

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
)

// ErrNeedsKey means that no key was named, and the rows are not record lines.
var ErrNeedsKey = errors.New("name the field that identifies a row with --key")

// open starts a pass over the rows.
func (p *Plan) open(ctx context.Context) (rowReader, error) {
	r, err := p.source.unpack(ctx, p.opts.Progress)
	if err != nil {
		return nil, err
	}
	w := decode(r, p.encoding)
	wanted := slices.Clone(p.opts.Keys)
	if p.opts.Time != "" {
		wanted = append(wanted, p.opts.Time)
	}
	sample := w.head(sampleBytes)
	if looksLikeJSON(sample, p.source.extension()) {
		return newJSONRows(w, wanted, p.opts.MaxRowBytes), nil
	}
	if len(wanted) > 0 {
		return newCSVRows(w, wanted, p.opts.MaxRowBytes)
	}
	header, err := findHeader(sample, []string{"\x00"})
	if err != nil {
		return nil, err
	}
	return nil, fmt.Errorf("it does not hold record lines; %w, from %s", ErrNeedsKey, listFields(header.names))
}

// looksLikeJSON goes by the content, which a file's name often belies, and by the name where the
// content could be either. Blank text counts as JSON: it has no rows, and needs no header.
func looksLikeJSON(sample []byte, extension string) bool {
	s := jsonSplitter{w: &window{buf: sample, ended: true, line: 1}}
	if !s.skipToRow() {
		return !bytes.ContainsRune(sample, '#') || bytes.ContainsRune(sample, '[')
	}
	switch extension {
	case ".json", ".jsonl", ".ndjson":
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

// next returns the next row as a record, with its line.
func (p *Plan) next(rows rowReader) (store.Record, int, error) {
	r, err := rows.next()
	if err != nil {
		return store.Record{}, 0, err
	}
	var record store.Record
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
		return record, 0, fmt.Errorf("line %d is %w; %w", r.line, err, ErrNeedsKey)
	case errors.Is(err, errUndecided):
		return record, 0, fmt.Errorf("line %d: %w", r.line, err)
	case err != nil:
		return record, 0, r.bad(err)
	}
	return record, r.line, nil
}

func (p *Plan) keyedRecord(r *row) (store.Record, error) {
	parts := r.fields[:len(p.opts.Keys)]
	if width(parts) == 0 {
		return store.Record{}, fmt.Errorf("it has no key: nothing is in %s", listFields(p.opts.Keys))
	}
	record := store.Record{Key: string(parts[0]), Value: r.value}
	if len(parts) > 1 {
		record.Key = string(bytes.Join(parts, []byte{'/'}))
	}
	if p.opts.Time == "" {
		return record, nil
	}
	text := r.fields[len(parts)]
	if len(text) == 0 {
		return record, fmt.Errorf("it has no time: nothing is in %q", p.opts.Time)
	}
	var err error
	record.Time, err = p.times.parse(string(text))
	return record, err
}
