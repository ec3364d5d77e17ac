package input

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCommonSpellingsOfTimes(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2024-01-31T00:00:00Z": {
			"2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31 Jan 2024", "31-JAN-24", "1/31/24",
			"January 31st, 2024", "Wed, 31 Jan 2024", "20240131", "2024年1月31日", "1/31/2024 12:00 AM", "1706659200",
		},
		"2024-01-31T13:04:05Z": {
			"2024-01-31T13:04:05Z", "2024-01-31 13:04:05", "2024-01-31t13:04:05z", "2024-01-31T18:34:05+05:30",
			"2024-01-31T14:04:05+0100", "2024-01-31 08:04:05-05", "2024-01-31 13:04:05 UTC", "1/31/2024 1:04:05\u202fPM",
			"Wed, 31 Jan 2024 13:04:05 GMT", "Wed Jan 31 13:04:05 2024", "20240131T130405Z",
			"2024-01-31 14:04:05 +0100 CET", "Wed Jan 31 2024 14:04:05 GMT+0100 (Central European Standard Time)",
			"31/Jan/2024:06:04:05 -0700", "2024-01-31T14:04:05+01:00[Europe/Paris]", "20240131130405", "1.706706245e9",
		},
		"2024-01-31T13:04:05.123Z": {"1706706245123", "1706706245.123", "1706706245123000", "1706706245123000000", "2024-01-31 13:04:05,123"},
		"2024-02-01T00:00:00Z":     {"2024-02", "Feb 2024"},
		"1950-01-01T00:00:00Z":     {"-631152000", "-631152000000", "1950-01-01"},
	} {
		for _, text := range spellings {
			got, err := ParseTime(text)
			require.NoError(t, err, text)
			require.Equal(t, want, got.UTC().Format(time.RFC3339Nano), text)
		}
	}
}

func TestDoubtfulTimesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		"01/02/2024":                     "(1 February 2024 or 2 January 2024); pass --time-format",
		"45629":                          "excel",
		"2024":                           "pass --time-format",
		"2024-01-31 10:00 CST":           "abbreviation",
		"2024-02-30":                     "not a time",
		"2024-01-31T24:10:00":            "not a time",
		"2024-01-31 10:00 +01:00 x y":    "not a time",
		"Wed Jan 31 14:04:05 2024 -0100": "not a time",
		"Jan 31 10:00":                   "not a time",
		"0001-01-01T00:00:00Z":           "not a time",
		"soon":                           "not a time",
	} {
		_, err := ParseTime(text)
		require.ErrorContains(t, err, want, text)
	}
}

func TestAGivenFormatIsObeyedToTheLetter(t *testing.T) {
	const day, misfit = "2023-03-28T00:00:00Z", ""
	for _, c := range [][3]string{
		{"%Y-%m-%d v2", "2023-03-28 v2", day},
		{"%Y-%m-%d v2", "2023-03-28 v3", misfit},
		{"Q1 %d.%m.%Y (Mon, Jan, PM, MST, 05)", "Q1 28.3.2023 (Mon, Jan, PM, MST, 05)", day},
		{"%F 15:04", "2023-03-28 15:04", day},
		{"%Y_%d_%m", "2023_28_03", day},
		{"%Y%m%d", "20230328", day},
		{"%Y%m%d", "2023111", misfit},
		{"%d%m%Y", "1112023", misfit},
		{"%d%b%y", "28MAR23", day},
		{"%A, %B %e %Y", "Tuesday,  March 28 2023", day},
		{"%Y.%j", "2023.087", day},
		{"%Y-%m-%d", "2023-02-30", misfit},
		{"%m/%d/%Y %I:%M %p", "3/28/2023 12:05 am", "2023-03-28T00:05:00Z"},
		{"%FT%T.%f%:z", "2023-03-28T10:20:30.123456789+02:00", "2023-03-28T08:20:30.123456789Z"},
		{"%F %H:%M:%S,%f", "2023-03-28 10:20:30,5", "2023-03-28T10:20:30.5Z"},
		{"%Y%m%d%H%M%S%z", "20230328102030Z", "2023-03-28T10:20:30Z"},
		{time.RFC3339Nano, "2023-03-28T10:20:30.5-01:00", "2023-03-28T11:20:30.5Z"},
		{time.RFC1123, "Tue, 28 Mar 2023 00:00:00 GMT", day},
		{time.RFC1123, "Tue, 28 Mar 2023 03:00:00 GMT+3", misfit},
		{"02.01.2006 3PM", "28.03.2023 4PM", "2023-03-28T16:00:00Z"},
		{"year-first", "23-Mar-28", day},
		{"year-first", "28 Mar 2023", day},
		{"year-first", "Mar 28 23", day},
		{"day-first", "28-Mar-23", day},
		{"day-first", "20230328", day},
		{"day-first", "280320231020", misfit},
	} {
		format, err := parseTimeFormat(c[0])
		require.NoError(t, err, c)
		got, err := format.parse(c[1])
		if c[2] == misfit {
			require.Error(t, err, c)
			continue
		}
		require.NoError(t, err, c)
		require.Equal(t, c[2], got.UTC().Format(time.RFC3339Nano), c)
	}
}

