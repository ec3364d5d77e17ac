package typed

import (
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/foldlog/foldlog/internal/format/strictpack"
	"github.com/foldlog/foldlog/store"
)

// A Codec turns values into bytes and back. A Table[T] calls Marshal with a T and Unmarshal with a
// *T that points to a zero value, from any number of goroutines.
type Codec interface {
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// A HeaderCodec is a Codec that also sets and reads a record's headers, such as a schema's version, so
// that old values can be upgraded as they are read. A Table calls these two methods in place of Codec's.
type HeaderCodec interface {
	Codec
	MarshalRecord(v any) (data []byte, headers []store.Header, err error)
	UnmarshalRecord(data []byte, headers []store.Header, v any) error
}

// Both built-in codecs store exported fields only, and skip stored fields that the type lacks. They
// refuse a number that does not fit its type, a value with a cycle, bytes after the end of the value,
// and nesting deeper than 10,000 levels. What a type's own marshalling methods do is up to them.
var (
	// MsgPack encodes as MessagePack, heeding `msgpack` field tags. Marshal refuses a value that
	// Unmarshal could not read back. A time.Time keeps its instant and comes back in the local zone.
	// An embedded pointer that was nil may come back pointing to a zero value.
	MsgPack Codec = msgPackCodec{}

	// JSON encodes as encoding/json does.
	JSON Codec = jsonCodec{}
)

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error) {
	data, err := json.Marshal(addressable(v))
	// encoding/json writes deeper nesting than it reads. Each level takes at least two bytes.
	const maxDepth = 10_000
	if len(data) > 2*maxDepth && !json.Valid(data) {
		return nil, fmt.Errorf("json: nested deeper than %d levels", maxDepth)
	}
	return data, err
}

func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

type msgPackCodec struct{}

func (msgPackCodec) Marshal(v any) ([]byte, error) {
	data, err := strictpack.Marshal(addressable(v))
	if err != nil || v == nil || strictpack.Plain(reflect.TypeOf(v)) {
		return data, err
	}
	if err := readBack(data, reflect.TypeOf(v)); err != nil {
		return nil, err
	}
	return data, nil
}

func (msgPackCodec) Unmarshal(data []byte, v any) error { return strictpack.Unmarshal(data, v) }

// readBack returns nil if msgpack data decodes as a t. The library encodes much that it cannot
// decode, such as a map[int]string inside an interface, and only trying finds all of it.
func readBack(data []byte, t reflect.Type) error {
	if err := strictpack.Unmarshal(data, reflect.New(t).Interface()); err != nil {
		return fmt.Errorf("it could not be read back: %w", err)
	}
	return nil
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
