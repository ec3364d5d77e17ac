// Package input reads files as people save them: CSV, TSV and JSON rows for an import, and
// properties files. It never guesses silently: what is ambiguous is an error that names the remedy,
// and what is assumed is a note. Memory is bounded by the longest row, not by the file.
package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"

	"github.com/foldlog/foldlog/store"
)

// Options say how rows become records.
type Options struct {
	Keys       []string // the fields that make the key; none means that the rows are record lines
	Time       string   // the field that holds the time; "" leaves it to the write
	TimeFormat string   // see CheckTimeFormat
	SkipBad    bool

	MaxRowBytes int                      // the longest row, as UTF-8 text
	Accept      func(store.Record) error // if not nil, its error makes the row a bad one
	Progress    func(read int64)         // if not nil, told how far a pass is through Source.Size
}

// A Plan is the outcome of checking a whole Source, and can give its records.
type Plan struct {
	Rows    int64    // that will become records
	Skipped int64    // bad rows, under SkipBad
	Notes   []string // what was assumed or left out, for the user to read

	source   *Source
	opts     Options
	encoding encoding.Encoding
	times    timeFormat
}

// Check reads all of source. Unless opts.SkipBad is set, the first bad row is a *RowError.
func Check(ctx context.Context, source *Source, opts Options) (*Plan, error) {
	p := &Plan{source: source, opts: opts}
	if err := p.check(ctx); err != nil {
		return nil, fmt.Errorf("%s: %w", source.name, err)
	}
	return p, nil
}

func (p *Plan) check(ctx context.Context) error {
	r, err := p.source.unpack(ctx, p.opts.Progress)
	if err != nil {
		return err
	}
	if p.encoding, err = detectEncoding(r); err != nil {
		return err
	}
	if p.times, err = parseTimeFormat(p.opts.TimeFormat); err != nil {
		return err
	}
	if err := p.checkRows(ctx); !errors.Is(err, errUndecided) {
		return err
	}
	if err := p.surveyTimes(ctx); err != nil {
		return err
	}
	return p.checkRows(ctx)
}

// surveyTimes settles the order of day and month, and the unit of numbers, from the whole column.
func (p *Plan) surveyTimes(ctx context.Context) error {
	rows, err := p.open(ctx)
	if err != nil {
		return err
	}
	survey := timeSurvey{units: map[timeUnit]bool{}}
	for {
		r, err := rows.next()
		if _, bad := errors.AsType[*RowError](err); bad && p.opts.SkipBad {
			continue
		}
		if errors.Is(err, io.EOF) {
			p.times, err = survey.refine(p.times)
			return err
		}
		if err != nil {
			return err
		}
		survey.add(r.line, string(r.fields[len(p.opts.Keys)]))
	}
}

func (p *Plan) checkRows(ctx context.Context) error {
	rows, err := p.open(ctx)
	if err != nil {
		return err
	}
	p.Rows, p.Skipped = 0, 0
	var first *RowError
	var remarks remarks
	for {
		record, line, err := p.next(rows)
		bad, isBad := errors.AsType[*RowError](err)
		if errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			p.Rows++
			remarks.record(line, record, len(p.opts.Keys) > 0)
			continue
		} else if !isBad {
			return err
		}
		if p.Skipped++; first == nil {
			first = bad
		}
		remarks.skip(bad)
		// While no row has had a wanted field, read on: the fault may be the name's, not the row's.
		if !p.opts.SkipBad && rows.unmatched() == nil {
			return first
		}
	}
	if err := rows.unmatched(); err != nil {
		return err
	}
	if first != nil && !p.opts.SkipBad {
		return first
	}
	p.Notes = slices.Concat(p.assumptions(rows), remarks.notes())
	return nil
}

func (p *Plan) assumptions(rows rowReader) []string {
	var notes []string
	if p.encoding == charmap.Windows1252 {
		notes = append(notes, "the file is not UTF-8, so it is read as Windows-1252")
	}
	if c, ok := rows.(*csvRows); ok && c.header.titled {
		notes = append(notes, fmt.Sprintf("the header is on line %d; what is above it is left out", c.header.line))
	}
	return notes
}

// Each reads the source again, and calls fn with each record that Check counted, in order. A
// record's bytes are valid only during the call. An error of fn's is returned as it is.
func (p *Plan) Each(ctx context.Context, fn func(store.Record) error) error {
	rows, err := p.open(ctx)
	var good, skipped int64
	for err == nil && good <= p.Rows && skipped <= p.Skipped {
		var record store.Record
		record, _, err = p.next(rows)
		if _, bad := errors.AsType[*RowError](err); bad {
			skipped, err = skipped+1, nil
		} else if err == nil {
			if good++; good > p.Rows {
				break
			}
			if err := fn(record); err != nil {
				return err
			}
		}
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return fmt.Errorf("%s: %w", p.source.name, err)
	case good != p.Rows || skipped != p.Skipped:
		return fmt.Errorf("%s changed while it was being imported; import it again once nothing writes to it", p.source.name)
	}
	return nil
}
