package strictpack

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
)

// These are the library's rules for fields tagged intern. Once such a field has held a string, that
// string may be stored as an extension that gives its number, even where it is a field's name.
const (
	internedExtension = 0x80
	minInternedBytes  = 3
)

// A dataWalk goes through data as the decoder will, knowing the type that each value goes into. The
// type is nil where it is unknown or the value is skipped, and then only the framing is checked. A
// value of the wrong sort for its type is left for the decoder to refuse.
type dataWalk struct {
	scanner
	interned [][]byte
}

func checkData(data []byte, t reflect.Type) error {
	w := dataWalk{scanner: data}
	if _, err := w.visit(t, 0); err != nil {
		return err
	}
	if len(w.scanner) > 0 {
		return fmt.Errorf("msgpack: %d bytes follow the value", len(w.scanner))
	}
	return nil
}

// visit consumes one value, and returns its first token.
func (w *dataWalk) visit(t reflect.Type, depth int) (token, error) {
	if depth > maxDepth {
		return token{}, errTooDeep
	}
	tok, err := w.next()
	if err != nil {
		return token{}, err
	}
	for steps := 0; t != nil && t.Kind() == reflect.Pointer; steps++ {
		if steps > maxSteps {
			return token{}, errTooDeep
		}
		t = t.Elem()
	}
	switch tok.kind {
	case naturalToken, negativeToken:
		err = checkInteger(tok, t)
	case extensionToken:
		err = checkExtension(t)
	case arrayToken, mapToken:
		err = w.visitParts(tok, t, depth+1)
	}
	return tok, err
}

func checkInteger(tok token, t reflect.Type) error {
	if t == nil || fits(tok, t) {
		return nil
	}
	if l, err := layoutOf(t); err != nil || l.decodesItself {
		return err
	}
	text := strconv.FormatUint(tok.number, 10)
	if tok.kind == negativeToken {
		text = strconv.FormatInt(int64(tok.number), 10)
	}
	return fmt.Errorf("msgpack: the number %s does not fit a value of type %v", text, t)
}

func fits(tok token, t reflect.Type) bool {
	isInt64 := tok.kind == negativeToken || tok.number <= math.MaxInt64
	switch t.Kind() {
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		return isInt64 && !t.OverflowInt(int64(tok.number))
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
		return tok.kind == naturalToken && !t.OverflowUint(tok.number)
	case reflect.Float32, reflect.Float64:
		return isInt64 // The decoder goes by way of an int64.
	default:
		return true
	}
}

// checkExtension refuses an extension in place of a map. The decoder would skip its header and read
// on as if a map began there, with a length that this walk has not checked.
func checkExtension(t reflect.Type) error {
	if t == nil || t.Kind() != reflect.Map {
		return nil
	}
	if l, err := layoutOf(t); err != nil || l.decodesItself {
		return err
	}
	return fmt.Errorf("msgpack: an extension stands in place of a %v", t)
}

// visitParts consumes the elements or pairs that head announces.
func (w *dataWalk) visitParts(head token, t reflect.Type, depth int) error {
	var key, element reflect.Type
	if t != nil {
		l, err := layoutOf(t)
		switch kind := t.Kind(); {
		case err != nil:
			return err
		case l.decodesItself:
		case kind == reflect.Struct:
			return w.visitFields(head, l, depth)
		case kind == reflect.Map:
			key, element = t.Key(), t.Elem()
		case kind == reflect.Slice || kind == reflect.Array:
			element = t.Elem()
		}
	}
	for range head.number {
		if head.kind == mapToken {
			if _, err := w.visit(key, depth); err != nil {
				return err
			}
		}
		if _, err := w.visit(element, depth); err != nil {
			return err
		}
	}
	return nil
}

// visitFields consumes a struct, which is stored as a map of its fields or as an array of them.
func (w *dataWalk) visitFields(head token, l *layout, depth int) error {
	for i := range head.number {
		var f field
		if head.kind == mapToken {
			name, err := w.visit(nil, depth)
			if err != nil {
				return err
			}
			f = l.byName[string(w.textOf(name))]
		} else if i < uint64(len(l.fields)) {
			f = l.fields[i]
		}
		value, err := w.visit(f.typ, depth)
		if err != nil {
			return inField(f.name, err)
		}
		if f.interned && value.kind == stringToken && len(value.payload) >= minInternedBytes {
			w.interned = append(w.interned, value.payload)
		}
	}
	return nil
}

// textOf returns the string that tok holds or stands for, or nil.
func (w *dataWalk) textOf(tok token) []byte {
	if tok.kind != extensionToken {
		return tok.payload
	}
	if n := bigEndian(tok.payload[1:]); tok.payload[0] == internedExtension && n < uint64(len(w.interned)) {
		return w.interned[n]
	}
	return nil
}

// A fieldError names the innermost field that holds a fault.
type fieldError struct{ error }

func inField(name string, err error) error {
	if _, named := errors.AsType[fieldError](err); named || name == "" {
		return err
	}
	return fieldError{fmt.Errorf("%w, in field %s", err, name)}
}
