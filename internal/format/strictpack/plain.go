package strictpack

import (
	"reflect"
	"slices"
	"sync"
	"time"
)

var plainTypes sync.Map // reflect.Type to bool

// Plain reports whether Unmarshal accepts whatever Marshal makes of a value of type t, so that trying
// it would be wasted time. It is true of scalars, of times, and of containers and structs of plain
// types that cannot hold themselves. In doubt it is false.
func Plain(t reflect.Type) bool {
	if known, ok := plainTypes.Load(t); ok {
		return known.(bool)
	}
	plain := isPlain(t, nil)
	plainTypes.Store(t, plain)
	return plain
}

// isPlain judges t, which is a part of each of the outer types.
func isPlain(t reflect.Type, outer []reflect.Type) bool {
	if t == reflect.TypeFor[time.Time]() {
		return true
	}
	l, err := layoutOf(t)
	if err != nil || l.encodesItself || l.decodesItself || l.clashes || slices.Contains(outer, t) {
		return false
	}
	outer = append(slices.Clip(outer), t)
	switch t.Kind() {
	case reflect.Interface:
		return false
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return isPlain(t.Elem(), outer)
	case reflect.Map:
		return isPlain(t.Key(), outer) && isPlain(t.Elem(), outer)
	case reflect.Struct:
		for f := range t.Fields() {
			if Ignored(f) || !f.IsExported() && !f.Anonymous {
				continue
			}
			if !f.IsExported() || tagOf(f).HasOption("intern") || !isPlain(f.Type, outer) {
				return false
			}
		}
	}
	return true
}
