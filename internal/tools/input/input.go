// Package input reads files as people save them: CSV, TSV and JSON rows for an import, and
// properties files. It never guesses silently: what is ambiguous is an error that names the remedy,
// and what is assumed is a note. Memory is bounded by the longest row, not by the file.
package input

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"

	"github.com/foldlog/foldlog/store"
)

// Options say how rows become records.
type Options struct {
	Keys       []string // the fields that make the key; none means that the rows are record lines
	Time       string   // the field that holds the time; "" leaves it to the write
	TimeFormat string   // one of TimeFormats, a strftime pattern or a Go layout
	Encoding   string   // a name from the WHATWG Encoding Standard; "" leaves it to detection
	SkipBad    bool

	LiteralQuotes bool // a quote in CSV is text, and never encloses a cell

	MaxRowBytes int                      // the longest row, as UTF-8 text
	Accept      func(store.Record) error // if not nil, its error makes the row a bad one
	Progress    func(read int64)         // if not nil, told how far a pass is through Source.Size
}

// Validate reports a time format or an encoding that no file could be read with.
func (o Options) Validate() error {
	_, err := parseTimeFormat(o.TimeFormat)
	if err == nil && o.Encoding != "" {
		_, err = namedEncoding(o.Encoding)
	}
	return err
}

// A Plan is the outcome of checking a whole Source, and can give its records.
type Plan struct {
	Rows    int64    // that will become records
	Skipped int64    // bad rows, under SkipBad
	Notes   []string // what was assumed or left out, for the user to read

	source   *Source
	opts     Options
	encoding encoding.Encoding // as detectEncoding gives it, until detectCodePage has been needed
	times    timeFormat
	survey   *timeSurvey // during a pass that surveys the times
	remarks  *remarks    // of the current pass
	checked  bool        // the notes are complete
}

// Check reads all of source. Unless opts.SkipBad is set, the first bad row is a *RowError.
//
// Two questions may take the whole file to answer: its code page, and how its times are written.
// Each is put off until a row depends on it, and then the check starts again. So most files are
// checked in one pass, and a bad row is refused without waiting for the rest.
func Check(ctx context.Context, source *Source, opts Options) (*Plan, error) {
	times, err := parseTimeFormat(opts.TimeFormat)
	p := &Plan{source: source, opts: opts, times: times}
	if err == nil {
		p.encoding, err = detectEncoding(source.unpack(ctx, nil), opts.Encoding)
	}
	for err == nil {
		err = p.checkRows(ctx)
		if err == nil {
			p.checked = true
			return p, nil
		}
		if errors.Is(err, errUndecided) && !p.times.surveyed {
			err = p.surveyTimes(ctx)
		}
		if errors.Is(err, errNotASCII) {
			p.encoding, err = detectCodePage(source.unpack(ctx, opts.Progress))
		}
	}
	return nil, fmt.Errorf("%s: %w", source.name, err)
}

// surveyTimes settles the order of day and month, and the unit of numbers, from the whole column.
func (p *Plan) surveyTimes(ctx context.Context) error {
	p.survey = &timeSurvey{units: map[timeUnit]bool{}}
	err := p.checkRows(ctx)
	if err == nil {
		p.times, err = p.survey.refine(p.times)
	}
	p.survey = nil
	return err
}

func (p *Plan) checkRows(ctx context.Context) error {
	p.Rows, p.Skipped = 0, 0
	var first error // the first bad row, unless they are skipped
	rows, err := p.open(ctx)
	for err == nil {
		_, err = p.next(rows)
		if _, bad := errors.AsType[*RowError](err); bad && p.opts.SkipBad {
			p.Skipped++
			if p.Skipped <= maxSkipsListed {
				p.remarks.notes = append(p.remarks.notes, "skipped "+err.Error())
			}
			err = nil
		} else if bad {
			// While no row has had a wanted field, read on: the fault may be the name's, not the row's.
			first, err = cmp.Or(first, err), nil
		} else if err == nil {
			p.Rows++
		}
		if first != nil && rows.unmatched() == nil {
			return first
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	p.Notes = p.remarks.all()
	return rows.unmatched()
}

// Each reads the source again, and calls fn with each record that Check counted, in order. A
// record's bytes are valid only during the call. An error of fn's is returned as it is.
func (p *Plan) Each(ctx context.Context, fn func(store.Record) error) error {
	rows, err := p.open(ctx)
	var good, skipped int64
	for err == nil && good <= p.Rows && skipped <= p.Skipped {
		var record store.Record
		record, err = p.next(rows)
		if _, bad := errors.AsType[*RowError](err); bad {
			skipped, err = skipped+1, nil
		} else if err == nil {
			good++
			if good > p.Rows {
				break
			}
			if err := fn(record); err != nil {
				return err
			}
		}
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, errNotASCII):
		return fmt.Errorf("%s: %w", p.source.name, err)
	case good != p.Rows || skipped != p.Skipped:
		return fmt.Errorf("%s changed while it was being imported; import it again once nothing writes to it", p.source.name)
	}
	return nil
}
