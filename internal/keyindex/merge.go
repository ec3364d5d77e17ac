package keyindex

import (
	"context"
	"errors"

	"github.com/foldlog/foldlog/internal/partition"
	"github.com/foldlog/foldlog/internal/vfs"
)

// Merge writes ix, whose deltas no longer grow and end at v.End, as the next snapshot in the log's
// directory, and opens it. Hints are renewed, and what the log no longer has or shows is left out.
func Merge(ctx context.Context, fsys vfs.FS, ix *Index, v partition.View, erasureEnd int64) (*Snapshot, error) {
	sequence, err := Newest(fsys, v.Dir)
	if err != nil {
		return nil, err
	}
	sequence++
	w, err := Create(fsys, Path(v.Dir, sequence), Header{
		Instance: v.Meta.Instance, Epoch: v.Meta.Lineage.At(v.End), Generation: v.Meta.Generation,
		Start: v.Start(), End: v.End, ErasureEnd: erasureEnd,
	})
	if err != nil {
		return nil, err
	}
	if err = Guard(func() error { return copyKeys(ctx, w, ix, partition.NewRelocator(v)) }); err == nil && ix.Snapshot != nil {
		// Its blocks may have been checked long ago, and what rotted since must not get a new checksum.
		err = ix.Snapshot.Verify()
	}
	if err == nil {
		err = w.Finish()
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	s, err := Open(fsys, Path(v.Dir, sequence))
	if err == nil {
		s.Sequence = sequence
	}
	return s, err
}

func copyKeys(ctx context.Context, w *Writer, ix *Index, relocator *partition.Relocator) (err error) {
	var versions []Version
	it := ix.iterateOnce()
	for it.Next() {
		if versions, err = it.AppendVersions(versions[:0]); err != nil {
			return err
		}
		kept := versions[:0]
		for _, v := range sinceErasure(versions) {
			var ok bool
			if v.Hint, ok, err = relocator.Renew(v.Offset, v.Hint, v.Generation); err != nil {
				return err
			} else if ok {
				kept = append(kept, v)
			}
		}
		if len(kept) > 0 {
			err = w.Add(it.Key, kept)
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return it.Err()
}
