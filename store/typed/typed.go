// Package typed reads and writes a table's values as Go values, through a codec.
//
// A value that cannot be encoded or decoded is store.ErrInvalid, wrapping the codec's own error. An
// iterator ends at such a record rather than skip it.
package typed

import (
	"context"
	"fmt"
	"iter"
	"reflect"

	"github.com/foldlog/foldlog/store"
)

// Table is a store.Table whose values are of type T. It holds no state of its own, so several Tables
// of different types can share one store.Table under different key prefixes, and one store.Batch.
type Table[T any] struct {
	raw   *store.Table
	codec Codec
}

// Record is a stored record with its value decoded. The stored bytes are in Record.Value of the
// embedded record. A tombstone has the zero Value.
type Record[T any] struct {
	store.Record
	Value T
}

// Event is a change with its value decoded. Value is zero unless Kind is store.KindPut.
type Event[T any] struct {
	store.Event
	Value T
}

// New returns t with its values encoded by c. A nil c is MsgPack.
func New[T any](t *store.Table, c Codec) *Table[T] {
	if c == nil {
		c = MsgPack
	}
	return &Table[T]{raw: t, codec: c}
}

// Put stores v under key and returns the record's offset, as store.Table.Put does.
func (t *Table[T]) Put(ctx context.Context, key string, v T) (int64, error) {
	data, err := t.encode(key, v)
	if err != nil {
		return store.Absent, err
	}
	return t.raw.Put(ctx, key, data)
}

// Delete removes key and returns the tombstone's offset, as store.Table.Delete does.
func (t *Table[T]) Delete(ctx context.Context, key string) (int64, error) {
	return t.raw.Delete(ctx, key)
}

// Update stores what fn leaves in v, with no lost update. It hands fn the current value, or the zero
// value if there is none, and may call it again with a fresh one. An error from fn cancels the write
// and is returned.
func (t *Table[T]) Update(ctx context.Context, key string, fn func(v *T, found bool) error) (int64, error) {
	if fn == nil {
		return store.Absent, fmt.Errorf("%w: Update of key %q was given no function; pass one", store.ErrInvalid, key)
	}
	return t.raw.Update(ctx, key, func(old []byte, found bool) ([]byte, error) {
		var v T
		if found {
			if err := t.codec.Unmarshal(old, &v); err != nil {
				return nil, undecodable[T](fmt.Sprintf("key %q", key), err)
			}
		}
		if err := fn(&v, found); err != nil {
			return nil, err
		}
		return t.encode(key, v)
	})
}

// Stage adds a put of v under key to b, for store.Table.Write. An error leaves b as it was.
func (t *Table[T]) Stage(b *store.Batch, key string, v T) error {
	data, err := t.encode(key, v)
	if err != nil {
		return err
	}
	b.Put(key, data)
	return nil
}

// Get returns key's latest record. A miss is store.ErrNotFound with a Record whose Offset is
// store.Absent, ready for Batch.Expect.
func (t *Table[T]) Get(key string) (Record[T], error) {
	r, err := t.raw.Get(key)
	if err != nil {
		return Record[T]{Record: r}, err
	}
	return t.Decode(r)
}

// Scan gives the live keys under prefix in byte order, all as of one offset.
func (t *Table[T]) Scan(prefix string) iter.Seq2[Record[T], error] {
	return decodeEach(t.raw.Scan(prefix), t.Decode)
}

// Range is Scan for the keys in [from, to). An empty bound is open.
func (t *Table[T]) Range(from, to string) iter.Seq2[Record[T], error] {
	return decodeEach(t.raw.Range(from, to), t.Decode)
}

// History gives the key's records that the log still has, from offset from on, deletes included.
func (t *Table[T]) History(key string, from int64) iter.Seq2[Record[T], error] {
	return decodeEach(t.raw.History(key, from), t.Decode)
}

// Subscribe gives the events of store.Table.Subscribe, of every kind. If a value cannot be decoded,
// its event comes with the error, and subscribing again from that event's Next skips it.
func (t *Table[T]) Subscribe(ctx context.Context, prefix string, from store.Position) iter.Seq2[Event[T], error] {
	return decodeEach(t.raw.Subscribe(ctx, prefix, from), func(ev store.Event) (Event[T], error) {
		if ev.Kind != store.KindPut {
			return Event[T]{Event: ev}, nil
		}
		r, err := t.Decode(ev.Record)
		return Event[T]{Event: ev, Value: r.Value}, err
	})
}

// Decode decodes a record that came from elsewhere, such as a view or a projection. With an error it
// still returns r, and the zero Value.
func (t *Table[T]) Decode(r store.Record) (Record[T], error) {
	decoded := Record[T]{Record: r}
	if r.Deleted {
		return decoded, nil
	}
	if err := t.codec.Unmarshal(r.Value, &decoded.Value); err != nil {
		return Record[T]{Record: r}, undecodable[T](fmt.Sprintf("key %q at offset %d", r.Key, r.Offset), err)
	}
	return decoded, nil
}

func (t *Table[T]) encode(key string, v T) ([]byte, error) {
	data, err := t.codec.Marshal(v)
	// Marshal tried the type that v holds, and a Table[any] will read without knowing that type.
	_, isMsgPack := t.codec.(msgPackCodec)
	if err == nil && isMsgPack && reflect.TypeFor[T]() == reflect.TypeFor[any]() {
		err = readBack(data, reflect.TypeFor[T]())
	}
	if err != nil {
		return nil, fmt.Errorf("%w: the %v for key %q cannot be encoded: %w; change the value or the codec",
			store.ErrInvalid, reflect.TypeFor[T](), key, err)
	}
	return data, nil
}

func undecodable[T any](place string, cause error) error {
	return fmt.Errorf("%w: %s does not hold a %v: %w; read it with the type and codec that wrote it",
		store.ErrInvalid, place, reflect.TypeFor[T](), cause)
}

func decodeEach[Raw, Decoded any](all iter.Seq2[Raw, error], decode func(Raw) (Decoded, error)) iter.Seq2[Decoded, error] {
	return func(yield func(Decoded, error) bool) {
		for raw, err := range all {
			var decoded Decoded
			if err == nil {
				decoded, err = decode(raw)
			}
			if !yield(decoded, err) || err != nil {
				return
			}
		}
	}
}
