package typed_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

func TestANumberThatDoesNotFitIsNeitherReadNorUpdated(t *testing.T) {
	type wide struct{ Cents int64 }
	type narrow struct{ Cents int32 }
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		_, err := typed.New[wide](raw, codec).Put(t.Context(), "k", wide{5_000_000_000})
		require.NoError(t, err)

		narrowed := typed.New[narrow](raw, codec)
		_, err = narrowed.Get("k")
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, "5000000000")
		require.ErrorContains(t, err, "Cents")
		_, err = narrowed.Update(t.Context(), "k", func(*narrow, bool) error { return nil })
		require.ErrorIs(t, err, store.ErrInvalid)
		require.EqualValues(t, 1, raw.Stats().EndOffset)
	})
}

type chain struct{ Next *chain }

func newChain(links int) (c *chain) {
	for range links {
		c = &chain{c}
	}
	return c
}

func TestACycleOrTooDeepAValueIsNotWritten(t *testing.T) {
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		chains := typed.New[*chain](raw, codec)
		ring := newChain(2)
		ring.Next.Next = ring
		for _, c := range []*chain{ring, newChain(10_001)} {
			_, err := chains.Put(t.Context(), "k", c)
			require.ErrorIs(t, err, store.ErrInvalid)
		}
		require.Zero(t, raw.Stats().EndOffset)

		_, err := chains.Put(t.Context(), "k", newChain(10_000))
		require.NoError(t, err)
		_, err = chains.Get("k")
		require.NoError(t, err)
	})
}

// writeOnly has a marshalling method for one direction.
type writeOnly struct{ N int }

func (writeOnly) MarshalText() ([]byte, error) { return []byte("text"), nil }

type Named struct{ Name string }

type shadowing struct {
	Named
	Name int
}

func putAs[T any](t *testing.T, raw *store.Table, v T) error {
	_, err := typed.New[T](raw, typed.MsgPack).Put(t.Context(), "k", v)
	return err
}

func TestMsgPackWritesNothingThatItCannotReadBack(t *testing.T) {
	raw := newTable(t)
	for name, err := range map[string]error{
		"numbered keys in a field": putAs(t, raw, struct{ Extra any }{map[int]string{1: "a"}}),
		"numbered keys in an any":  putAs[any](t, raw, map[int]string{1: "a"}),
		"interface with methods":   putAs(t, raw, struct{ S fmt.Stringer }{time.Second}),
		"unexported pointer":       putAs(t, raw, struct{ *item }{&item{Name: "a"}}),
		"one name for two kinds":   putAs(t, raw, shadowing{Named{"a"}, 1}),
		"one-way marshalling":      putAs(t, raw, writeOnly{}),
	} {
		require.ErrorIs(t, err, store.ErrInvalid, name)
		require.ErrorContains(t, err, "could not be read back", name)
	}
	require.Zero(t, raw.Stats().EndOffset)

	require.NoError(t, errors.Join(
		putAs[any](t, raw, nil), putAs[any](t, raw, item{}), putAs[*item](t, raw, nil), putAs(t, raw, map[int]string{1: "a"}),
		putAs[fmt.Stringer](t, raw, time.Second), putAs(t, raw, struct{ Err error }{errors.New("kept as text")}),
	))
}

func TestAnEmbeddedPointerThatIsNotInlinedStaysNil(t *testing.T) {
	type Shipment struct{ Carrier string }
	type order struct {
		*Shipment `msgpack:",noinline"`
	}
	raw := newTable(t)
	require.NoError(t, putAs(t, raw, order{}))
	got, err := typed.New[order](raw, typed.MsgPack).Get("k")
	require.NoError(t, err)
	require.Nil(t, got.Value.Shipment)
}

// BenchmarkMsgPack shows what the checks cost, beside the library alone.
func BenchmarkMsgPack(b *testing.B) {
	type line struct {
		SKU          string
		Count, Cents int
	}
	type order struct {
		Customer, State string
		Placed          time.Time
		Lines           []line
	}
	value := order{"ann", "paid", time.Unix(1_700_000_000, 0), []line{{"a-1", 2, 1250}, {"b-22", 1, 99_900}, {"c-333", 12, 80}}}
	data, err := msgpack.Marshal(value)
	require.NoError(b, err)
	for _, c := range []struct {
		name string
		call func() error
	}{
		{"marshal/library", func() error { _, err := msgpack.Marshal(&value); return err }},
		{"marshal/checked", func() error { _, err := typed.MsgPack.Marshal(value); return err }},
		{"unmarshal/library", func() error { return msgpack.Unmarshal(data, new(order)) }},
		{"unmarshal/checked", func() error { return typed.MsgPack.Unmarshal(data, new(order)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if err := c.call(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
