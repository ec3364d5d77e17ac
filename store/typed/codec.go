package typed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A Codec turns values into bytes and back. A Table[T] calls Marshal with a T and Unmarshal with a
// *T that points to a zero value, from any number of goroutines.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// Both built-in codecs store exported fields only, skip stored fields that the type lacks, and refuse
// bytes after the end of the value or nesting deeper than 10,000 levels.
var (
	// MsgPack encodes as MessagePack, heeding `msgpack` field tags. A time.Time keeps its instant
	// and comes back in the local zone.
	MsgPack Codec = msgPackCodec{}

	// JSON encodes as encoding/json does.
	JSON Codec = jsonCodec{}
)

// maxDepth is the limit that encoding/json has built in.
const maxDepth = 10_000

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(addressable(v)) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

type msgPackCodec struct{}

func (msgPackCodec) Marshal(v any) (data []byte, err error) {
	defer panicAsError(&err)
	return msgpack.Marshal(addressable(v))
}

func (msgPackCodec) Unmarshal(data []byte, v any) (err error) {
	defer panicAsError(&err)
	if err := checkFraming(data); err != nil {
		return err
	}
	return msgpack.Unmarshal(data, v)
}

// addressable returns a pointer to a copy of v. Without it, encoders miss marshalling methods with
// pointer receivers, and encoding/json stores a big.Int field as {}.
func addressable(v any) any {
	value := reflect.ValueOf(v)
	if !value.IsValid() || value.Kind() == reflect.Pointer {
		return v
	}
	pointer := reflect.New(value.Type())
	pointer.Elem().Set(value)
	return pointer.Interface()
}

// panicAsError is deferred around msgpack, which panics on some mismatches of data and type.
func panicAsError(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("msgpack: %v", cause)
	}
}

// checkFraming returns nil if data is exactly one whole value. The decoder allocates whatever length
// an array claims, recurses without limit, and ignores trailing bytes, so it would read the JSON text
// {"a":1} as the number 123.
func checkFraming(data []byte) error {
	reader := bytes.NewReader(data)
	dec := msgpack.GetDecoder()
	defer msgpack.PutDecoder(dec)
	dec.Reset(reader)

	unread := append(make([]int, 0, 16), 1) // values still to come in each open container
	for len(unread) > 0 {
		innermost := len(unread) - 1
		if unread[innermost] <= 0 {
			unread = unread[:innermost]
			continue
		}
		if innermost > maxDepth {
			return fmt.Errorf("msgpack: nested deeper than %d levels", maxDepth)
		}
		unread[innermost]--
		children, err := skipHead(dec)
		if err != nil {
			return fmt.Errorf("msgpack: not a whole value: %w", err)
		}
		unread = append(unread, children)
	}
	if reader.Len() > 0 {
		return fmt.Errorf("msgpack: %d bytes follow the value", reader.Len())
	}
	return nil
}

// skipHead consumes a scalar, or the head of a container, and returns how many values that holds.
func skipHead(dec *msgpack.Decoder) (int, error) {
	code, err := dec.PeekCode()
	switch {
	case err != nil:
		return 0, err
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		return dec.DecodeArrayLen()
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		pairs, err := dec.DecodeMapLen()
		return 2 * pairs, err
	default:
		return 0, dec.Skip()
	}
}
