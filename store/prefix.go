package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/format/batch"
)

// DeletePrefix deletes every key that was under prefix at one instant and has not been written since, and returns
// how many. An empty prefix is ErrInvalid. Each key gets an ordinary tombstone, and cursors stay.
//
// It is atomic if the tombstones fit one batch. Otherwise it takes several, and may fail between two: it then
// returns the count so far, and is safe to repeat.
func (t *Table) DeletePrefix(ctx context.Context, prefix string) (deleted int64, _ error) {
	const recordBytes = 16 // A tombstone takes at most so many beside its key.
	if prefix == "" {
		return 0, fmt.Errorf("%w: the prefix is empty, which would delete every key; give one, or drop the table", ErrInvalid)
	}
	// On a cluster, the claim also brings the replica up to date.
	if err := cmp.Or(ctx.Err(), t.engine().Claim(ctx)); err != nil {
		return 0, err
	}
	_, settings := t.engine().Settings()
	limit := min(settings.BatchLimit().Bytes, batch.MaxPlainBytes) - batch.HeaderSize
	if settings.Codec() != batch.None {
		limit -= limit/16 + 64 // Keys that do not compress grow a little.
	}
	var doomed []doomedKey
	var size int64
	for r, err := range t.ScanWith(ScanOptions{Prefix: prefix, KeysOnly: true}) {
		if err == nil && len(doomed) > 0 && size+int64(len(r.Key))+recordBytes > limit {
			var n int64
			n, err = t.deleteUnchanged(ctx, doomed)
			deleted, doomed, size = deleted+n, doomed[:0], 0
		}
		if err != nil {
			return deleted, err
		}
		doomed, size = append(doomed, doomedKey{r.Key, r.Offset}), size+int64(len(r.Key))+recordBytes
	}
	n, err := t.deleteUnchanged(ctx, doomed)
	return deleted + n, err
}

type doomedKey struct {
	key    string
	offset int64
}

// deleteUnchanged deletes, in one batch, those of the keys that are still at their offsets. Each conflict leaves
// out at least one, so it ends.
func (t *Table) deleteUnchanged(ctx context.Context, keys []doomedKey) (int64, error) {
	var b Batch
	for len(keys) > 0 {
		b.Reset()
		for _, k := range keys {
			b.Expect(k.key, k.offset)
			b.Delete(k.key)
		}
		_, err := t.Write(ctx, &b)
		if err == nil {
			return int64(len(keys)), nil
		} else if !errors.Is(err, ErrConflict) {
			return 0, err
		}
		keys, err = t.unchanged(keys)
		if err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func (t *Table) unchanged(keys []doomedKey) ([]doomedKey, error) {
	s, err := t.states().Pin()
	if err != nil {
		return nil, err
	}
	defer s.Release()
	kept := keys[:0]
	for _, k := range keys {
		offset, err := s.Offset(k.key)
		if err != nil {
			return nil, err
		}
		if offset == k.offset {
			kept = append(kept, k)
		}
	}
	return kept, nil
}
