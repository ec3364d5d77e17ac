package typed_test

import (
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/typed"
)

// stamped is JSON under a header, and refuses a record without it.
type stamped struct{ typed.Codec }

var stamp = []store.Header{{Key: "schema", Value: []byte("2")}}

func (c stamped) MarshalRecord(v any) ([]byte, []store.Header, error) {
	data, err := c.Marshal(v)
	return data, stamp, err
}

func (c stamped) UnmarshalRecord(data []byte, headers []store.Header, v any) error {
	if len(headers) != 1 || string(headers[0].Value) != "2" {
		return errors.New("no stamp")
	}
	return c.Unmarshal(data, v)
}

func TestEveryWriteKeepsItsHeadersAndDeadline(t *testing.T) {
	for name, codec := range map[string]typed.Codec{"plain": typed.MsgPack, "with headers": stamped{typed.JSON}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, raw, deadline := t.Context(), newTable(t), time.Now().Add(time.Minute).UTC()
				items := typed.New[item](raw, codec)
				must := func(_ int64, err error) { require.NoError(t, err) }
				must(items.Put(ctx, "put", item{Count: 1}))
				must(items.PutFor(ctx, "put for", item{Count: 1}, time.Minute))
				var b store.Batch
				require.NoError(t, items.Stage(&b, "staged", item{Count: 1}))
				added, err := items.Encode("added", item{Count: 1})
				require.NoError(t, err)
				added.Expires = deadline
				b.Add(added)
				must(raw.Write(ctx, &b))
				_, err = items.PutFor(ctx, "never", item{}, 0)
				require.ErrorIs(t, err, store.ErrInvalid)

				for key, expires := range map[string]time.Time{"put": {}, "put for": deadline, "staged": {}, "added": deadline} {
					must(items.Update(ctx, key, func(v *item, _ bool) error { v.Count++; return nil }))
					r, err := items.Get(key)
					require.NoError(t, err)
					require.Equal(t, 2, r.Value.Count, key)
					require.Equal(t, expires, r.Expires, key)
				}
				time.Sleep(time.Minute)
				left, err := values(t, items.Scan(""))
				require.NoError(t, err)
				require.Len(t, left, 2)
			})
		})
	}
}

func TestAHeaderCodecsRefusalNamesTheRecord(t *testing.T) {
	raw := newTable(t)
	_, err := raw.Put(t.Context(), "old", []byte("{}"))
	require.NoError(t, err)
	_, err = typed.New[item](raw, stamped{typed.JSON}).Get("old")
	require.ErrorIs(t, err, store.ErrInvalid)
	require.ErrorContains(t, err, `key "old" at offset 0`)
}

func TestOptionsReachTheStoreAndBorrowedValuesLast(t *testing.T) {
	forEachCodec(t, func(t *testing.T, raw *store.Table, codec typed.Codec) {
		ctx, items := t.Context(), typed.New[item](raw, codec)
		for i, key := range []string{"a/1", "a/2", "a/2", "b"} {
			_, err := items.Put(ctx, key, item{Name: key, Count: i})
			require.NoError(t, err)
		}
		first, old, latest := item{Name: "a/1"}, item{Name: "a/2", Count: 1}, item{Name: "a/2", Count: 2}
		got, err := values(t, items.ScanWith(store.ScanOptions{Prefix: "a/", Reverse: true, Borrow: true}))
		require.NoError(t, err)
		require.Equal(t, []item{latest, first}, got)
		got, err = values(t, items.ScanWith(store.ScanOptions{From: "a/2", KeysOnly: true}))
		require.NoError(t, err)
		require.Equal(t, []item{{}, {}}, got)
		got, err = values(t, items.HistoryBefore("a/2", math.MaxInt64))
		require.NoError(t, err)
		require.Equal(t, []item{latest, old}, got)

		got = nil
		for ev, err := range items.SubscribeWith(ctx, store.SubscribeOptions{Prefix: "a/", From: store.AtOffset(1), Borrow: true}) {
			require.NoError(t, err)
			if ev.Kind == store.KindCaughtUp {
				break
			}
			got = append(got, ev.Value)
		}
		require.Equal(t, []item{old, latest}, got)

		n, err := items.DeletePrefix(ctx, "a/")
		require.NoError(t, err)
		require.EqualValues(t, 2, n)
		require.EqualValues(t, 1, raw.Stats().Keys)
	})
}
