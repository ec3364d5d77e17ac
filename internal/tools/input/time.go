package input

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// errUndecided marks a time that can be read in more than one way until the column is surveyed.
var errUndecided = errors.New("could be read in more than one way")

// A timeFormat says how to read a column of times. The zero value reads all that is unambiguous.
type timeFormat struct {
	pattern *timePattern // if set, the only spelling
	orders  dateOrders   // if set, how 01/02/03 may be read
	unit    timeUnit     // if set, what a bare number counts
	forced  bool         // the user gave the order or the unit, so it holds whatever a value looks like

	// surveyed says that no other value in the column remains to be considered.
	surveyed bool
}

var namedFormats = map[string]timeFormat{
	"day-first":    {orders: dayFirst, forced: true},
	"month-first":  {orders: monthFirst, forced: true},
	"year-first":   {orders: yearFirst, forced: true},
	"seconds":      {unit: seconds, forced: true},
	"milliseconds": {unit: milliseconds, forced: true},
	"microseconds": {unit: microseconds, forced: true},
	"nanoseconds":  {unit: nanoseconds, forced: true},
	"excel":        {unit: spreadsheetDays, forced: true},
}

// TimeFormats lists the time formats that have names. Any other is a strftime pattern or a Go layout.
func TimeFormats() []string { return slices.Sorted(maps.Keys(namedFormats)) }

func parseTimeFormat(format string) (timeFormat, error) {
	if named, ok := namedFormats[strings.ToLower(format)]; ok || format == "" {
		return named, nil
	}
	pattern, err := compilePattern(format)
	return timeFormat{pattern: pattern}, err
}

// ParseTime reads one time in any unambiguous spelling that an import takes. With no zone it is UTC.
func ParseTime(text string) (time.Time, error) {
	return timeFormat{surveyed: true}.parse(text)
}

func (f timeFormat) parse(text string) (time.Time, error) {
	text = strings.TrimSpace(text)
	t, err := f.read(text)
	if err == nil && (t.Year() < 2 || t.Year() > 9999) { // year 1 is how programs write "no time"
		err = errNotTime
	}
	if err != nil {
		return t, fmt.Errorf("%.60q %w", text, err)
	}
	return t, nil
}

var errNotTime = errors.New("is not a time that can be read")

func (f timeFormat) read(text string) (time.Time, error) {
	if f.pattern != nil {
		return f.pattern.parse(text)
	}
	if n, ok := parseNumber(text); ok {
		return n.time(f)
	}
	if t, ok := parseISO(text); ok {
		return t, nil
	}
	w, err := parseWritten(text, f.forced && f.orders == yearFirst)
	if err != nil {
		return time.Time{}, err
	}
	return w.time(f.orders)
}

// parseISO is the fast path for what most files hold.
func parseISO(text string) (time.Time, bool) {
	layout := time.RFC3339
	if len(text) <= len(time.DateOnly) {
		layout = time.DateOnly
	} else if text[10] == ' ' {
		layout = time.DateTime
	}
	t, err := time.Parse(layout, text)
	return t, err == nil
}

// A timeSurvey works out from a whole column what its single values leave open.
type timeSurvey struct {
	ruledOut dateOrders
	witness  string // the value that last narrowed the orders, with its line
	conflict error
	units    map[timeUnit]bool
}

func (s *timeSurvey) add(line int, text string) {
	text = strings.TrimSpace(text)
	if n, ok := parseNumber(text); ok {
		if unit := n.evidentUnit(); unit != 0 {
			s.units[unit] = true
		}
		return
	}
	w, err := parseWritten(text, false)
	if err != nil || w.fixed {
		return
	}
	possible := w.possibleOrders()
	narrowed := s.ruledOut | anyOrder&^possible
	if possible == 0 || narrowed == s.ruledOut || s.conflict != nil {
		return
	}
	here := fmt.Sprintf("%.60q on line %d", text, line)
	if narrowed == anyOrder {
		s.conflict = fmt.Errorf("%s and %s put the day and the month in different orders; "+
			"correct one, or pass --time-format day-first or month-first", s.witness, here)
	}
	s.ruledOut, s.witness = narrowed, here
}

func (s *timeSurvey) refine(f timeFormat) (timeFormat, error) {
	f.surveyed = true
	if f.unit == 0 && len(s.units) == 1 {
		f.unit = slices.Collect(maps.Keys(s.units))[0]
	}
	f.orders = anyOrder &^ s.ruledOut
	return f, s.conflict
}
