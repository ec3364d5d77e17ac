package recordline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"

	"github.com/foldlog/foldlog/internal/format/strictpack"
	"github.com/foldlog/foldlog/internal/tools/jsontext"
)

// MsgPackToJSON shows one msgpack value as JSON, with maps in their stored order. Binary data
// becomes base64; times, NaN, infinities and map keys that are numbers become strings.
func MsgPackToJSON(value []byte) ([]byte, error) {
	var shown []byte
	err := strictpack.CheckFraming(value) // The decoder would allocate what a false length claims.
	if err == nil {
		shown, err = appendMsgPack(nil, msgpack.NewDecoder(bytes.NewReader(value)), 1)
	}
	if err != nil {
		return nil, fmt.Errorf("the value is not msgpack: %w", err)
	}
	return shown, nil
}

func appendMsgPack(dst []byte, d *msgpack.Decoder, depth int) ([]byte, error) {
	code, err := d.PeekCode()
	switch {
	case err != nil:
		return nil, err
	case depth >= jsontext.MaxDepth:
		return nil, errors.New("it is nested too deeply")
	case msgpcode.IsFixedMap(code) || code == msgpcode.Map16 || code == msgpcode.Map32:
		return appendMap(dst, d, depth)
	case msgpcode.IsFixedArray(code) || code == msgpcode.Array16 || code == msgpcode.Array32:
		return appendArray(dst, d, depth)
	case msgpcode.IsString(code) || msgpcode.IsBin(code):
		text, err := d.DecodeString()
		if msgpcode.IsBin(code) || !utf8.ValidString(text) {
			return appendBase64(dst, []byte(text)), err
		}
		return jsontext.AppendString(dst, text), err
	}
	scalar, err := d.DecodeInterface()
	if err != nil {
		return nil, err
	}
	if t, ok := scalar.(time.Time); ok {
		scalar = t.UTC()
	}
	text, err := json.Marshal(scalar)
	if err != nil {
		return jsontext.AppendString(dst, fmt.Sprint(scalar)), nil
	}
	return append(dst, text...), nil
}

func appendMap(dst []byte, d *msgpack.Decoder, depth int) ([]byte, error) {
	n, err := d.DecodeMapLen()
	dst = append(dst, '{')
	for i := 0; i < n && err == nil; i++ {
		if i > 0 {
			dst = append(dst, ',')
		}
		if dst, err = appendMapKey(dst, d, depth); err == nil {
			dst, err = appendMsgPack(append(dst, ':'), d, depth+1)
		}
	}
	return append(dst, '}'), err
}

func appendMapKey(dst []byte, d *msgpack.Decoder, depth int) ([]byte, error) {
	key, err := appendMsgPack(nil, d, depth+1)
	switch {
	case err != nil:
		return nil, err
	case key[0] == '"':
		return append(dst, key...), nil
	case key[0] == '{' || key[0] == '[':
		return nil, errors.New("a map's key is itself a map or an array")
	}
	return jsontext.AppendString(dst, key), nil
}

func appendArray(dst []byte, d *msgpack.Decoder, depth int) ([]byte, error) {
	n, err := d.DecodeArrayLen()
	dst = append(dst, '[')
	for i := 0; i < n && err == nil; i++ {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, err = appendMsgPack(dst, d, depth+1)
	}
	return append(dst, ']'), err
}
