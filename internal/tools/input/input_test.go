package input

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/foldlog/foldlog/store"
)

// read returns "key value" for each record of text, with the date between them if it has a time.
func read(text string, opts Options) ([]string, *Plan, error) {
	if opts.MaxRowBytes == 0 {
		opts.MaxRowBytes = 1 << 20
	}
	source := &Source{name: "sample", data: strings.NewReader(text), size: int64(len(text))}
	plan, err := Check(context.Background(), source, opts)
	if err != nil {
		return nil, nil, err
	}
	var records []string
	err = plan.Each(context.Background(), func(r store.Record) error {
		if !r.Time.IsZero() {
			r.Key += r.Time.UTC().Format(" 2006-01-02")
		}
		records = append(records, r.Key+" "+string(r.Value))
		return nil
	})
	return records, plan, err
}

func keyed(fields ...string) Options { return Options{Keys: fields} }

func encoded(t *testing.T, enc encoding.Encoding, text string) string {
	data, err := enc.NewEncoder().String(text)
	require.NoError(t, err)
	return data
}

func gzipped(t *testing.T, text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return b.String()
}

// savedForms are the ways to save any text.
func savedForms(t *testing.T, text string) map[string]string {
	return map[string]string{
		"plain":            text,
		"byte-order mark":  byteOrderMark + text,
		"UTF-16LE":         encoded(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), text),
		"UTF-16BE":         encoded(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), text),
		"UTF-32LE":         encoded(t, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), text),
		"UTF-32BE":         encoded(t, utf32.UTF32(utf32.BigEndian, utf32.UseBOM), text),
		"unmarked UTF-16":  encoded(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), text),
		"Windows-1252":     encoded(t, charmap.Windows1252, text),
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"no last line end": strings.TrimSuffix(text, "\n"),
		"blank lines":      "\n" + strings.ReplaceAll(text, "\n", "\n  \n"),
	}
}

func TestATableGivesTheSameRecordsHoweverItIsSaved(t *testing.T) {
	const header, first, second = "id,name,size\n", "007,Zoë €,5\" disk\n", "8,\"say \"\"hi\"\"\",\n"
	const table = header + first + second
	forms := savedForms(t, table)
	for name, text := range map[string]string{
		"gzip":               gzipped(t, table),
		"semicolons":         strings.ReplaceAll(table, ",", ";"),
		"tabs":               strings.ReplaceAll(table, ",", "\t"),
		"bars":               strings.ReplaceAll(table, ",", "|"),
		"padding":            strings.ReplaceAll(table, ",", " , "),
		"trailing separator": strings.ReplaceAll(table, "\n", ",\n"),
		"separator rows":     header + ",,\n" + first + second + ",,\n",
		"sep line":           "sep=:\r\n" + strings.ReplaceAll(table, ",", ":"),
		"title":              "Disks, by size,\n,,\n" + table,
		"title like the key": "ID\n" + table,
		"title with a quote": "\"Disks\" in stock\n" + table,
		"details above":      "Source,shop,Leeds\nBy,me\n\n" + table,
		"comments":           "# made on Monday, at noon, by hand\n" + table,
		"group names":        "What,,How big\n" + table,
		"fence":              "```csv\n" + table + "```\n",
		"joined files":       header + first + byteOrderMark + header + second,
	} {
		forms[name] = text
	}
	for name, text := range forms {
		got, _, err := read(text, keyed("ID"))
		require.NoError(t, err, name)
		require.Equal(t, []string{
			`007 {"id":"007","name":"Zoë €","size":"5\" disk"}`, `8 {"id":"8","name":"say \"hi\"","size":""}`,
		}, got, name)
	}
}

