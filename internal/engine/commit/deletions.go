package commit

import (
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
)

// Deletions makes a write that deletes keys which were read in one state, and spares each that has been written since.
//
// Plain expectations would not do. One changed key would refuse the whole batch, and beside a busy writer every
// retry would meet another. So the queue itself leaves those tombstones out, while nothing else can be written.
type Deletions struct {
	builder   batch.Builder
	tombstone batch.Record
	limit     int64
	readAt    int64
}

// Reset starts a batch of tombstones with a time and headers, for keys that have a value in s.
func (d *Deletions) Reset(s *state.State, ms int64, headers batch.Headers) {
	d.builder.Reset(0, batch.None)
	d.tombstone, d.readAt = batch.Record{Time: ms, Headers: headers}, s.End
	d.limit = min(s.Set.Settings.BatchLimit().Bytes, batch.MaxPlainBytes)
	if s.Set.Settings.Codec() != batch.None {
		d.limit -= d.limit/16 + 64 // A broker compresses the batch, and keys that do not compress grow a little.
	}
}

// Add adds a key, unless the batch is full.
func (d *Deletions) Add(key []byte) bool {
	const framing = 16 // These are a record's lengths and deltas at their widest.
	if d.Len() > 0 && int64(d.builder.Size()+len(key)+len(d.tombstone.Headers)+framing) > d.limit {
		return false
	}
	d.tombstone.Offset, d.tombstone.Key = int64(d.Len()), key
	d.builder.Add(&d.tombstone)
	return true
}

// Len is the number of keys added.
func (d *Deletions) Len() int { return d.builder.Len() }

// Commit gives the batch to write, unless it is empty, and returns how many keys that deleted.
func (d *Deletions) Commit(write func(*Write) error) (int64, error) {
	if d.Len() == 0 {
		return 0, nil
	}
	b, err := d.builder.Finish()
	if err != nil {
		return 0, err
	}
	w := &Write{Batch: b, ReadAt: d.readAt}
	if err := write(w); err != nil {
		return 0, err
	}
	return w.Kept, nil
}

// expectOwnKeys lists the keys of a write that has ReadAt, so that the checker and the sink watch them.
func (w *Write) expectOwnKeys() error {
	var it batch.Records
	w.whole, w.Expect = w.Batch, make([]Expectation, 0, w.Batch.Count())
	for it.Reset(w.Batch); it.Next(); {
		w.Expect = append(w.Expect, Expectation{Key: string(it.Key)})
	}
	return it.Err()
}

// thin leaves in the batch of a write that has ReadAt only the records whose keys are unchanged. If there are none,
// the batch becomes nil.
func (c *checker) thin(w *Write) (err error) {
	w.Batch, w.Kept = w.whole, int64(len(w.Expect))
	if c.end == w.ReadAt {
		return nil
	}
	var kept batch.Builder
	kept.Reset(0, batch.None)
	it := &c.records
	it.Reset(w.whole)
	for i := 0; it.Next(); i++ {
		key := w.Expect[i].Key
		latest, err := c.state.Latest(key)
		if err != nil {
			return err
		}
		if c.keys[key] == nil && latest.Kind.HasValue() && latest.Offset < w.ReadAt {
			record := it.Record
			record.Offset = int64(kept.Len())
			kept.Add(&record)
		}
	}
	w.Batch, w.Kept = nil, int64(kept.Len())
	if it.Err() != nil || w.Kept == 0 {
		return it.Err()
	}
	w.Batch, err = kept.Finish()
	return err
}
