// Package typed reads and writes a table's values as Go values, through a codec.
//
// A value that cannot be encoded or decoded is store.ErrInvalid, wrapping the codec's own error. An
// iterator ends at such a record rather than skip it.
package typed

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"time"

	"github.com/foldlog/foldlog/internal/engine/table"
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
	r, err := t.Encode(key, v)
	if err != nil {
		return store.Absent, err
	}
	if len(r.Headers) == 0 {
		return t.raw.Put(ctx, key, r.Value)
	}
	return t.add(ctx, r)
}

// PutFor is Put of a value that expires after ttl, as in store.Table.PutFor.
func (t *Table[T]) PutFor(ctx context.Context, key string, v T, ttl time.Duration) (int64, error) {
	r, err := t.Encode(key, v)
	if err != nil {
		return store.Absent, err
	}
	if len(r.Headers) == 0 || ttl <= 0 { // The store refuses such a ttl.
		return t.raw.PutFor(ctx, key, r.Value, ttl)
	}
	r.Expires = (*table.Table)(t.raw).Env().Clock.Now().Add(ttl)
	return t.add(ctx, r)
}

func (t *Table[T]) add(ctx context.Context, r store.Record) (int64, error) {
	var b store.Batch
	b.Add(r)
	return t.raw.Write(ctx, &b)
}

// Delete removes key and returns the tombstone's offset, as store.Table.Delete does.
func (t *Table[T]) Delete(ctx context.Context, key string) (int64, error) {
	return t.raw.Delete(ctx, key)
}

// DeletePrefix is store.Table.DeletePrefix. It takes the keys under prefix whatever their values' type.
func (t *Table[T]) DeletePrefix(ctx context.Context, prefix string) (int64, error) {
	return t.raw.DeletePrefix(ctx, prefix)
}

// Update stores what fn leaves in v, with no lost update. It hands fn the current value, or the zero
// value if there is none, and may call it again with a fresh one. An error from fn cancels the write
// and is returned. The value keeps its deadline, if it has one.
func (t *Table[T]) Update(ctx context.Context, key string, fn func(v *T, found bool) error) (int64, error) {
	if fn == nil {
		return store.Absent, fmt.Errorf("%w: Update of key %q was given no function; pass one", store.ErrInvalid, key)
	}
	if err := (*table.Table)(t.raw).Writable(); err != nil {
		return store.Absent, err
	}
	// This is not store.Table.Update, which hides the headers that a HeaderCodec needs.
	for ctx.Err() == nil {
		b, err := t.stageUpdate(key, fn)
		if err != nil {
			return store.Absent, err
		}
		offset, err := t.raw.Write(ctx, b)
		if !errors.Is(err, store.ErrConflict) {
			return offset, err
		}
	}
	return store.Absent, ctx.Err()
}

func (t *Table[T]) stageUpdate(key string, fn func(v *T, found bool) error) (*store.Batch, error) {
	old, err := t.Get(key)
	found := old.Offset != store.Absent
	if err != nil && (found || !errors.Is(err, store.ErrNotFound)) {
		return nil, err
	}
	if err := fn(&old.Value, found); err != nil {
		return nil, err
	}
	b := new(store.Batch)
	b.Expect(key, old.Offset)
	return b, t.stageUntil(b, key, old.Value, old.Expires)
}

// Stage adds a put of v under key to b, for store.Table.Write. An error leaves b as it was.
func (t *Table[T]) Stage(b *store.Batch, key string, v T) error {
	return t.stageUntil(b, key, v, time.Time{})
}

func (t *Table[T]) stageUntil(b *store.Batch, key string, v T, deadline time.Time) error {
	r, err := t.Encode(key, v)
	if err != nil {
		return err
	}
	r.Expires = deadline
	b.Add(r)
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

// ScanWith is Scan with options. With KeysOnly nothing is decoded, and each Value is zero. With Borrow,
// the built-in codecs still give a Value that is the caller's to keep.
func (t *Table[T]) ScanWith(opts store.ScanOptions) iter.Seq2[Record[T], error] {
	if opts.KeysOnly {
		return decodeEach(t.raw.ScanWith(opts), func(r store.Record) (Record[T], error) { return Record[T]{Record: r}, nil })
	}
	return decodeEach(t.raw.ScanWith(opts), t.Decode)
}

// History gives the key's records that the log still has, from offset from on, deletes included.
func (t *Table[T]) History(key string, from int64) iter.Seq2[Record[T], error] {
	return decodeEach(t.raw.History(key, from), t.Decode)
}

// HistoryBefore is History newest first, of the records below offset before. Give math.MaxInt64 for all.
func (t *Table[T]) HistoryBefore(key string, before int64) iter.Seq2[Record[T], error] {
	return decodeEach(t.raw.HistoryBefore(key, before), t.Decode)
}

// Subscribe gives the events of store.Table.Subscribe, of every kind. If a value cannot be decoded,
// its event comes with the error, and subscribing again from that event's Next skips it.
func (t *Table[T]) Subscribe(ctx context.Context, prefix string, from store.Position) iter.Seq2[Event[T], error] {
	return t.SubscribeWith(ctx, store.SubscribeOptions{Prefix: prefix, From: from})
}

// SubscribeWith is Subscribe with options. With Borrow, the built-in codecs still give a Value that is
// the caller's to keep.
func (t *Table[T]) SubscribeWith(ctx context.Context, opts store.SubscribeOptions) iter.Seq2[Event[T], error] {
	return decodeEach(t.raw.SubscribeWith(ctx, opts), func(ev store.Event) (Event[T], error) {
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
	var err error
	switch c, withHeaders := t.codec.(HeaderCodec); {
	case r.Deleted:
	case withHeaders:
		err = c.UnmarshalRecord(r.Value, r.Headers, &decoded.Value)
	default:
		err = t.codec.Unmarshal(r.Value, &decoded.Value)
	}
	if err != nil {
		return Record[T]{Record: r}, undecodable[T](fmt.Sprintf("key %q at offset %d", r.Key, r.Offset), err)
	}
	return decoded, nil
}

// Encode returns the record that Put would write. Use it as an aggregate's event, or set its Expires or
// Time and give it to store.Batch.Add.
func (t *Table[T]) Encode(key string, v T) (r store.Record, err error) {
	r.Key = key
	switch c := t.codec.(type) {
	case HeaderCodec:
		r.Value, r.Headers, err = c.MarshalRecord(v)
	case msgPackCodec:
		r.Value, err = c.Marshal(v)
		// Marshal tried the type that v holds, and a Table[any] will read without knowing that type.
		if err == nil && reflect.TypeFor[T]() == reflect.TypeFor[any]() {
			err = readBack(r.Value, reflect.TypeFor[T]())
		}
	default:
		r.Value, err = c.Marshal(v)
	}
	if err != nil {
		return store.Record{}, fmt.Errorf("%w: the %v for key %q cannot be encoded: %w; change the value or the codec",
			store.ErrInvalid, reflect.TypeFor[T](), key, err)
	}
	return r, nil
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
