package fold

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/foldlog/foldlog/internal/format/strictpack"
)

// checkSame returns nil if Apply could not tell decoded from saved, but for the zones of times and
// the fields that are tagged to be left out. The type must have a shape.
//
// It is stricter than reflect.DeepEqual about memory that two parts of saved share: they come back as
// copies, and a change through one would no longer show in the other.
func checkSame[S any](saved, decoded *S) error {
	var c comparison
	if d := c.compare(reflect.ValueOf(saved), reflect.ValueOf(decoded)); d != nil {
		return fmt.Errorf("%v%s %s", reflect.TypeFor[S](), d.path, d.problem)
	}
	slices.SortFunc(c.spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for i := 1; i < len(c.spans); i++ {
		if a, b := c.spans[i-1], c.spans[i]; b.from < a.to {
			return fmt.Errorf("a %v and a %v share memory, and would come back as copies", a.owner, b.owner)
		}
	}
	return nil
}

// A comparison walks two values in step. It ends, since the decoded one is a tree.
type comparison struct {
	spans []span // that the saved value refers to
}

type span struct {
	from, to uintptr
	owner    reflect.Type
}

// A difference names a place by its fields alone, since a map's keys are users' data and it is logged.
type difference struct{ path, problem string }

func (d *difference) within(step string) *difference {
	if d != nil {
		d.path = step + d.path
	}
	return d
}

func differentUnless(same bool) *difference {
	if same {
		return nil
	}
	return &difference{problem: "would come back with another value"}
}

func (c *comparison) compare(a, b reflect.Value) *difference {
	switch traits := traitsOf(a.Type()); {
	case a.Type() == timeType:
		return differentUnless(a.Interface().(time.Time).Equal(b.Interface().(time.Time)))
	case traits.marshalsItself:
		return differentUnless(reflect.DeepEqual(a.Interface(), b.Interface()) || marshalAlike(a, b))
	case a.Kind() == reflect.Struct:
		for _, f := range traits.fields {
			if d := c.compare(a.Field(f.Index[0]), b.Field(f.Index[0])); d != nil {
				return d.within("." + f.Name)
			}
		}
		return nil
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return c.compareReferences(a, b)
	case reflect.Array:
		return c.compareElements(a, b)
	case reflect.Float32, reflect.Float64:
		return differentUnless(math.Float64bits(a.Float()) == math.Float64bits(b.Float()))
	default:
		return differentUnless(a.Equal(b))
	}
}

func (c *comparison) compareReferences(a, b reflect.Value) *difference {
	switch {
	case a.IsNil() && b.IsNil():
		return nil
	case a.IsNil():
		return &difference{problem: "is nil, and would not come back nil"}
	case b.IsNil():
		return &difference{problem: "is not nil, and would come back nil"}
	case a.Kind() == reflect.Pointer:
		c.occupy(a, a.Type().Elem().Size())
		return c.compare(a.Elem(), b.Elem())
	case a.Len() != b.Len():
		return &difference{problem: "would come back with another length"}
	case a.Kind() == reflect.Slice:
		c.occupy(a, uintptr(a.Len())*a.Type().Elem().Size())
		return c.compareElements(a, b)
	}
	c.occupy(a, 1) // Nothing can refer to a part of a map.
	for key, value := range a.Seq2() {
		other := b.MapIndex(key)
		if !other.IsValid() {
			return &difference{problem: "would come back with other keys"}
		}
		if d := c.compare(value, other); d != nil {
			return d.within("[]")
		}
	}
	return nil
}

func (c *comparison) compareElements(a, b reflect.Value) *difference {
	if a.Type() == reflect.TypeFor[[]byte]() {
		return differentUnless(slices.Equal(a.Bytes(), b.Bytes()))
	}
	for i := range a.Len() {
		if d := c.compare(a.Index(i), b.Index(i)); d != nil {
			return d.within("[]")
		}
	}
	return nil
}

func (c *comparison) occupy(reference reflect.Value, size uintptr) {
	if size > 0 {
		c.spans = append(c.spans, span{reference.Pointer(), reference.Pointer() + size, reference.Type()})
	}
}

// marshalAlike compares values of a type that marshals itself, and whose fields may differ between
// equal values, as a big.Int's do. The order of the bytes is ignored, since a method may range over a map.
func marshalAlike(a, b reflect.Value) bool {
	first, firstErr := strictpack.Marshal(copyOf(a).Addr().Interface())
	second, secondErr := strictpack.Marshal(copyOf(b).Addr().Interface())
	slices.Sort(first)
	slices.Sort(second)
	return errors.Join(firstErr, secondErr) == nil && slices.Equal(first, second)
}

// copyOf returns a shallow copy of v that can be set, and has an address.
func copyOf(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}
