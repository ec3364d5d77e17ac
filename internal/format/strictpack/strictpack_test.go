package strictpack

import (
	"bytes"
	"log"
	"math"
	"math/big"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/foldlog/foldlog/internal/test/testutil"
)

func pack(tb testing.TB, v any) []byte {
	data, err := Marshal(v)
	require.NoError(tb, err)
	return data
}

func TestEveryIntegerFitsExactlyOrIsRefused(t *testing.T) {
	var numbers []any
	for bit := range 64 {
		power := uint64(1) << bit
		numbers = append(numbers, power, power-1, uint(power), int(-power), int(-power)-1, int64(power), int8(power), int16(power), int32(power))
	}
	numbers = append(numbers, uint64(math.MaxUint64))
	exact := func(v reflect.Value) *big.Int {
		if v.CanInt() {
			return big.NewInt(v.Int())
		}
		return new(big.Int).SetUint64(v.Uint())
	}
	for _, zero := range []any{0, int8(0), int16(0), int32(0), int64(0), uint(0), uint8(0), uint16(0), uint32(0), uint64(0), time.Second} {
		for _, number := range numbers {
			stored, target := reflect.ValueOf(number), reflect.New(reflect.TypeOf(zero))
			err := Unmarshal(pack(t, number), target.Interface())
			if exact(stored.Convert(target.Elem().Type())).Cmp(exact(stored)) != 0 {
				require.ErrorContains(t, err, exact(stored).String()+" does not fit", "into %T", zero)
				continue
			}
			require.NoError(t, err)
			require.Equal(t, exact(stored).String(), exact(target.Elem()).String())
		}
	}
	require.ErrorContains(t, Unmarshal(pack(t, uint64(math.MaxUint64)), new(float64)), "does not fit")
}

type (
	object = map[string]any

	Small struct{ N int8 }
	Other struct{ N, M int8 }

	asArray struct {
		_msgpack struct{} `msgpack:",as_array"` //nolint:unused // The library reads its tag.
		Name     string
		N        int8
	}

	// tenths is stored as ten times its value, which need not fit its own kind.
	tenths int8
)

func (n *tenths) DecodeMsgpack(d *msgpack.Decoder) error {
	stored, err := d.DecodeInt()
	*n = tenths(stored / 10)
	return err
}

func TestANumberIsCheckedWhereverItGoes(t *testing.T) {
	type (
		tagged struct {
			A int8 `msgpack:"a,alias:old"`
		}
		nested struct {
			Small `msgpack:",noinline"`
		}
		internedWide struct {
			Label string `msgpack:",intern"`
			Count int
		}
		internedNarrow struct {
			Label string `msgpack:",intern"`
			Count int8
		}
	)
	for name, c := range map[string]struct {
		value func(n int) any
		into  any
	}{
		"field":            {func(n int) any { return object{"N": n} }, Small{}},
		"pointer":          {func(n int) any { return object{"N": n} }, struct{ N **int8 }{}},
		"slice":            {func(n int) any { return []int{1, n} }, []int8{}},
		"array":            {func(n int) any { return []int{1, n} }, [2]int8{}},
		"map key":          {func(n int) any { return map[int]bool{n: true} }, map[int8]bool{}},
		"map value":        {func(n int) any { return object{"k": object{"N": n}} }, map[string]*Small{}},
		"tag":              {func(n int) any { return object{"a": n} }, tagged{}},
		"alias":            {func(n int) any { return object{"old": n} }, tagged{}},
		"embedded":         {func(n int) any { return object{"N": n} }, struct{ Small }{}},
		"embedded by name": {func(n int) any { return object{"Small": object{"N": n}} }, struct{ Small }{}},
		"embedded pointer": {func(n int) any { return object{"N": n} }, struct{ *Small }{}},
		"not inlined":      {func(n int) any { return object{"Small": object{"N": n}} }, nested{}},
		"struct as array":  {func(n int) any { return []any{"name", n} }, asArray{}},
		"interned name":    {func(n int) any { return internedWide{"Count", n} }, internedNarrow{}},
	} {
		into := reflect.TypeOf(c.into)
		require.NoError(t, Unmarshal(pack(t, c.value(127)), reflect.New(into).Interface()), name)
		require.ErrorContains(t, Unmarshal(pack(t, c.value(128)), reflect.New(into).Interface()), "128 does not fit", name)
	}

	var own struct{ N tenths }
	require.NoError(t, Unmarshal(pack(t, object{"N": 1000, "Unknown": math.MaxInt}), &own))
	require.EqualValues(t, 100, own.N)
}

func TestAnExtensionHidesNoLength(t *testing.T) {
	hidden := "\xc7\x05\x01\xdf\x00\x40\x00\x00"
	testutil.AllocatesAtMost(t, 8<<20, func() {
		for _, into := range []any{new(object), new(map[string]string), new(map[int]Small), new(*object), new(any), new(Small)} {
			require.Error(t, Unmarshal([]byte(hidden), into))
		}
		require.Error(t, Unmarshal([]byte("\x91\x81\xa1M"+hidden), new([]struct{ M object })))
	})
}

