package strictpack

import (
	"bytes"
	"io"
	"log"
	"reflect"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// introducing keeps two calls of introduceQuietly from restoring each other's filter.
var introducing sync.Mutex

// introduceQuietly makes the library lay out a struct whose field names clash, which it does once
// in a process, and drops the warning that it then prints.
//
// The library writes to the standard logger and has no switch for that. Refusing such types instead
// would lock users out of values that they have stored. So the logger's output is filtered for the
// length of this call, and every other line passes.
func introduceQuietly(t reflect.Type, l *layout) {
	introducing.Lock()
	defer introducing.Unlock()
	filter := &warningFilter{next: log.Writer()}
	log.SetOutput(filter)
	defer func() {
		if log.Writer() == filter { // The program may have chosen another output meanwhile.
			log.SetOutput(filter.next)
		}
	}()

	// Only the side effect counts. An error comes up again with the caller's own value.
	zero := reflect.New(t).Elem()
	if l.decodesItself {
		_ = msgpack.NewEncoder(io.Discard).EncodeValue(zero)
		return
	}
	emptyMap := []byte{msgpcode.FixedMapLow}
	_ = msgpack.NewDecoder(bytes.NewReader(emptyMap)).DecodeValue(zero)
}

type warningFilter struct{ next io.Writer }

func (f *warningFilter) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("msgpack: ")) && bytes.Contains(line, []byte(" already has field=")) {
		return len(line), nil
	}
	return f.next.Write(line)
}
