package input

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	syntax "github.com/go-json-experiment/json/jsontext"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
)

// jsonRows validates JSON rows and finds the wanted fields in them.
type jsonRows struct {
	split   jsonSplitter
	wanted  []string
	compact syntax.Value
	row     row

	matched []bool   // for each wanted name, whether any row has had it
	found   []string // names of fields in the first rows, to offer instead
	advice  string   // to follow them, if those rows hold a list whose items have a wanted field
	rows    int
}

func (j *jsonRows) next() (*row, error) {
	text, err := j.split.next()
	if err != nil {
		return nil, err
	}
	j.row = row{line: j.split.line, item: j.split.item, value: text, fields: j.row.fields[:0]}
	j.compact = append(j.compact[:0], text...)
	if !utf8.Valid(text) {
		return nil, errNotUTF8(j.row.line)
	}
	if err := j.compact.Compact(); err != nil {
		return nil, j.row.bad(fmt.Errorf("broken JSON: %w", errors.Unwrap(err)))
	}
	if text[0] != '{' {
		return nil, j.row.bad(fmt.Errorf("it is not a JSON object: it starts with %.20q", j.compact))
	}
	if len(j.wanted) == 0 { // a record line, whose value stays as it is written
		return &j.row, nil
	}
	j.row.value = j.compact
	j.rows++
	if j.rows <= sampleRows {
		j.noteFields("", "", j.row.value)
	}
	for i, name := range j.wanted {
		value, err := lookup(j.row.value, name)
		j.matched[i] = j.matched[i] || value != nil || err != nil
		if err != nil {
			return nil, j.row.bad(err)
		}
		j.row.fields = append(j.row.fields, fieldText(value))
	}
	return &j.row, nil
}

func (j *jsonRows) unmatched() error {
	i := slices.Index(j.matched, false)
	if i < 0 || j.rows == 0 {
		return nil
	}
	return fmt.Errorf("%w%s", errNoSuchField(j.wanted[i], j.found), j.advice)
}

// noteFields lists an object's own fields before the nested ones, which may be cut off. The object's
// path is prefix as --key writes it, and filter as jq does.
func (j *jsonRows) noteFields(prefix, filter string, object []byte) {
	for name := range jsontext.Members(object) {
		if path := prefix + string(name); len(j.found) <= maxFieldsListed && !slices.Contains(j.found, path) {
			j.found = append(j.found, path)
		}
	}
	for name, value := range jsontext.Members(object) {
		if value[0] == '{' && len(j.found) <= maxFieldsListed {
			j.noteFields(prefix+string(name)+".", fmt.Sprintf("%s.%q", filter, name), value)
		} else if bytes.HasPrefix(value, []byte("[{")) && j.advice == "" {
			if field, _ := lookup(value[1:], j.wanted[0]); field != nil { // in the first item
				j.advice = fmt.Sprintf("; or, to load the items of the list inside it, run: "+
					"jq -c '%s.%q[]' FILE | foldlog import TABLE - --key FIELD", filter, name)
			}
		}
	}
}

// lookup returns the value of the field at a dotted path, or nil. A dot may also be part of a name,
// as in config.connector.class. The exact spelling wins over another letter case.
func lookup(object []byte, path string) ([]byte, error) {
	value, n := search(object, path, func(a []byte, b string) bool { return string(a) == b })
	if n == 0 {
		value, n = search(object, path, func(a []byte, b string) bool { return sameName(string(a), b) })
	}
	if n > 1 {
		return nil, fmt.Errorf("%d of its fields could be %q", n, path)
	}
	return value, nil
}

func search(object []byte, path string, equal func([]byte, string) bool) (match []byte, count int) {
	for name, value := range jsontext.Members(object) {
		if equal(name, path) {
			match, count = value, count+1
		}
		if value[0] != '{' || !strings.Contains(path, ".") {
			continue
		}
		for dot, c := range []byte(path) {
			if c != '.' || !equal(name, path[:dot]) {
				continue
			}
			if nested, n := search(value, path[dot+1:], equal); n > 0 {
				match, count = nested, count+n
			}
		}
	}
	return match, count
}

// fieldText is a string's text, nothing for null, and any other value as written.
func fieldText(value []byte) []byte {
	switch {
	case value == nil || string(value) == "null":
		return nil
	case value[0] == '"':
		return jsontext.Unquote(value)
	}
	return value
}
