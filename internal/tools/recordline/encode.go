// Package recordline converts between records and record lines: one JSON object for each record,
// from which the key, value, headers, time and deadline can be had back exactly.
package recordline

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/foldlog/foldlog/internal/tools/jsontext"
	"github.com/foldlog/foldlog/store"
)

// TimeLayout is how a record's time is written, always in UTC.
const TimeLayout = "2006-01-02T15:04:05.000Z"

// NoPartition leaves the partition out of a line.
const NoPartition = -1

// Append appends the line for r, without a line end. If shown is not nil, it is JSON that stands in
// for the value, and the line is no longer exact.
func Append(dst []byte, r store.Record, partition int, shown []byte) []byte {
	dst = appendTime(append(appendPlace(dst, r, partition), `,"time":`...), r.Time)
	if r.NoKey {
		dst = append(dst, `,"key":null`...)
	} else {
		dst = appendBytes(append(dst, ','), "key", []byte(r.Key))
	}
	switch {
	case r.Deleted:
		dst = append(dst, `,"deleted":true`...)
	case shown != nil:
		dst = append(append(dst, `,"value":`...), shown...)
	case embeddable(r.Value):
		dst = append(append(dst, `,"value":`...), r.Value...)
	default:
		dst = appendBytes(append(dst, ','), "value", r.Value)
	}
	if !r.Expires.IsZero() {
		dst = appendTime(append(dst, `,"expires":`...), r.Expires)
	}
	return append(appendHeaders(dst, r.Headers), '}')
}

// AppendKey appends a line that has only the offset and the key of r.
func AppendKey(dst []byte, r store.Record, partition int) []byte {
	return append(appendBytes(append(appendPlace(dst, r, partition), ','), "key", []byte(r.Key)), '}')
}

func appendPlace(dst []byte, r store.Record, partition int) []byte {
	dst = append(dst, '{')
	if partition != NoPartition {
		dst = strconv.AppendInt(append(dst, `"partition":`...), int64(partition), 10)
		dst = append(dst, ',')
	}
	return strconv.AppendInt(append(dst, `"offset":`...), r.Offset, 10)
}

// appendTime falls back on epoch milliseconds for the years that RFC 3339 cannot spell.
func appendTime(dst []byte, t time.Time) []byte {
	t = t.UTC()
	if year := t.Year(); year < 0 || year > 9999 {
		return strconv.AppendInt(dst, t.UnixMilli(), 10)
	}
	return append(t.AppendFormat(append(dst, '"'), TimeLayout), '"')
}

func appendHeaders(dst []byte, headers []store.Header) []byte {
	if len(headers) == 0 {
		return dst
	}
	dst = append(dst, `,"headers":[`...)
	for i, h := range headers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = appendBytes(append(dst, '{'), "key", []byte(h.Key))
		if h.Value == nil {
			dst = append(dst, `,"value":null`...)
		} else {
			dst = appendBytes(append(dst, ','), "value", h.Value)
		}
		dst = append(dst, '}')
	}
	return append(dst, ']')
}

func appendBytes(dst []byte, name string, data []byte) []byte {
	dst = append(append(dst, '"'), name...)
	if utf8.Valid(data) {
		return jsontext.AppendString(append(dst, `":`...), data)
	}
	return appendBase64(append(dst, `_base64":`...), data)
}

func appendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// embeddable reports whether value can stand in a line as it is, and be read back from there.
func embeddable(value []byte) bool {
	if len(value) < 2 {
		return false
	}
	first, last := value[0], value[len(value)-1]
	bracketed := first == '{' && last == '}' || first == '[' && last == ']'
	return bracketed && !spansLines(value) && utf8.Valid(value) && json.Valid(value) &&
		(len(value) < jsontext.MaxDepth || jsontext.Depth(value) < jsontext.MaxDepth)
}

func spansLines(text []byte) bool {
	return bytes.IndexByte(text, '\n') >= 0 || bytes.IndexByte(text, '\r') >= 0
}