func TestJSONGivesTheSameRecordsHoweverItIsSaved(t *testing.T) {
	const first, second = `{"id":7,"z":"é ]}","a":[1.50,1e3]}`, `{"id":"8","z":{}}`
	pretty := func(text string) string {
		var b bytes.Buffer
		require.NoError(t, json.Indent(&b, []byte(text), "", "  "))
		return b.String()
	}
	forms := savedForms(t, first+"\n"+second+"\n")
	for name, text := range map[string]string{
		"gzip":              gzipped(t, first+"\n"+second),
		"array":             "[" + first + "," + second + "]",
		"pretty array":      pretty("[" + first + "," + second + "]"),
		"trailing comma":    "[" + first + "," + second + ",]",
		"joined arrays":     "[" + first + "]\n[]\n" + byteOrderMark + "[" + second + "]",
		"joined pretty":     pretty(first) + pretty(second),
		"commas on lines":   first + ",\n" + second + ",\n",
		"comment and fence": "```json\n// two rows\n" + first + "\n" + second + "\n```",
	} {
		forms[name] = text
	}
	for name, text := range forms {
		got, _, err := read(text, keyed("id"))
		require.NoError(t, err, name)
		require.Equal(t, []string{"7 " + first, "8 " + second}, got, name)
	}
}

func TestCellsKeepWhatIsInsideQuotes(t *testing.T) {
	got, _, err := read(",[id],note\n0,a,\" x,\r\ny \"\n", keyed("[id]"))
	require.NoError(t, err)
	require.Equal(t, []string{`a {"column 1":"0","[id]":"a","note":" x,\r\ny "}`}, got)
}

func TestKeysAreFoundByName(t *testing.T) {
	const row = `{"after":{"ID":1.0,"a.b":{"c":"x\/y"}},"id":"low","Id":"mixed","none":null,"on":true}`
	for fields, want := range map[string]string{
		"after.id": "1.0", "AFTER.a.b.c": "x/y", "id": "low", "Id": "mixed", "on,none,id": "true//low",
	} {
		got, _, err := read(row, keyed(strings.Split(fields, ",")...))
		require.NoError(t, err, fields)
		require.Equal(t, []string{want + " " + row}, got)
	}
	_, _, err := read(row, keyed("ID"))
	require.ErrorContains(t, err, `2 of its fields could be "ID"`)
}

func TestFaultsNameTheirPlaceAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"id,n\r\n1,\"a\r\nb\"\r\n,2\r\n":         `line 4: it has no key`,
		"id,n\r1,2\r\r3\r":                       `line 4: it has 1 cell where the header on line 1 has 2`,
		"id,n\n1,2,3\n":                          `line 2: it has 3 cells where`,
		"id,n\n1,\"open\n2,b\n":                  `line 2: the quote that opens cell 2 is never closed`,
		"id,n\n1,\"open\n2,\"b\"\n":              `line 2: text follows the closing quote`,
		"id,n\n1,é\n2,\xe9\n":                    `line 3: it has bytes that are not UTF-8`,
		"id,n\n1,\xcc\xee\xf1\xea\xe2\xe0\n":     `neither UTF-8, UTF-16 nor Windows-1252`,
		"Id,ID\n1,2\n":                           `could be column "Id" or "ID"`,
		"Title\nname;kind\na;id\nb;c\n":          `no field "id"; choose from "name", "kind"`,
		`{"name":1,"o":{"p":2}}`:                 `no field "id"; choose from "name", "o", "o.p"`,
		"{\"name\":1}\n{\"id\":2}":               `line 1: it has no key`,
		"{\"id\":1}\n{\"id\":NaN}":               `line 2: broken JSON: invalid character 'N'`,
		"{\"id\":1}\n{\"id\":2":                  `line 2: broken JSON: the file ends inside it`,
		`[{"id":1},7]`:                           `line 1 (item 2): it is not a JSON object`,
		`[{"id":1},`:                             `the array that opens on line 1 is never closed`,
		"PK\x03\x04":                             `save the sheet as CSV`,
		gzipped(t, "id,n\n1,2\n")[:20]:           `gzip data is cut short`,
		`{"id":` + strings.Repeat("[", 1<<20):    `nested more than 1000 levels`,
		`{"id":"` + strings.Repeat("x", 2<<20):   `line 1: the row is longer than the limit of 1.0 MiB`,
		"id,n\n1," + strings.Repeat("x", 2<<20):  `line 2: the row is longer than the limit of 1.0 MiB`,
		"id,n\n1" + strings.Repeat(",", 100_000): `line 2: it has more than 65536 cells`,
	} {
		_, _, err := read(text, keyed("id"))
		require.ErrorContains(t, err, want, "%.80q", text)
	}
}

