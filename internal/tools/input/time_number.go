package input

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// A timeUnit is what a bare number counts, in nanoseconds.
type timeUnit int64

const (
	nanoseconds     = timeUnit(time.Nanosecond)
	microseconds    = timeUnit(time.Microsecond)
	milliseconds    = timeUnit(time.Millisecond)
	seconds         = timeUnit(time.Second)
	spreadsheetDays = timeUnit(24 * time.Hour) // since 30 December 1899
)

// A number keeps its whole part apart, since a float64 cannot hold epoch nanoseconds.
type number struct {
	text     string
	whole    int64
	fraction float64
}

func parseNumber(text string) (number, bool) {
	if strings.Trim(text, "0123456789+-.eE") != "" || strings.Count(text, "-") > 1 {
		return number{}, false
	}
	if whole, err := strconv.ParseInt(text, 10, 64); err == nil {
		return number{text: text, whole: whole}, true
	}
	f, err := strconv.ParseFloat(text, 64)
	if err != nil || math.Abs(f) >= math.MaxInt64 {
		return number{}, false
	}
	whole, fraction := math.Modf(f)
	return number{text: text, whole: int64(whole), fraction: fraction}, true
}

// evidentUnit returns the unit in which n lies between 1973 and 2286, or as far before 1970. There is
// at most one. It returns 0 if there is none, or if n might be a date such as 202401310930.
func (n number) evidentUnit() timeUnit {
	if _, ok := n.asDigitsOfDate(); ok {
		return 0
	}
	for _, unit := range []timeUnit{seconds, milliseconds, microseconds, nanoseconds} {
		if s := math.Abs(float64(n.whole)) / float64(seconds/unit); s >= 1e8 && s < 1e10 {
			return unit
		}
	}
	return 0
}

func (n number) asDigitsOfDate() (time.Time, bool) {
	const layout = "20060102150405"
	size := len(n.text)
	if size != 8 && size != 12 && size != 14 {
		return time.Time{}, false
	}
	t, err := time.Parse(layout[:size], n.text)
	return t, err == nil && t.Year() >= 1900 && t.Year() < 2100
}

func (n number) time(f timeFormat) (time.Time, error) {
	// Twelve digits are also milliseconds in 1976. Eight and fourteen are no likely epoch time,
	// unless the rest of the column holds such times.
	date, isDate := n.asDigitsOfDate()
	switch twelve, evident := len(n.text) == 12, n.evidentUnit(); {
	case evident != 0 && !f.forced:
		return n.in(evident)
	case f.unit != 0 && (f.forced || !isDate || twelve):
		return n.in(f.unit)
	case (f.surveyed || f.forced) && f.unit == 0 && isDate && !twelve:
		return date, nil
	case f.forced: // to an order of day and month, which a bare number does not have
		return time.Time{}, errMisfit
	}
	return time.Time{}, fmt.Errorf("%w; pass --time-format seconds, milliseconds, excel (a spreadsheet's day number) "+
		"or a pattern such as %%Y", errUndecided)
}

func (n number) in(unit timeUnit) (time.Time, error) {
	const tenThousandYears = 3.2e11
	if math.Abs(float64(n.whole))*float64(unit)/float64(seconds) > tenThousandYears {
		return time.Time{}, errNotTime
	}
	// Rounding undoes the error of a binary fraction, which would turn .123 into 122 ms.
	fraction := time.Duration(n.fraction * float64(unit))
	if unit == spreadsheetDays {
		return time.Date(1899, 12, 30+int(n.whole), 0, 0, 0, 0, time.UTC).Add(fraction.Round(time.Millisecond)), nil
	}
	perSecond := int64(seconds / unit)
	return time.Unix(n.whole/perSecond, n.whole%perSecond*int64(unit)).Add(fraction.Round(time.Microsecond)).UTC(), nil
}
