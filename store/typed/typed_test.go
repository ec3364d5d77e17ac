package typed_test

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"math/big"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

type item struct {
	Name  string
	Count int
	Tags  map[string]string
}

func newTable(t *testing.T) *store.Table {
	db, err := store.Open(t.TempDir(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	table, err := db.Table("items", &store.Config{KeepHistory: true})
	require.NoError(t, err)
	return table
}

func forEachCodec(t *testing.T, test func(t *testing.T, raw *store.Table, codec typed.Codec)) {
	for name, codec := range map[string]typed.Codec{"msgpack": typed.MsgPack, "json": typed.JSON} {
		t.Run(name, func(t *testing.T) { test(t, newTable(t), codec) })
	}
}

// values returns what all gives before its error, which must be the last thing that it gives.
func values(t *testing.T, all iter.Seq2[typed.Record[item], error]) (items []item, failure error) {
	for r, err := range all {
		require.NoError(t, failure)
		if failure = err; err == nil {
			items = append(items, r.Value)
		}
	}
	return items, failure
}

func TestEveryReadDecodesWhatWasWritten(t *testing.T) {
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		ctx, items := t.Context(), typed.New[item](raw, codec)
		a, b, c := item{Name: "a", Tags: map[string]string{"k": "v"}}, item{Name: "b"}, item{Count: 3}
		offset, err := items.Put(ctx, "i/a", a)
		require.NoError(t, err)
		var batch store.Batch
		require.NoError(t, items.Stage(&batch, "i/b", b))
		require.NoError(t, items.Stage(&batch, "j/c", c))
		_, err = raw.Write(ctx, &batch)
		require.NoError(t, err)

		got, err := items.Get("i/a")
		require.NoError(t, err)
		require.Equal(t, a, got.Value)
		require.Equal(t, offset, got.Offset)

		scanned, err := values(t, items.Scan("i/"))
		require.NoError(t, err)
		require.Equal(t, []item{a, b}, scanned)
		ranged, err := values(t, items.Range("i/b", ""))
		require.NoError(t, err)
		require.Equal(t, []item{b, c}, ranged)

		_, err = items.Delete(ctx, "i/a")
		require.NoError(t, err)
		history, err := values(t, items.History("i/a", 0))
		require.NoError(t, err)
		require.Equal(t, []item{a, {}}, history)
		got, err = items.Get("i/a")
		require.ErrorIs(t, err, store.ErrNotFound)
		require.Equal(t, store.Absent, got.Offset)
	})
}

func TestSubscribeGivesEveryKindAndDecodesPuts(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	items := typed.New[item](newTable(t), nil)
	_, err := items.Put(ctx, "a", item{Count: 1})
	require.NoError(t, err)

	var kinds []store.Kind
	var counts []int
	var last error
	for ev, err := range items.Subscribe(ctx, "", store.Current()) {
		if last = err; err != nil {
			continue
		}
		kinds, counts = append(kinds, ev.Kind), append(counts, ev.Value.Count)
		switch ev.Kind {
		case store.KindCaughtUp:
			_, err := items.Delete(ctx, "a")
			require.NoError(t, err)
		case store.KindDelete:
			cancel()
		}
	}
	require.ErrorIs(t, last, context.Canceled)
	require.Equal(t, []store.Kind{store.KindReset, store.KindPut, store.KindCaughtUp, store.KindDelete}, kinds)
	require.Equal(t, []int{0, 1, 0, 0}, counts)
}

func TestUpdateLosesNothingAndStartsEachTryAfresh(t *testing.T) {
	ctx, items := t.Context(), typed.New[item](newTable(t), typed.JSON)
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 25 {
				_, err := items.Update(ctx, "n", func(v *item, found bool) error {
					assert.Equal(t, v.Count > 0, found)
					v.Count++
					return nil
				})
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()

	refusal := errors.New("no")
	_, err := items.Update(ctx, "n", func(v *item, _ bool) error { v.Count = -1; return refusal })
	require.ErrorIs(t, err, refusal)
	got, err := items.Get("n")
	require.NoError(t, err)
	require.Equal(t, 100, got.Value.Count)
}

func TestUndecodableValueIsNamedAndNeverSkippedOrOverwritten(t *testing.T) {
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		ctx, items := t.Context(), typed.New[item](raw, codec)
		_, err := raw.Put(ctx, "bad", []byte("plain text"))
		require.NoError(t, err)
		_, err = items.Put(ctx, "good", item{})
		require.NoError(t, err)

		_, err = items.Update(ctx, "bad", func(*item, bool) error { return nil })
		require.ErrorIs(t, err, store.ErrInvalid)
		got, err := items.Get("bad")
		require.ErrorIs(t, err, store.ErrInvalid)
		require.ErrorContains(t, err, `key "bad" at offset 0 does not hold a typed_test.item`)
		require.Equal(t, "plain text", string(got.Record.Value))

		scanned, err := values(t, items.Scan(""))
		require.ErrorIs(t, err, store.ErrInvalid)
		require.Empty(t, scanned)
		for ev, err := range items.Subscribe(ctx, "", store.Oldest()) {
			require.ErrorIs(t, err, store.ErrInvalid)
			require.EqualValues(t, 1, ev.Next.Offset())
		}
	})
}

func TestUnencodableValueWritesNothing(t *testing.T) {
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		channels := typed.New[chan int](raw, codec)
		_, err := channels.Put(t.Context(), "c", make(chan int))
		require.ErrorIs(t, err, store.ErrInvalid)
		var batch store.Batch
		require.ErrorIs(t, channels.Stage(&batch, "c", make(chan int)), store.ErrInvalid)
		require.Zero(t, batch.Len())
		require.Zero(t, raw.Stats().EndOffset)
	})
}

func TestFieldsWithMarshallingMethodsSurvive(t *testing.T) {
	type payment struct {
		Amount big.Int // its methods have pointer receivers
		At     time.Time
	}
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		payments := typed.New[payment](raw, codec)
		at := time.Unix(1_700_000_000, 123)
		_, err := payments.Put(t.Context(), "p", payment{Amount: *big.NewInt(42), At: at})
		require.NoError(t, err)
		got, err := payments.Get("p")
		require.NoError(t, err)
		require.EqualValues(t, 42, got.Value.Amount.Int64())
		require.True(t, at.Equal(got.Value.At))
	})
}

func TestMsgPackRefusesAnythingButOneWholeValue(t *testing.T) {
	var number int
	require.ErrorContains(t, typed.MsgPack.Unmarshal([]byte(`{"a":1}`), &number), "6 bytes follow")
	require.ErrorContains(t, typed.MsgPack.Unmarshal(nil, &number), "not a whole value")

	var list []item
	require.ErrorContains(t, typed.MsgPack.Unmarshal([]byte{0xdd, 0x7f, 0xff, 0xff, 0xff}, &list), "not a whole value")

	var nested any
	deep := func(levels int) []byte { return append(bytes.Repeat([]byte{0x91}, levels), 0) }
	require.NoError(t, typed.MsgPack.Unmarshal(deep(10_000), &nested))
	require.ErrorContains(t, typed.MsgPack.Unmarshal(deep(10_001), new(any)), "nested deeper")

	var mismatched struct{ V interface{ Method() } }
	require.Error(t, typed.MsgPack.Unmarshal([]byte{0x81, 0xa1, 'V', 1}, &mismatched))
}
