package input

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

var errMisfit = errors.New("does not fit --time-format")

// A timePattern is a format that the user spelled out. A Go layout cannot quote text, and takes the
// 2 of "v2" for the day. So of a strftime pattern, a regular expression matches the literal text,
// and package time sees only the values of the directives.
type timePattern struct {
	layout string
	values *regexp.Regexp // has a group for each part of layout between bars; nil for a Go layout

	// The expression is slow, and a column has few shapes, which are its texts with zeros for digits. So
	// spans keeps where the groups lie in each. It is nil if the pattern itself has digits.
	spans map[string][]int
	buf   []byte
}

// directives gives each directive's Go layout, and an expression for its value. Seconds may have a fraction.
var directives = map[string][2]string{
	"%Y": {"2006", `(\d{4})`}, "%y": {"06", `(\d\d)`}, "%m": {"1", `(\d\d?)`}, "%b": {"Jan", `(\pL{3})`}, "%B": {"January", `(\pL+)`},
	"%d": {"2", `(\d\d?)`}, "%e": {"2", ` ?(\d\d?)`}, "%j": {"002", `(\d{3})`}, "%a": {"Mon", `(\pL{3})`}, "%A": {"Monday", `(\pL+)`},
	"%H": {"15", `(\d\d?)`}, "%I": {"3", `(\d\d?)`}, "%p": {"PM", `(\pL\pL)`}, "%M": {"04", `(\d\d)`}, "%S": {"05", `(\d\d(?:[.,]\d+)?)`},
	"%z": {"Z0700", `(Z|[+-]\d{4})`}, "%:z": {"Z07:00", `(Z|[+-]\d\d:\d\d)`},
}

var (
	patternParts = regexp.MustCompile(`(?s)%:z|%.?| +|.`)
	shorthands   = strings.NewReplacer("%F", "%Y-%m-%d", "%T.%f", "%H:%M:%S", "%T", "%H:%M:%S", "%S.%f", "%S", "%S,%f", "%S")
	layoutParts  = regexp.MustCompile(`[-Z]07[:0]*|[.,](?:0+|9+)\b|2006|(?:00|__)2|0[1-6]|15|[1-5]|Jan`)

	// partUnits numbers the units that parts of a layout give, from the year down to the second.
	partUnits = map[string]string{"2006": "1", "06": "1", "Jan": "2", "01": "2", "1": "2", "002": "23", "__2": "23",
		"02": "3", "2": "3", "15": "4", "03": "4", "3": "4", "04": "5", "4": "5", "05": "6", "5": "6"}
)

func compilePattern(format string) (*timePattern, error) {
	p := &timePattern{layout: format}
	if strings.Contains(format, "%") {
		var layout []string
		expr := patternParts.ReplaceAllStringFunc(shorthands.Replace(strings.TrimSpace(format)), func(part string) string {
			if d, ok := directives[part]; ok || part[0] == '%' {
				layout = append(layout, cmp.Or(d[0], "%"))
				return d[1]
			} else if part[0] == ' ' {
				return " +"
			}
			return regexp.QuoteMeta(strings.ToValidUTF8(part, "?"))
		})
		// Two numbers that touch need both their digits, or 111 could be 1 November or 11 January.
		expr = strings.ReplaceAll(expr, `(\d\d?)(\d\d?)`, `(\d\d)(\d\d)`)
		p.layout, p.values = strings.Join(layout, "|"), regexp.MustCompile("^"+expr+"$")
		if !strings.ContainsAny(format, "0123456789") {
			p.spans = map[string][]int{}
		}
	}
	// A unit that comes twice, or without the one above it, is a slip such as %m for %M, or text
	// that a Go layout takes for a field. So is an hour up to 12 with neither minutes nor PM.
	var units []byte
	for _, part := range layoutParts.FindAllString(p.layout, -1) {
		units = append(units, partUnits[part]...)
	}
	slices.Sort(units)
	loneHour := len(units) == 4 && !strings.Contains(p.layout, "15") && !strings.Contains(strings.ToUpper(p.layout), "PM")
	if strings.Contains(p.layout, "%") || len(units) == 0 || !strings.HasPrefix("123456", string(units)) || loneHour {
		return nil, fmt.Errorf("%q is not a time format; use one of %s, or a pattern such as '%%d/%%m/%%Y %%H:%%M', "+
			"with each unit once from the year down, and only these directives: %%F %%T %%S.%%f %s",
			format, strings.Join(TimeFormats(), ", "), strings.Join(slices.Sorted(maps.Keys(directives)), " "))
	}
	return p, nil
}

// match returns where the expression's groups start and end in text, or nil.
func (p *timePattern) match(text string) []int {
	const maxShapes, maxShapeBytes = 1024, 128
	if p.spans == nil || len(text) > maxShapeBytes {
		return p.values.FindStringSubmatchIndex(text)
	}
	p.buf = append(p.buf[:0], text...)
	for i, c := range p.buf {
		if '0' < c && c <= '9' {
			p.buf[i] = '0'
		}
	}
	spans, known := p.spans[string(p.buf)]
	if !known {
		spans = p.values.FindStringSubmatchIndex(text)
		if len(p.spans) < maxShapes {
			p.spans[string(p.buf)] = spans
		}
	}
	return spans
}

func (p *timePattern) parse(text string) (time.Time, error) {
	if p.values != nil {
		spans := p.match(text)
		if spans == nil {
			return time.Time{}, errMisfit
		}
		p.buf = p.buf[:0]
		for i := 2; i < len(spans); i += 2 {
			p.buf = append(append(p.buf, '|'), text[spans[i]:spans[i+1]]...)
		}
		text = strings.ToUpper(string(p.buf[1:]))
	}
	t, err := time.ParseInLocation(p.layout, text, time.UTC)
	if err != nil {
		return t, errMisfit
	}
	// Package time takes a zone that it does not know, and one such as GMT+3, to be UTC.
	if zone, offset := t.Zone(); zone != "" && !isUTC(zone) && (offset == 0 || strings.HasPrefix(zone, "GMT")) {
		return t, errZoneName
	}
	return t, nil
}