func TestAPatternReadsEachTimeWhateverItHasReadBefore(t *testing.T) {
	for pattern, layout := range map[string]string{"%d.%m.%Y %H:%M": "2.1.2006 15:04", "%B %e %Y %H%M": "January _2 2006 1504"} {
		format, err := parseTimeFormat(pattern)
		require.NoError(t, err)
		for want := time.Date(2023, 1, 1, 0, 0, 0, 0, time.UTC); want.Year() < 2025; want = want.Add(1901 * time.Minute) {
			got, err := format.parse(want.Format(layout))
			require.NoError(t, err)
			require.Equal(t, want, got)
			_, err = format.parse(want.Format(layout) + "0")
			require.ErrorIs(t, err, errMisfit)
		}
	}
	format, err := parseTimeFormat("%F v2")
	require.NoError(t, err)
	_, err = format.parse("2024-01-31 v2")
	require.NoError(t, err)
	_, err = format.parse("2024-01-31 v3")
	require.ErrorIs(t, err, errMisfit)
}

func TestAFormatThatCannotBeObeyedIsRefused(t *testing.T) {
	for _, format := range []string{
		"2006-01-02 v1", "2006-01-02 v2", "2006-01-02 v3", "2006-01-02 v4", "2006-01-02 v5", "02/01",
		"%Y-%M-%d", "%Y-%m-%d %H:%m", "%d.%m", "%Y %q", "%Y%", "%F %H:%M.%f", "dd/MM/yyyy",
	} {
		require.ErrorContains(t, Options{TimeFormat: format}.Validate(), "is not a time format", format)
	}
}

func TestTheWholeColumnSettlesWhatOneValueCannot(t *testing.T) {
	for _, c := range []struct{ column, format, first, fault string }{
		{column: "01/02/2024 13/02/2024", first: "2024-02-01"},
		{column: "01/02/2024 02/13/2024", first: "2024-01-02"},
		{column: "01/01/2024 02/02/2024", first: "2024-01-01"},
		{column: "01/02/2024 03/04/2024", fault: "line 2: \"01/02/2024\" could be read in more than one way"},
		{column: "01/02/2024 03/04/2024", format: "day-first", first: "2024-02-01"},
		{column: "01/02/2024 03/04/2024", format: "%m/%d/%Y", first: "2024-01-02"},
		{column: "01/02/2024 03/04/2024", format: "02/01/2006", first: "2024-02-01"},
		{column: "13/02/2024 02/13/2024 01/02/2024", fault: `"13/02/2024" on line 2 and "02/13/2024" on line 3`},
		{column: "31536000 1706659200", first: "1971-01-01"},
		{column: "31536000000 1706659200000", first: "1971-01-01"},
		{column: "20240131 1706659200", fault: "more than one way"},
		{column: "25934 45629", fault: "excel"},
		{column: "25934 45629.5", format: "excel", first: "1971-01-01"},
		{column: "1706659200 0", format: "milliseconds", first: "1970-01-20"},
		{column: "1971 2024", format: "%Y", first: "1971-01-01"},
	} {
		text := "id,at\nk," + strings.ReplaceAll(c.column, " ", "\nk,")
		got, _, err := read(text, Options{Keys: []string{"id"}, Time: "at", TimeFormat: c.format, SkipBad: true})
		if c.fault != "" {
			require.ErrorContains(t, err, c.fault, c.column)
			continue
		}
		require.NoError(t, err, c.column)
		require.Len(t, got, 2, c.column)
		require.Equal(t, c.first, strings.Fields(got[0])[1], c.column)
	}
}
