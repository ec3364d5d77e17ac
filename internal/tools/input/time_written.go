package input

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// dateOrders is a set of ways to read a date's three parts.
type dateOrders uint8

const (
	dayFirst dateOrders = 1 << iota
	monthFirst
	yearFirst
	anyOrder = dayFirst | monthFirst | yearFirst
)

var eachOrder = []dateOrders{dayFirst, monthFirst, yearFirst}

var errZoneName = errors.New("names its zone by an abbreviation, which is not the same everywhere (write an offset such as +01:00)")

// clockPattern matches, in upper case: hour, minute, second, fraction, AM or PM, a zone's name, the
// sign, hours and minutes of its offset, and a name after that.
var clockPattern = regexp.MustCompile(`(?:T|\s|:|^)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d{1,9})\d*)?)?` +
	`(?:\s*([AP])\.?M\b\.?)?(?:\s*(Z|UTC?|GMT|[A-Z]{1,3}[SDE]T)\b)?(?:\s*([+-])(\d\d?):?(\d\d)?\b(?:\s*(?:\(.*\)|\[.*\]|[A-Z]{3,5}$))?)?`)

// A written time has been split into its parts, but the order of the date's may still be open.
type written struct {
	parts [3]string
	fixed bool          // parts are year, month, day
	clock time.Duration // since midnight UTC of that date
}

// parseWritten takes the last number of 24-Jan-15 for the year, unless yearLeads.
func parseWritten(text string, yearLeads bool) (written, error) {
	const longest = 100
	var w written
	if len(text) > longest {
		return w, errNotTime
	}
	if len(text) > 8 && text[8] == 'T' {
		for _, layout := range []string{"20060102T150405Z0700", "20060102T150405"} {
			if t, err := time.Parse(layout, text); err == nil {
				text = t.Format(time.RFC3339Nano)
			}
		}
	}
	text = strings.Join(strings.Fields(strings.ToUpper(text)), " ")
	if at := clockPattern.FindStringIndex(text); at != nil {
		var err error
		w.clock, err = parseClock(clockPattern.FindStringSubmatch(text[at[0]:]))
		if err != nil {
			return w, err
		}
		text = text[:at[0]] + " " + text[at[1]:]
	}
	return w, w.splitDate(text, yearLeads)
}

func parseClock(m []string) (time.Duration, error) {
	hour, minute, second, half, zone := atoi(m[1]), atoi(m[2]), atoi(m[3]), m[5], m[6]
	offsetHours, offsetMinutes := atoi(m[8]), atoi(m[9])
	switch {
	case hour > 23 || minute > 59 || second > 59 || offsetHours > 18 || offsetMinutes > 59 || half != "" && hour > 12:
		return 0, errNotTime
	case zone != "" && !isUTC(zone):
		return 0, errZoneName
	case half == "A":
		hour %= 12
	case half == "P":
		hour = hour%12 + 12
	}
	offset := offsetHours*60 + offsetMinutes
	if m[7] == "-" {
		offset = -offset
	}
	nanos := atoi((m[4] + "000000000")[:9])
	return time.Duration((hour*60+minute-offset)*60+second)*time.Second + time.Duration(nanos), nil
}

func isUTC(zone string) bool { return zone == "Z" || zone == "UT" || zone == "UTC" || zone == "GMT" }

// atoi returns 0 for a part that is absent.
func atoi(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

func (w *written) splitDate(text string, yearLeads bool) error {
	var numbers []string
	month := ""
	for _, word := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" -/.,年月日", r) }) {
		digits := strings.TrimRightFunc(word, unicode.IsLetter)
		switch n := nameIndex(monthNames, word); {
		case n >= 0 && month == "":
			month = strconv.Itoa(n + 1)
		case nameIndex(dayNames, word) >= 0 || word == "AT" || word == "OF":
		case digits != "" && strings.Trim(digits, "0123456789") == "" && slices.Contains(ordinals, word[len(digits):]):
			numbers = append(numbers, digits)
		default:
			return errNotTime
		}
	}
	if month != "" && len(numbers) > 0 { // a named month goes in the middle
		numbers = slices.Insert(numbers, 1, month)
	}
	if len(numbers) == 2 && len(numbers[0]) == 4 { // a month, as in 2024-01 or Jan 2024
		numbers = append(numbers, "1")
	}
	if len(numbers) != 3 {
		return errNotTime
	}
	yearLeads = len(numbers[0]) == 4 || yearLeads && len(numbers[2]) <= 2 && unicode.IsDigit(rune(text[0]))
	if month != "" && !yearLeads {
		slices.Reverse(numbers)
	}
	w.parts, w.fixed = [3]string(numbers), month != "" || yearLeads
	return nil
}

var (
	monthNames = strings.Fields("JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER")
	dayNames   = strings.Fields("MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY")
	ordinals   = []string{"", "ST", "ND", "RD", "TH"}
)

func nameIndex(names []string, word string) int {
	return slices.IndexFunc(names, func(name string) bool { return len(word) >= 3 && strings.HasPrefix(name, word) })
}

// in reads the date in one order. Years 69 to 99 are in the 1900s, as in POSIX.
func (w written) in(order dateOrders) (time.Time, bool) {
	y, m, d := w.parts[0], w.parts[1], w.parts[2]
	switch order {
	case dayFirst:
		y, d = d, y
	case monthFirst:
		y, m, d = d, y, m
	}
	year := atoi(y)
	if len(y) == 2 {
		year = 1969 + (year+31)%100
	}
	t := time.Date(year, time.Month(atoi(m)), atoi(d), 0, 0, 0, 0, time.UTC)
	valid := (len(y) == 2 || len(y) == 4) && len(m) <= 2 && len(d) <= 2 && int(t.Month()) == atoi(m) && t.Day() == atoi(d)
	return t.Add(w.clock), valid
}

func (w written) possibleOrders() dateOrders {
	var possible dateOrders
	for _, order := range eachOrder {
		if _, ok := w.in(order); ok {
			possible |= order
		}
	}
	return possible
}

// time returns the one time that the orders allow; no orders means any.
func (w written) time(orders dateOrders) (time.Time, error) {
	if w.fixed {
		orders = yearFirst
	}
	var readings []time.Time
	for _, order := range eachOrder {
		if t, ok := w.in(order); ok && (orders == 0 || orders&order != 0) && !slices.ContainsFunc(readings, t.Equal) {
			readings = append(readings, t)
		}
	}
	switch len(readings) {
	case 0:
		return time.Time{}, errNotTime
	case 1:
		return readings[0], nil
	}
	const layout = "2 January 2006"
	return time.Time{}, fmt.Errorf("%w (%s or %s); pass --time-format day-first, month-first or year-first",
		errUndecided, readings[0].Add(-w.clock).Format(layout), readings[1].Add(-w.clock).Format(layout))
}