type node struct {
	Next   *node
	Parent *node `msgpack:"-"`
}

type Link struct{ Rest loop }

type loop struct{ *Link }

type Scope struct{ *Scope }

func TestEveryCycleIsRefused(t *testing.T) {
	pointer, table, list, box, link := new(node), object{}, []any{nil}, new(any), new(Link)
	pointer.Next, table["self"], list[0], *box, link.Rest.Link = pointer, table, list, box, link
	for _, v := range []any{pointer, table, list, box, map[*node]int{pointer: 1}, [1]any{pointer}} {
		_, err := Marshal(v)
		require.ErrorContains(t, err, "has a cycle")
	}
	_, err := Marshal(link)
	require.ErrorIs(t, err, errTooDeep)

	_, err = Marshal(Scope{})
	require.ErrorContains(t, err, "embeds itself")
	require.ErrorContains(t, Unmarshal(pack(t, object{}), new(Scope)), "embeds itself")
}

func TestWhatOnlyLooksLikeACycleIsKept(t *testing.T) {
	shared := new(node)
	shared.Parent = shared
	var v any = []*node{shared, shared}
	for range 2 * watchFrom {
		v = []any{shared, v, shared}
	}
	require.NoError(t, CheckFraming(pack(t, v)))
}

func TestAnyValueOfAPlainTypeIsReadBack(t *testing.T) {
	type plain struct {
		*Small
		Array  asArray
		At     *time.Time
		Table  map[[2]uint8]map[int64][]float32
		Raw    []byte
		Parent *node `msgpack:"-"`
	}
	require.True(t, Plain(reflect.TypeFor[plain]()))
	for _, v := range append(quirks()[:1], node{}, object{}, big.Int{}, tenths(0), Scope{}) {
		require.False(t, Plain(reflect.SliceOf(reflect.TypeOf(v))), "%T", v)
	}
	rapid.Check(t, func(t *rapid.T) {
		data, err := Marshal(plain{
			Small: rapid.Make[*Small]().Draw(t, "small"),
			At:    new(time.Unix(rapid.Int64().Draw(t, "seconds"), 0)),
			Table: rapid.Make[map[[2]uint8]map[int64][]float32]().Draw(t, "table"),
			Raw:   rapid.Make[[]byte]().Draw(t, "raw"),
		})
		require.NoError(t, err)
		require.NoError(t, Unmarshal(data, new(plain)))
	})
}

// Each struct in the result has a quirk of the library's rules for fields.
func quirks() []any {
	return []any{
		struct {
			Small
			N string
		}{},
		struct {
			N string
			Small
		}{},
		struct {
			Small
			*Other
		}{},
		struct {
			N     string
			Other `msgpack:",inline"`
		}{},
		struct {
			Small `msgpack:"M"`
			M     bool
		}{},
		struct {
			A int `msgpack:"x"`
			B int `msgpack:"name:x"`
			C int `msgpack:"c,alias:x"`
			D int `msgpack:"-"`
			e int
		}{},
		struct {
			big.Int
			big.Float
			tenths
		}{},
	}
}

func TestLayoutsAreTheLibrarysAndNothingIsPrinted(t *testing.T) {
	var printed bytes.Buffer
	defer log.SetOutput(log.Writer())
	log.SetOutput(&printed)

	for _, v := range quirks() {
		value := reflect.New(reflect.TypeOf(v))
		dec := msgpack.NewDecoder(bytes.NewReader(pack(t, []any{value.Interface()})[1:]))
		l, err := layoutOf(reflect.TypeOf(v))
		require.NoError(t, err)
		count, err := dec.DecodeMapLen()
		require.NoError(t, err)
		require.Len(t, l.fields, count, "%T", v)
		for _, f := range l.fields {
			name, err := dec.DecodeString()
			require.NoError(t, err)
			require.Equal(t, name, f.name)
			require.NoError(t, dec.Skip())
		}
	}
	var decodedFirst []struct {
		Other
		M int
	}
	require.NoError(t, Unmarshal(pack(t, []object{{"M": 1000}}), &decodedFirst))
	require.Equal(t, 1000, decodedFirst[0].M)

	require.Empty(t, printed.String())
	require.Same(t, &printed, log.Writer())
}

func FuzzAnyDataIsFramedAsTheLibraryFramesIt(f *testing.F) {
	type everything struct {
		Small
		Table object
		Names map[int16][]string
		Raw   []byte
		At    *time.Time
		Rest  []everything
	}
	f.Add(pack(f, everything{Table: object{"k": -1.5}, Names: map[int16][]string{-300: {"a"}}, At: new(time.Unix(1, 2)), Rest: make([]everything, 20)}))
	f.Add([]byte("\x81\xa5Table\xc7\x05\x01\xdf\x00\x40\x00\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[:min(len(data), maxDepth)]
		rest := bytes.NewReader(data)
		whole := msgpack.NewDecoder(rest).Skip() == nil && rest.Len() == 0
		require.Equal(t, whole, CheckFraming(data) == nil)
		testutil.AllocatesAtMost(t, 16<<20, func() { _ = Unmarshal(data, new(everything)) })
	})
}
