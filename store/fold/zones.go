package fold

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/format/strictpack"
)

// msgpack keeps a time's instant and gives it back in the local zone, where it may fall on another
// day. So a snapshot also lists the zones of the state's times, in the order of a timeWalk.

// A zoneRun is the zone of the next Count times.
type zoneRun struct {
	Zone  zone `msgpack:"zone"`
	Count int  `msgpack:"count"`
}

// A zone names a time.Location. One that is not Fixed is UTC, Local, or in the time zone database.
type zone struct {
	Name   string `msgpack:"name"`
	Fixed  bool   `msgpack:"fixed,omitempty"`
	Offset int    `msgpack:"offset,omitempty"` // of a fixed zone, in seconds east of UTC
}

func zoneOf(t time.Time) zone {
	if t.Location() == time.Local {
		return zone{Name: "Local"}
	}
	z := zone{Name: t.Location().String()}
	if start, end := t.ZoneBounds(); t.Location() != time.UTC && start.IsZero() && end.IsZero() {
		z.Fixed = true
		_, z.Offset = t.Zone()
	}
	return z
}

var loadedZones sync.Map // a name in the time zone database to its *time.Location

func (z zone) location() (*time.Location, error) {
	if z.Fixed {
		return time.FixedZone(z.Name, z.Offset), nil
	}
	if z.Name == "Local" {
		return time.Local, nil
	}
	if known, ok := loadedZones.Load(z.Name); ok {
		return known.(*time.Location), nil
	}
	location, err := time.LoadLocation(z.Name)
	if err != nil {
		return nil, fmt.Errorf("a time's zone cannot be found by its name: %w", err)
	}
	loadedZones.Store(z.Name, location)
	return location, nil
}

// zonesOf lists the zones in state. It fails if restoreZones would.
func zonesOf[S any](state *S) ([]zoneRun, error) {
	var runs []zoneRun
	walk := timeWalk{visit: func(t *time.Time) error {
		z := zoneOf(*t)
		if last := len(runs) - 1; last >= 0 && runs[last].Zone == z {
			runs[last].Count++
			return nil
		}
		runs = append(runs, zoneRun{Zone: z, Count: 1})
		_, err := z.location()
		return err
	}}
	err := walk.through(reflect.ValueOf(state))
	return runs, err
}

// restoreZones undoes what decoding did to the zones in state. An unchecked snapshot lists none.
func restoreZones[S any](state *S, runs []zoneRun) error {
	if len(runs) == 0 {
		return nil
	}
	var location *time.Location
	left := 0
	walk := timeWalk{changes: true, visit: func(t *time.Time) (err error) {
		if left <= 0 {
			if len(runs) == 0 {
				return errors.New("the state has more times than zones")
			}
			location, err = runs[0].Zone.location()
			if err != nil {
				return err
			}
			left, runs = runs[0].Count, runs[1:]
		}
		left--
		*t = t.In(location)
		return nil
	}}
	return walk.through(reflect.ValueOf(state))
}

// A timeWalk visits each time.Time in a state, in an order that equal states share.
type timeWalk struct {
	visit   func(*time.Time) error
	changes bool // visit changes the times. Otherwise nothing is written, as Apply may have shared a map.
}

// through needs v to be a tree, and to be a pointer or have an address.
func (w timeWalk) through(v reflect.Value) error {
	traits := traitsOf(v.Type())
	switch {
	case !traits.holdsTime || v.Kind() == reflect.Pointer && v.IsNil():
	case v.Type() == timeType:
		return w.visit(v.Addr().Interface().(*time.Time))
	case v.Kind() == reflect.Pointer:
		return w.through(v.Elem())
	case v.Kind() == reflect.Map:
		return w.throughMap(v)
	case v.Kind() == reflect.Struct:
		for _, f := range traits.fields {
			if err := w.through(v.Field(f.Index[0])); err != nil {
				return err
			}
		}
	default:
		for i := range v.Len() {
			if err := w.through(v.Index(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

// throughMap orders the keys by their encoding, which every type of key has.
func (w timeWalk) throughMap(m reflect.Value) error {
	type pair struct {
		key, value reflect.Value
		order      []byte
	}
	pairs := make([]pair, 0, m.Len())
	for key, value := range m.Seq2() {
		order, err := strictpack.Marshal(key.Interface())
		if err != nil {
			return err
		}
		pairs = append(pairs, pair{key, copyOf(value), order})
	}
	slices.SortFunc(pairs, func(a, b pair) int { return bytes.Compare(a.order, b.order) })
	for _, p := range pairs {
		if err := w.through(p.value); err != nil {
			return err
		}
		if w.changes {
			m.SetMapIndex(p.key, p.value)
		}
	}
	return nil
}
