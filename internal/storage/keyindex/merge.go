package keyindex

import (
	"context"
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Merge writes ix, whose memtables no longer grow and end at v.End, as the next snapshot in the log's
// directory, and opens it. Hints are renewed, and what the log no longer has or shows is left out.
func Merge(ctx context.Context, fsys vfs.FS, ix *Index, v partition.Extent, erasureEnd int64) (*Snapshot, error) {
	sequence, err := Newest(fsys, v.Dir)
	if err != nil {
		return nil, err
	}
	sequence++
	w, err := Create(fsys, Path(v.Dir, sequence), Header{
		CopyID: v.Meta.CopyID, Epoch: v.Meta.Lineage.At(v.End), Generation: v.Meta.Generation,
		Start: v.Start(), End: v.End, ErasureEnd: erasureEnd,
	})
	if err != nil {
		return nil, err
	}
	if err = Guard(func() error { return copyKeys(ctx, w, ix, v) }); err == nil && ix.Snapshot != nil {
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

func copyKeys(ctx context.Context, w *Writer, ix *Index, v partition.Extent) (err error) {
	// Unless the log was cleaned or trimmed since, the old snapshot's versions stand as they are.
	old, relocator := ix.Snapshot, partition.NewRelocator(v)
	unchanged := old != nil && old.Generation == v.Meta.Generation && old.Start == v.Start()
	var versions []Version
	it := ix.iterateOnce()
	for err == nil && it.Next() {
		var encoded []byte
		versions = it.appendNewVersions(versions[:0])
		if it.inSnapshot {
			encoded = old.read(it.entry.versions, it.entry.end())
			if encoded == nil {
				return ErrDamaged
			}
		}
		versions = sinceErasure(versions)
		if len(versions) > 0 && versions[0].Kind == Erasure {
			encoded = nil
		}
		if !unchanged && encoded != nil {
			versions, encoded = prependDecoded(versions, encoded, old.Generation), nil
		}
		versions, err = renew(versions, relocator)
		if err == nil && len(encoded)+len(versions) > 0 {
			err = w.add(it.Key, encoded, versions)
		}
		if err == nil {
			err = ctx.Err()
		}
	}
	return errors.Join(err, it.Err())
}

func prependDecoded(versions []Version, encoded []byte, generation int64) []Version {
	n, later := len(encoded)/versionSize, len(versions)
	versions = slices.Grow(versions, n)[:n+later]
	copy(versions[n:], versions[:later])
	for i := range n {
		versions[i] = decodeVersion(encoded[i*versionSize:], generation)
	}
	return versions
}

// renew returns the versions that the log still has, with hints that fit it.
func renew(versions []Version, relocator *partition.Relocator) ([]Version, error) {
	kept := versions[:0]
	for _, v := range versions {
		hint, ok, err := relocator.Renew(v.Offset, v.Hint, v.Generation)
		if err != nil {
			return nil, err
		}
		v.Hint = hint
		if ok {
			kept = append(kept, v)
		}
	}
	return kept, nil
}
