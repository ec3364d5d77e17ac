package fold

import (
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/format/strictpack"
	"github.com/foldlog/foldlog/store"
)

// A shape identifies the fields and kinds of a state type, but not the names of its types. msgpack
// decodes one struct into another without complaint, so a snapshot says which shape it holds.
type shape uint64

var shapes sync.Map // reflect.Type to shape, for the types that have passed

// shapeOf is ErrInvalid if t has a part that msgpack cannot keep. That is an early warning and no
// proof: each snapshot is also decoded and compared before it is saved.
func shapeOf(t reflect.Type) (shape, error) {
	if known, ok := shapes.Load(t); ok {
		return known.(shape), nil
	}
	w := shapeWalk{digest: xxhash.New(), open: make(map[reflect.Type]int)}
	if err := w.visit(t, t.String()); err != nil {
		return 0, err
	}
	s := shape(w.digest.Sum64())
	shapes.Store(t, s)
	return s, nil
}

type shapeWalk struct {
	digest *xxhash.Digest
	open   map[reflect.Type]int // the types being visited, with their depths, to end recursion
}

func (w *shapeWalk) visit(t reflect.Type, path string) error {
	if depth, recursive := w.open[t]; recursive {
		fmt.Fprintf(w.digest, "^%d;", depth)
		return nil
	}
	w.open[t] = len(w.open)
	defer delete(w.open, t)
	fmt.Fprintf(w.digest, "%v(", t.Kind())
	defer fmt.Fprint(w.digest, ")")

	if encodes, decodes := strictpack.MarshalMethods(t); encodes || decodes {
		return checkMarshaler(t, path, encodes && decodes)
	}
	switch t.Kind() {
	case reflect.Struct:
		return w.visitFields(t, path)
	case reflect.Pointer:
		return w.visit(t.Elem(), path)
	case reflect.Slice, reflect.Array:
		return w.visit(t.Elem(), path+"[]")
	case reflect.Map:
		if err := w.visit(t.Key(), path+"[key]"); err != nil {
			return err
		}
		return w.visit(t.Elem(), path+"[]")
	case reflect.Interface:
		return lossy(path, "is an interface, whose dynamic type would be lost", "give it a concrete type")
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.Uintptr, reflect.UnsafePointer:
		return lossy(path, "is a "+t.Kind().String()+", which msgpack cannot store", "change its type")
	default:
		return nil
	}
}

func (w *shapeWalk) visitFields(t reflect.Type, path string) error {
	for field := range t.Fields() {
		tag := field.Tag.Get("msgpack")
		if name, _, _ := strings.Cut(tag, ","); name == "-" || field.Name == "_" || field.Name == "_msgpack" {
			continue
		}
		// An embedded struct lends its exported fields, whatever its own name.
		promoted := field.Anonymous && field.Type.Kind() == reflect.Struct
		if !field.IsExported() && !promoted {
			return lossy(path+"."+field.Name, "is unexported, so msgpack would drop it", "export it")
		}
		fmt.Fprintf(w.digest, "%s %q ", field.Name, tag)
		if err := w.visit(field.Type, path+"."+field.Name); err != nil {
			return err
		}
	}
	return nil
}

func checkMarshaler(t reflect.Type, path string, bothWays bool) error {
	if !bothWays {
		return lossy(path, "has a marshalling method for one direction only", "add the other")
	}
	if t.Kind() != reflect.Struct || t.NumField() == 1 {
		return nil
	}
	for field := range t.Fields() {
		embedded := field.Type
		if embedded.Kind() == reflect.Pointer {
			embedded = embedded.Elem()
		}
		if field.Anonymous && marshalsItself(embedded) {
			return lossy(path, "embeds "+field.Name+", whose marshalling methods would leave out the other fields",
				"make that a named field")
		}
	}
	return nil
}

func lossy(path, problem, remedy string) error {
	return fmt.Errorf("%w: a snapshot cannot hold the state: %s %s; %s, or leave Snapshots nil",
		store.ErrInvalid, path, problem, remedy)
}
