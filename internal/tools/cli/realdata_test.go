package cli

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

// A line is a record line as the standard library reads it.
type line struct {
	Offset int
	Time   time.Time
	Key    string
	Value  json.RawMessage
}

func parseLines[T any](t *testing.T, text string) []T {
	var all []T
	for text := range strings.Lines(text) {
		var v T
		require.NoError(t, json.Unmarshal([]byte(text), &v))
		all = append(all, v)
	}
	return all
}

// lastOfEachKey folds a log into its state, in key order.
func lastOfEachKey(log []line) []line {
	var state []line
	seen := map[string]bool{}
	for _, l := range slices.Backward(log) {
		if !seen[l.Key] {
			seen[l.Key], state = true, append(state, l)
		}
	}
	slices.SortFunc(state, func(a, b line) int { return strings.Compare(a.Key, b.Key) })
	return state
}

func exchangeRates(t *testing.T) (path string, log []line) {
	path = testutil.SharedData(t, "exchange-rates.csv")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	rows, err := csv.NewReader(bytes.NewReader(data)).ReadAll()
	require.NoError(t, err)
	for offset, row := range rows[1:] {
		date, err := time.Parse(time.DateOnly, row[0])
		require.NoError(t, err)
		log = append(log, line{offset, date, row[1], fmt.Appendf(nil, `{"Date":%q,"Country":%q,"Exchange rate":%q}`, row[0], row[1], row[2])})
	}
	return path, log
}

func TestCompactedRatesAreEachCountrysLastRowAtItsOffset(t *testing.T) {
	path, log := exchangeRates(t)
	dir := t.TempDir()
	foldlog(t, dir, "", "import", "rates", path, "--key", "Country", "--time", "Date")
	require.Contains(t, foldlog(t, dir, "", "compact"), `"records_before":17237,"records_after":34`)

	want := lastOfEachKey(log)
	require.Len(t, want, 34)
	slices.SortFunc(want, func(a, b line) int { return a.Offset - b.Offset })
	require.Equal(t, want, parseLines[line](t, foldlog(t, dir, "", "export", "rates")))
}

func TestRatesAreRightAtAnyDateThoughTimeStepsBack(t *testing.T) {
	path, log := exchangeRates(t)
	dir := t.TempDir()
	foldlog(t, dir, "", "import", "rates", path, "--key", "Country", "--time", "Date", "--keep-history")
	random := rand.New(rand.NewPCG(testutil.Seed(t), 0))
	dates := []time.Time{log[0].Time, log[0].Time.Add(-time.Millisecond), time.Date(2026, 7, 1, 0, 0, 0, 0, time.UTC)}
	for range 30 {
		date := log[random.IntN(len(log))].Time
		dates = append(dates, date, date.Add(-time.Millisecond), date.AddDate(0, 0, random.IntN(31)))
	}
	for _, date := range dates {
		want := lastOfEachKey(slices.DeleteFunc(slices.Clone(log), func(l line) bool { return l.Time.After(date) }))
		got := foldlog(t, dir, "", "scan", "rates", "--at", date.Format(time.RFC3339Nano))
		require.Equal(t, want, parseLines[line](t, got), date)
	}
}

func TestRealJSONImports(t *testing.T) {
	for _, c := range []struct {
		files, fields []string
		keys          int
	}{
		{[]string{"connect-configs.jsonl"}, []string{"name"}, 21},
		{[]string{"go-test-events.jsonl"}, []string{"Package", "Test"}, 1016},
		{[]string{"connect-configs/register-mysql.json", "connect-configs/jdbc-sink.json", "connect-configs/register-postgres.json"}, []string{"name"}, 2},
		{[]string{"kafka-4.4/consumed/parts.jsonl"}, []string{"partition", "offset"}, 110},
	} {
		dir := t.TempDir()
		var log []line
		for _, file := range c.files {
			path := testutil.SharedData(t, file)
			foldlog(t, dir, "", "import", "t", path, "--key", strings.Join(c.fields, ","))
			log = appendJSONRows(t, log, path, c.fields)
		}
		foldlog(t, dir, "", "compact", "t")
		got := parseLines[line](t, foldlog(t, dir, "", "export", "t"))
		require.Len(t, got, c.keys, c.files)
		for i := range got {
			got[i].Time = time.Time{}
		}
		require.Equal(t, lastOfEachKey(log), lastOfEachKey(got), c.files)
	}
}

func TestARealTSVImports(t *testing.T) {
	path := testutil.SharedData(t, "xxhash-collisions.tsv")
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	dir := t.TempDir()
	require.Contains(t, foldlog(t, dir, "", "import", "t", path, "--key", "key_hex"), `"records":16`)
	for _, row := range strings.Split(strings.TrimSpace(string(data)), "\n")[1:] {
		cells := strings.Split(row, "\t")
		require.Equal(t, fmt.Sprintf(`{"group":%q,"xxhash64":%q,"key_hex":%q}`, cells[0], cells[1], cells[2]),
			foldlog(t, dir, "", "get", "t", cells[2]))
	}
}

func appendJSONRows(t *testing.T, log []line, path string, fields []string) []line {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for rows := json.NewDecoder(bytes.NewReader(data)); rows.More(); {
		var raw json.RawMessage
		var row map[string]json.RawMessage
		var compact bytes.Buffer
		require.NoError(t, rows.Decode(&raw))
		require.NoError(t, json.Unmarshal(raw, &row))
		require.NoError(t, json.Compact(&compact, raw))
		parts := make([]string, len(fields))
		for i, field := range fields {
			if json.Unmarshal(row[field], &parts[i]) != nil {
				parts[i] = string(row[field])
			}
		}
		log = append(log, line{Offset: len(log), Key: strings.Join(parts, "/"), Value: compact.Bytes()})
	}
	return log
}

func TestAScanOfSeveralPartitionsIsWhatKafkasConsumerSaw(t *testing.T) {
	type record struct {
		Partition, Offset int
		Key               string
		Value             *string
	}
	consumed, err := os.ReadFile(testutil.SharedData(t, "kafka-4.4/consumed/parts.jsonl"))
	require.NoError(t, err)
	var want []record
	for _, r := range parseLines[record](t, string(consumed)) {
		if want = slices.DeleteFunc(want, func(old record) bool { return old.Key == r.Key }); r.Value != nil {
			want = append(want, r)
		}
	}
	slices.SortFunc(want, func(a, b record) int { return strings.Compare(a.Key, b.Key) })
	broker := testutil.SharedData(t, "kafka-4.4/broker")
	require.Equal(t, want, parseLines[record](t, foldlog(t, broker, "", "scan", "parts")))
	for _, r := range want {
		require.Equal(t, *r.Value, foldlog(t, broker, "", "get", "parts", r.Key))
		require.Equal(t, r.Partition, (&topic{parts: make([]part, 3)}).place(r.Key), "a write would go where Java's did")
	}
}