func TestAWrappedListIsPointedOut(t *testing.T) {
	_, _, err := read(`{"tags":[{"n":1}],"page":{"the rows":[{"ID":1},{"ID":2}]}}`, keyed("id"))
	require.ErrorContains(t, err, `jq -c '."page"."the rows"[]' FILE | foldlog import`)
	_, _, err = read(`{"tags":[{"n":1}]}`, keyed("id"))
	require.EqualError(t, err, `sample: it has no field "id"; choose from "tags"`)
}

func TestASlashInAPartOfAKeyIsNotedOnce(t *testing.T) {
	const text = "team,name\nred,ann\nred/b,cy\nred,b/cy\n"
	_, plan, err := read(text, keyed("team", "name"))
	require.NoError(t, err)
	require.Len(t, plan.Notes, 1)
	require.Contains(t, plan.Notes[0], `line 3: a part of the key "red/b/cy" holds the /`)
	_, plan, err = read(text, keyed("team"))
	require.NoError(t, err)
	require.Empty(t, plan.Notes, "a key of one part joins nothing")
}

func TestSkippingLosesOnlyTheBadRows(t *testing.T) {
	for text, skipped := range map[string]int64{
		"id\tn\n1\ta\n\tb\n9\t\"open\n2\tc\n":                                           2,
		"{\"id\":1}\n{\"id\":9,\"a\":[1,\n{\"id\":2}\n":                                 1,
		"{\"id\":1}\n{\"id\":\"cut\nnot json\n{\"id\":9,\n{\"id\":2}":                   3,
		"{\n \"id\":1\n}\n{\n \"a\": {\"id\":9}\n \"b\": {\"id\":9\n}\n{\n \"id\":2\n}": 1,
		`[{"id":1},{"id":9,},{},{"id":2}]`:                                              2,
		"{\"id\":1}\n{\"id\":\"" + strings.Repeat("x", 2<<20) + "\"}\n{\"id\":2}":       1,
	} {
		got, plan, err := read(text, Options{Keys: []string{"id"}, SkipBad: true})
		require.NoError(t, err, "%.80q", text)
		require.Len(t, got, 2, "%.80q", text)
		require.Equal(t, "12", got[0][:1]+got[1][:1])
		require.Equal(t, skipped, plan.Skipped, "%.80q", text)
	}
}

func TestAssumptionsAreNoted(t *testing.T) {
	for text, want := range map[string]string{
		"id,n\n\xe9,1\n":       "read as Windows-1252",
		"Title\nid,n\n1,2\n":   "the header is on line 2",
		"id,n\n1,2\nTotal,2\n": "line 3 looks like a row of totals",
		"id,n\ne\u0301,2\n":    "accents as separate characters",
		`{"id":"\ud800"}`:      "line 1 has U+FFFD",
		"id,n\n1,2\nid,m\n":    "line 3 looks like another header",
		`{"id":12.0}`:          "written with a point",
		`{"id":" padded"}`:     "has space around it",
	} {
		_, plan, err := read(text, keyed("id"))
		require.NoError(t, err)
		require.Len(t, plan.Notes, 1)
		require.Contains(t, plan.Notes[0], want)
	}
}

func TestOneAccentFarDownDecidesTheEncoding(t *testing.T) {
	text := "id,n\n" + strings.Repeat("1,plain text\n", 100_000) + "2,caf\xe9\n"
	got, _, err := read(text, keyed("id"))
	require.NoError(t, err)
	require.Equal(t, `2 {"id":"2","n":"café"}`, got[100_000])
}

func TestRowsWithoutAKeyMustBeRecordLines(t *testing.T) {
	got, _, err := read("{\"key\":\"a\",\"value\":{\"n\": 1}}\n{\n \"key\":\"b\",\n \"value\":{\n  \"n\": 2\n }\n}", Options{})
	require.NoError(t, err)
	require.Equal(t, []string{`a {"n": 1}`, `b {"n":2}`}, got)
	for _, text := range []string{"id,n\n1,2\n", `{"id":1}`} {
		_, _, err := read(text, Options{SkipBad: true})
		require.ErrorIs(t, err, ErrNeedsKey)
		require.ErrorContains(t, err, `"id"`)
	}
}

