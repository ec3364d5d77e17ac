package fold

import (
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/format/strictpack"
)

var timeType = reflect.TypeFor[time.Time]()

// traits are what a walk over a state needs to know of each type in it.
type traits struct {
	marshalsItself bool
	holdsTime      bool                  // it is a time.Time, or may have one outside of map keys and self-marshalling types
	fields         []reflect.StructField // of a struct, those that a snapshot is meant to keep
}

var knownTraits sync.Map // reflect.Type to *traits

func traitsOf(t reflect.Type) *traits {
	if known, ok := knownTraits.Load(t); ok {
		return known.(*traits)
	}
	found := &traits{marshalsItself: marshalsItself(t), holdsTime: holdsTime(t, make(map[reflect.Type]bool))}
	if t.Kind() == reflect.Struct {
		found.fields = keptFields(t)
	}
	knownTraits.Store(t, found)
	return found
}

func marshalsItself(t reflect.Type) bool {
	encodes, _ := strictpack.MarshalMethods(t)
	return encodes
}

func keptFields(t reflect.Type) []reflect.StructField {
	return slices.DeleteFunc(slices.Collect(t.Fields()), func(f reflect.StructField) bool {
		return strictpack.Ignored(f) || f.Name == "_" || f.Name == "_msgpack"
	})
}

func holdsTime(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t == timeType || seen[t] || marshalsItself(t) {
		return t == timeType
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsTime(t.Elem(), seen)
	case reflect.Struct:
		return slices.ContainsFunc(keptFields(t), func(f reflect.StructField) bool { return holdsTime(f.Type, seen) })
	default:
		return false
	}
}
