// Package strictpack encodes and decodes users' values with msgpack, and keeps that library from
// harming them or their process.
//
// Left alone, the library cuts a number down to the size of its field, allocates whatever a length
// claims, ignores trailing bytes, follows a cycle until the stack overflows, and prints a warning for
// a field name that occurs twice. So each call first walks the value or the data as the library is
// about to, and refuses what would go wrong. The bytes are always the library's own.
//
// A type with marshalling methods is trusted: the walk does not enter it.
package strictpack

import (
	"fmt"
	"reflect"

	"github.com/vmihailenco/msgpack/v5"
)

// maxDepth bounds the nesting of arrays and maps. It is the limit of encoding/json.
const maxDepth = 10_000

var errTooDeep = fmt.Errorf("msgpack: nested deeper than %d levels", maxDepth)

// Marshal encodes v. Success does not prove that Unmarshal accepts the result.
func Marshal(v any) (data []byte, err error) {
	defer panicAsError(&err)
	if v != nil && !Plain(reflect.TypeOf(v)) {
		if err := new(valueWalk).visit(reflect.ValueOf(v), 0); err != nil {
			return nil, err
		}
	}
	return msgpack.Marshal(v)
}

// Unmarshal decodes data, which must be exactly one value, into the zero value that v points to.
func Unmarshal(data []byte, v any) (err error) {
	defer panicAsError(&err)
	if err := checkData(data, reflect.TypeOf(v)); err != nil {
		return err
	}
	return msgpack.Unmarshal(data, v)
}

// CheckFraming returns nil if data is exactly one whole value, so that every length in it is true.
func CheckFraming(data []byte) error {
	return checkData(data, nil)
}

// panicAsError is deferred around the library, which panics on some mismatches of data and type.
func panicAsError(err *error) {
	cause := recover()
	if cause != nil {
		*err = fmt.Errorf("msgpack: %v", cause)
	}
}