func TestAFileThatChangesBetweenPasses(t *testing.T) {
	for after, want := range map[string]string{"id\n1\n2\n3\n": "", "id\n1\n": "changed while it was being imported"} {
		path := filepath.Join(t.TempDir(), "rows.csv")
		require.NoError(t, os.WriteFile(path, []byte("id\n1\n2\n"), 0o600))
		source, err := Open(t.Context(), path, nil)
		require.NoError(t, err)
		plan, err := Check(t.Context(), source, Options{Keys: []string{"id"}, MaxRowBytes: 100})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, []byte(after), 0o600))
		var keys []string
		err = plan.Each(t.Context(), func(r store.Record) error { keys = append(keys, r.Key); return nil })
		if want == "" {
			require.NoError(t, err)
			require.Equal(t, []string{"1", "2"}, keys, "rows appended after the check are left out")
		} else {
			require.ErrorContains(t, err, want)
		}
		require.NoError(t, source.Close())
	}
}

func TestStandardInputLeavesNoCopyBehind(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	source, err := Open(t.Context(), "-", strings.NewReader("id\n1\n"))
	require.NoError(t, err)
	plan, err := Check(t.Context(), source, Options{Keys: []string{"id"}, MaxRowBytes: 100})
	require.NoError(t, err)
	require.EqualValues(t, 1, plan.Rows)
	require.NoError(t, source.Close())
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestTheWindowDoesNotGrowWithTheFile(t *testing.T) {
	var text strings.Builder
	for i := range 200_000 {
		fmt.Fprintf(&text, `{"id":%d},`, i)
	}
	w := newWindow(strings.NewReader("[" + text.String() + "]"))
	size := cap(w.buf)
	rows := &jsonRows{split: jsonSplitter{w: w, limit: 1 << 20}, wanted: []string{"id"}, matched: []bool{false}}
	for range 200_000 {
		_, err := rows.next()
		require.NoError(t, err)
	}
	require.Equal(t, size, cap(w.buf))
}

func TestPropertiesAreTheSameHoweverTheyAreSaved(t *testing.T) {
	const text = "# café\nb = old\na: ${x} \nb=\"two\"\njaas=Login user=\"u\";\nempty="
	forms := savedForms(t, text)
	forms["continued"] = strings.Replace(strings.ReplaceAll(text, "\n", "\r\n"), "Login ", "Login \\\r\n   ", 1)
	for name, saved := range forms {
		got, err := parseProperties(strings.NewReader(saved))
		require.NoError(t, err, name)
		require.Equal(t, []Property{{"b", "two"}, {"a", "${x}"}, {"jaas", `Login user="u";`}, {"empty", ""}}, got, name)
	}
	_, err := parseProperties(strings.NewReader(strings.Repeat("#", maxPropertiesBytes+1)))
	require.ErrorContains(t, err, "larger than the limit")
}

func FuzzAnyFileGivesValidRecordsOrAnError(f *testing.F) {
	for _, seed := range []string{
		"Title\nid;at\r\n\"a\"\"\";31/01/2024 1:02 PM\r\n", "[{\"id\":{\"x\":1},\"at\":1e9},]", "\xff\xfei\x00d\x00",
		"{\"key\":\"k\",\"value\":[],\"headers\":[{\"key\":\"\"}]}\n{\"key\":", "sep=|\nid|at\n\xe9|Jan 2 06\n",
		"id,at,,\n1,2024-01-31\nat,id,id\n2024-01-31,2,3\n",
	} {
		f.Add(seed, uint8(1))
		f.Add(seed, uint8(2))
	}
	f.Fuzz(func(t *testing.T, text string, mode uint8) {
		opts := []Options{{}, keyed("id"), {Keys: []string{"id"}, Time: "at"}}[mode%3]
		opts.SkipBad, opts.MaxRowBytes = true, 200
		opts.Accept = func(r store.Record) error {
			if opts.Keys != nil {
				require.NotEmpty(t, r.Key)
				require.True(t, json.Valid(r.Value) && utf8.Valid(r.Value), "%q", r.Value)
			}
			return nil
		}
		got, plan, err := read(text, opts)
		if plan != nil {
			require.NoError(t, err, "a file that passed its check must load")
			require.Len(t, got, int(plan.Rows))
		}
		_, _ = parseProperties(strings.NewReader(text)) // must return
	})
}
