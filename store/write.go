package store

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Put sets a key, and returns the record's offset once it is durable and visible. A nil value is an
// empty value, not a delete.
//
// For every write, an error means that nothing was written, unless it is ErrOutcomeUnknown; so ctx
// is heeded only until writing starts.
func (t *Table) Put(ctx context.Context, key string, value []byte) (int64, error) {
	if value == nil {
		value = []byte{}
	}
	return t.writeOne(ctx, key, value, 0)
}

// PutFor is Put of a value that expires after ttl, which must be positive. See Record.Expires.
func (t *Table) PutFor(ctx context.Context, key string, value []byte, ttl time.Duration) (int64, error) {
	if ttl <= 0 {
		return Absent, fmt.Errorf("%w: key %.200q would live for %v; give a positive time, or use Put", ErrInvalid, key, ttl)
	}
	if value == nil {
		value = []byte{}
	}
	return t.writeOne(ctx, key, value, ttl)
}

// Delete writes a tombstone, and returns its offset. Deleting an absent key is no error.
func (t *Table) Delete(ctx context.Context, key string) (int64, error) {
	return t.writeOne(ctx, key, nil, 0)
}

func (t *Table) writeOne(ctx context.Context, key string, value []byte, ttl time.Duration) (int64, error) {
	if err := batch.CheckKey(key); err != nil {
		return Absent, err
	}
	t.states().Prefetch(key)
	w := t.newWriter()
	defer w.free()
	now := t.engine().Env().Clock.Now()
	r := batch.Record{Time: now.UnixMilli(), Key: []byte(key), Value: value}
	if ttl > 0 {
		r.Headers, w.Expires = r.Headers.WithDeadline(batch.Millis(now.Add(ttl))), true
	}
	w.add(&r)
	return w.commit(ctx, t.engine())
}

// Write applies a batch, and returns the offset of its last record; record i has offset
// last-b.Len()+1+i. A batch with no records applies the rest and returns Absent. It leaves b as it is.
func (t *Table) Write(ctx context.Context, b *Batch) (int64, error) {
	if b == nil {
		b = new(Batch)
	}
	w := t.newWriter()
	defer w.free()
	if err := b.encode(w, t.engine().Env().Clock.Now()); err != nil {
		return Absent, err
	}
	last, err := w.commit(ctx, t.engine())
	if b.Len() == 0 {
		last = Absent
	}
	return last, err
}

// Update is read-modify-write with no lost update: it writes what fn returns, provided that the key
// has not changed meanwhile, and otherwise runs fn again. An error from fn cancels the write. The
// value keeps its deadline, if it has one.
func (t *Table) Update(ctx context.Context, key string, fn func(old []byte, found bool) ([]byte, error)) (int64, error) {
	if err := errors.Join(batch.CheckKey(key), t.engine().Writable()); err != nil {
		return Absent, err
	}
	var b Batch
	for ctx.Err() == nil {
		old, err := t.Get(key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return Absent, err
		}
		value, err := fn(old.Value, err == nil)
		if err != nil {
			return Absent, err
		}
		b.Reset()
		b.Expect(key, old.Offset)
		b.Add(Record{Key: key, Value: value, Expires: old.Expires})
		if offset, err := t.Write(ctx, &b); !errors.Is(err, ErrConflict) {
			return offset, err
		}
	}
	return Absent, ctx.Err()
}

// A writer encodes and compresses one write in its caller's goroutine, before it queues.
type writer struct {
	commit.Write
	builder batch.Builder
}

var writers = sync.Pool{New: func() any { return new(writer) }}

func (t *Table) newWriter() *writer {
	w := writers.Get().(*writer)
	_, settings := t.engine().Settings()
	w.builder.Reset(0, settings.Codec())
	return w
}

func (w *writer) free() {
	const keep = 4 << 20
	clear(w.Expect)
	w.Batch, w.Expect, w.Sync, w.Expires = nil, w.Expect[:0], false, false
	if w.builder.Size() <= keep {
		writers.Put(w)
	}
}

func (w *writer) add(r *batch.Record) {
	r.Offset = int64(w.builder.Len())
	w.builder.Add(r)
	// Readers skip what an erasure hides, and would never learn that a power cut had brought it back.
	w.Sync = w.Sync || r.Erases()
}

func (w *writer) commit(ctx context.Context, t *table.Table) (_ int64, err error) {
	if w.builder.Len() > 0 {
		w.Batch, err = w.builder.Finish()
		if err != nil {
			return Absent, err
		}
	}
	if err := t.Write(ctx, &w.Write); err != nil {
		return Absent, publicConflict(err)
	}
	return w.Last, nil
}
