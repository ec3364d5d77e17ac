package settings

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([a-z]+)\s*`)
	sizeWithUnit = regexp.MustCompile(`^\d+(\.\d+)?\s*[A-Za-z]+$`)

	durationUnits = map[string]time.Duration{
		"ms": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour,
		"w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
	}
)

// ParseInterval takes a positive time with units, such as "7d".
func ParseInterval(text string) (time.Duration, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	_, notNumber := strconv.ParseInt(text, 10, 64)
	if d, err := parseDuration(text); err == nil && notNumber != nil && d > 0 {
		return d, nil
	}
	return 0, errors.New("it must be a time above zero with its unit, such as 500ms, 30s, 12h or 7d")
}

// parseDuration takes milliseconds, or parts with units such as "1h30m" and "7 days". Anything
// past the 292 years that a Duration holds becomes the largest one.
func parseDuration(text string) (time.Duration, error) {
	if ms, err := strconv.ParseInt(text, 10, 64); err == nil {
		const most = math.MaxInt64 / int64(time.Millisecond)
		if ms > most {
			return math.MaxInt64, nil
		}
		return time.Duration(max(ms, -most)) * time.Millisecond, nil
	}
	total := 0.0
	for rest := text; ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			break
		}
		unit, ok := durationUnits[part[2]]
		if !ok {
			unit, ok = durationUnits[strings.TrimSuffix(part[2], "s")]
		}
		n, err := strconv.ParseFloat(part[1], 64)
		if !ok || err != nil {
			break
		}
		total += n * float64(unit)
		rest = rest[len(part[0]):]
		if rest != "" {
			continue
		}
		if total >= math.MaxInt64 {
			return math.MaxInt64, nil
		}
		return time.Duration(math.Round(total)), nil
	}
	return 0, fmt.Errorf("is %q; give milliseconds, or a time such as 30s, 12h or 7d", text)
}

// parseSize takes a number, with or without a unit such as MB or GiB.
func parseSize(text string) (int64, error) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if n, err := humanize.ParseBytes(text); err == nil && n <= math.MaxInt64 && sizeWithUnit.MatchString(text) {
		return int64(n), nil
	}
	return 0, fmt.Errorf("is %q; give a whole number, or a size such as 64MiB", text)
}
