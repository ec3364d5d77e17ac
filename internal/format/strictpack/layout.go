package strictpack

import (
	"cmp"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/tagparser/v2"
)

// A layout says how the library treats one type. The library keeps that to itself, so its rules for
// tags and embedded structs are stated again here, and a test compares the two.
type layout struct {
	encodesItself, decodesItself bool

	// The rest is for a struct.
	fields  []field          // in the order in which they are encoded
	byName  map[string]field // where the decoder puts the value that follows a name
	clashes bool             // two fields have one name, here or in an embedded struct
}

type field struct {
	name     string
	index    []int // as for reflect.Value.FieldByIndex
	typ      reflect.Type
	interned bool
}

var layouts sync.Map // reflect.Type to *layout

// layoutOf must see a type before the library does.
func layoutOf(t reflect.Type) (*layout, error) {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout), nil
	}
	l := new(layout)
	l.encodesItself, l.decodesItself = MarshalMethods(t)
	if t.Kind() == reflect.Struct && (!l.encodesItself || !l.decodesItself) {
		if err := l.addFields([]reflect.Type{t}); err != nil {
			return nil, err
		}
	}
	if l.clashes {
		introduceQuietly(t, l)
	}
	layouts.Store(t, l)
	return l, nil
}

// MarshalMethods reports whether msgpack leaves the encoding and the decoding of t to t itself.
func MarshalMethods(t reflect.Type) (encodes, decodes bool) {
	methods := reflect.PointerTo(t)
	encodes = implements[msgpack.CustomEncoder](methods) || implements[msgpack.Marshaler](methods) ||
		implements[encoding.BinaryMarshaler](methods) || implements[encoding.TextMarshaler](methods)
	decodes = implements[msgpack.CustomDecoder](methods) || implements[msgpack.Unmarshaler](methods) ||
		implements[encoding.BinaryUnmarshaler](methods) || implements[encoding.TextUnmarshaler](methods)
	return encodes, decodes
}

func implements[I any](t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[I]())
}

// Ignored reports whether a struct's field is tagged to be left out.
func Ignored(f reflect.StructField) bool {
	return tagOf(f).Name == "-"
}

func tagOf(f reflect.StructField) *tagparser.Tag {
	return tagparser.Parse(f.Tag.Get("msgpack"))
}

// addFields lays out the last struct of chain, in which each struct embeds the next.
func (l *layout) addFields(chain []reflect.Type) error {
	l.byName = make(map[string]field)
	for declared := range chain[len(chain)-1].Fields() {
		if Ignored(declared) || !declared.IsExported() && !declared.Anonymous {
			continue
		}
		tag := tagOf(declared)
		f := field{name: cmp.Or(tag.Name, declared.Name), index: declared.Index, typ: declared.Type, interned: tag.HasOption("intern")}
		inlined := false
		if declared.Anonymous && !tag.HasOption("noinline") {
			var err error
			inlined, err = l.inline(f, tag.HasOption("inline"), chain)
			if err != nil {
				return err
			}
		}
		l.addName(f.name, f)
		if inlined {
			continue
		}
		l.fields = append(l.fields, f)
		if alias, ok := tag.Options["alias"]; ok {
			l.addName(alias, f)
		}
	}
	return nil
}

// inline adds the fields of an embedded struct in place of the struct, and reports whether it did.
// Unless forced, it does not if the struct has marshalling methods or one of the names is taken.
func (l *layout) inline(embedded field, forced bool, chain []reflect.Type) (bool, error) {
	t := embedded.typ
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if encodes, decodes := MarshalMethods(t); t.Kind() != reflect.Struct || !forced && (encodes || decodes) {
		return false, nil
	}
	if slices.Contains(chain, t) {
		return false, fmt.Errorf("msgpack: %v embeds itself, so its fields have no end; make that a named field", t)
	}
	var inner layout
	if err := inner.addFields(append(slices.Clip(chain), t)); err != nil {
		return false, err
	}
	l.clashes = l.clashes || inner.clashes
	if !forced && slices.ContainsFunc(inner.fields, l.taken) {
		return false, nil
	}
	for _, f := range inner.fields {
		if forced && l.taken(f) {
			continue
		}
		f.index = slices.Concat(embedded.index, f.index)
		l.fields = append(l.fields, f)
		l.addName(f.name, f)
	}
	return true, nil
}

func (l *layout) taken(f field) bool {
	_, ok := l.byName[f.name]
	return ok
}

// addName gives name to f. Of two fields with one name, the decoder fills the later.
func (l *layout) addName(name string, f field) {
	if _, ok := l.byName[name]; ok {
		l.clashes = true
	}
	l.byName[name] = f
}
