package recordline

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
	"github.com/foldlog/foldlog/store"
)

// ErrForeign means that an object has a field that no record line has.
var ErrForeign = errors.New("not a record line")

// Decode reads a line, which must be a valid JSON object in UTF-8. It ignores the offset and the
// partition, and leaves Time zero if the line has none. The record may share memory with line.
func Decode(line []byte) (store.Record, error) {
	var r store.Record
	var keys, values int
	for name, text := range jsontext.Members(line) {
		var err error
		switch string(name) {
		case "offset", "partition":
		case "time":
			r.Time, err = decodeTime(text)
		case "expires":
			r.Expires, err = decodeTime(text)
		case "key", "key_base64":
			var key []byte
			key, err = decodeBytes(name, text)
			r.Key, r.NoKey = string(key), key == nil
			keys++
		case "value", "value_base64":
			r.Value, err = decodeValue(name, text)
			values++
		case "deleted":
			err = json.Unmarshal(text, &r.Deleted)
		case "headers":
			r.Headers, err = decodeHeaders(text)
		default:
			return r, fmt.Errorf("%w: it has the field %.60q", ErrForeign, name)
		}
		if err != nil {
			return r, fmt.Errorf("its %q is wrong: %w", name, err)
		}
	}
	if r.Deleted {
		values++
	}
	switch {
	case keys != 1:
		return r, errors.New(`a record line needs exactly one of "key" and "key_base64"`)
	case values != 1:
		return r, errors.New(`a record line needs exactly one of "value", "value_base64" and "deleted":true`)
	}
	return r, nil
}

func decodeTime(text []byte) (time.Time, error) {
	var t time.Time
	var err error
	if text[0] == '"' {
		t, err = time.Parse(time.RFC3339, string(jsontext.Unquote(text)))
	} else {
		var millis int64
		millis, err = strconv.ParseInt(string(text), 10, 64)
		t = time.UnixMilli(millis)
	}
	// A write takes the zero time to mean now, or never, which would not be what the line says.
	if err != nil || t.IsZero() {
		return t, fmt.Errorf("%.60s is not a time such as \"2026-03-01T09:30:00.000Z\"", text)
	}
	return t, nil
}

// decodeBytes returns nil for null alone.
func decodeBytes(name, text []byte) ([]byte, error) {
	switch {
	case string(text) == "null":
		return nil, nil
	case text[0] != '"':
		return nil, errors.New("it must be a string")
	case bytes.HasSuffix(name, []byte("_base64")):
		return base64.StdEncoding.AppendDecode([]byte{}, jsontext.Unquote(text))
	}
	return jsontext.Unquote(text), nil
}

func decodeValue(name, text []byte) ([]byte, error) {
	switch {
	case string(text) == "null":
		return nil, errors.New(`it is null, but a delete is written "deleted":true`)
	case text[0] == '"' || string(name) != "value":
		return decodeBytes(name, text)
	case spansLines(text): // Append never writes that, so the layout is a pretty-printer's
		var compact bytes.Buffer
		err := json.Compact(&compact, text)
		return compact.Bytes(), err
	}
	return text, nil
}

func decodeHeaders(list []byte) ([]store.Header, error) {
	errShape := errors.New(`it must be a list of {"key":…,"value":…}`)
	if list[0] != '[' {
		return nil, errShape
	}
	var headers []store.Header
	for _, object := range jsontext.Members(list) {
		if object[0] != '{' {
			return nil, errShape
		}
		var key, value []byte
		for name, text := range jsontext.Members(object) {
			var err error
			switch string(name) {
			case "key", "key_base64":
				key, err = decodeBytes(name, text)
			case "value", "value_base64":
				value, err = decodeBytes(name, text)
			default:
				err = errShape
			}
			if err != nil {
				return nil, err
			}
		}
		if key == nil {
			return nil, errShape
		}
		headers = append(headers, store.Header{Key: string(key), Value: value})
	}
	return headers, nil
}
