package strictpack

import (
	"fmt"
	"reflect"
	"unsafe"
)

const (
	// maxSteps bounds the encoder's recursion. It is above maxDepth because pointers and interfaces
	// take steps of their own, and add no nesting to the data.
	maxSteps = 4 * maxDepth

	// Few values go deeper than watchFrom steps, so most are spared the search for a cycle.
	watchFrom = 64
)

// A valueWalk goes through a value as the encoder will, to prove that the encoder comes to an end.
type valueWalk struct {
	open map[reference]bool // on the way from step watchFrom to the current value
}

// A reference identifies what a pointer, map or slice refers to.
type reference struct {
	address unsafe.Pointer
	length  int
	typ     reflect.Type
}

func (w *valueWalk) visit(v reflect.Value, steps int) error {
	if isScalar(v.Kind()) {
		return nil
	}
	if steps > maxSteps {
		return errTooDeep
	}
	l, err := layoutOf(v.Type())
	if err != nil || l.encodesItself || v.Type() == reflect.TypeFor[error]() { // An error is stored as its text.
		return err
	}
	if ref, ok := referenceOf(v); ok && steps >= watchFrom {
		if w.open[ref] {
			return fmt.Errorf("msgpack: the value has a cycle, by way of %v", v.Type())
		}
		if w.open == nil {
			w.open = make(map[reference]bool)
		}
		w.open[ref] = true
		defer delete(w.open, ref)
	}
	return w.visitParts(v, l, steps+1)
}

func (w *valueWalk) visitParts(v reflect.Value, l *layout, steps int) error {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return w.visit(v.Elem(), steps)
	case reflect.Struct:
		for _, f := range l.fields {
			part, err := v.FieldByIndexErr(f.index)
			if err != nil {
				continue // The field is behind an embedded pointer that is nil.
			}
			if err := w.visit(part, steps); err != nil {
				return err
			}
		}
	case reflect.Map:
		if isScalar(v.Type().Key().Kind()) && isScalar(v.Type().Elem().Kind()) {
			return nil
		}
		for pairs := v.MapRange(); pairs.Next(); {
			if err := w.visit(pairs.Key(), steps); err != nil {
				return err
			}
			if err := w.visit(pairs.Value(), steps); err != nil {
				return err
			}
		}
	case reflect.Slice, reflect.Array:
		if isScalar(v.Type().Elem().Kind()) {
			return nil
		}
		for i := range v.Len() {
			if err := w.visit(v.Index(i), steps); err != nil {
				return err
			}
		}
	}
	return nil
}

// isScalar is true of the kinds that the encoder does not enter, and of the zero reflect.Value's.
func isScalar(kind reflect.Kind) bool {
	switch kind {
	case reflect.Pointer, reflect.Interface, reflect.Struct, reflect.Map, reflect.Slice, reflect.Array:
		return false
	default:
		return true
	}
}

func referenceOf(v reflect.Value) (reference, bool) {
	switch v.Kind() {
	case reflect.Pointer:
		return reference{address: v.UnsafePointer(), typ: v.Type()}, true
	case reflect.Map, reflect.Slice:
		return reference{address: v.UnsafePointer(), length: v.Len(), typ: v.Type()}, true
	default:
		return reference{}, false
	}
}
