// Package keyindex maps each key to the offsets of its records: a mapped, sorted snapshot, under
// in-memory memtables of what was written since. It is a cache of the log, and can be rebuilt from it.
//
// Whatever reads an Index may touch the snapshot's mapping, and must run under Guard.
package keyindex

import (
	"errors"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// ErrDamaged is a snapshot that cannot be trusted. The remedy is to rebuild it from the log.
var ErrDamaged = errors.New("the key snapshot is damaged")

// Guard runs read, which touches no mapping but a snapshot's, and turns a fault into ErrDamaged.
func Guard(read func() error) error {
	err := vfs.Guard(read)
	if err == vfs.ErrFault { //nolint:errorlint // A wrapped fault is a segment's.
		return ErrDamaged
	}
	return err
}

// Kind is what a record does to its key.
type Kind uint8

// The zero Kind means that there is no record.
const (
	Value Kind = iota + 1
	Tombstone
	Erasure // a tombstone that takes the key's past with it
)

// KindOf returns the kind of a record that has a key.
func KindOf(r *batch.Record) Kind {
	switch {
	case r.Value != nil:
		return Value
	case r.Erases():
		return Erasure
	}
	return Tombstone
}

// Version is one record of a key. The offset is the truth; compaction may have outdated the hint,
// or removed the record if a later one exists.
type Version struct {
	Offset int64
	partition.Hint
	Kind       Kind
	Generation int64 // of the log, no later than when the hint was taken
}

// Live reports whether v, as a key's latest version, gives it a value in a log that begins at start.
func (v Version) Live(start int64) bool { return v.Kind == Value && v.Offset >= start }

// Index is a snapshot and the memtables after it. Only the last memtable grows, and every read names the
// offset that it ends at, so an Index and an end are together immutable.
type Index struct {
	Snapshot  *Snapshot   // may be nil
	Memtables []*Memtable // oldest first
}

// Latest returns the key's last version below end, or the zero Version.
func (ix *Index) Latest(key string, end int64) (Version, error) { return ix.LatestIn(nil, key, end) }

// LatestIn is Latest for a caller that will then fetch the record from log, which it starts loading.
func (ix *Index) LatestIn(log *partition.SegmentSet, key string, end int64) (Version, error) {
	for i := len(ix.Memtables) - 1; i >= 0; i-- {
		d := ix.Memtables[i]
		if v := d.latest(d.find(key), end); v.Kind != 0 {
			return v, nil
		}
	}
	if ix.Snapshot == nil {
		return Version{}, nil
	}
	e, err := ix.Snapshot.find(key, log)
	if err != nil {
		return Version{}, err
	}
	return ix.Snapshot.latest(&e, end)
}

// Versions returns the key's versions in [from, end), oldest first, less those before an erasure.
func (ix *Index) Versions(key string, from, end int64) (versions []Version, err error) {
	if s := ix.Snapshot; s != nil && from < s.End {
		e, err := s.find(key, nil)
		if err != nil {
			return nil, err
		}
		versions, err = s.appendVersions(nil, e, from, end)
		if err != nil {
			return nil, err
		}
	}
	for _, d := range ix.Memtables {
		versions = d.appendVersions(versions, d.find(key), from, end)
	}
	return sinceErasure(versions), nil
}

func sinceErasure(versions []Version) []Version {
	for i, v := range slices.Backward(versions) {
		if v.Kind == Erasure {
			return versions[i:]
		}
	}
	return versions
}

// ErasedAt returns the offset of the key's last erasure below end, or -1.
func (ix *Index) ErasedAt(key string, end int64) (int64, error) {
	for _, d := range slices.Backward(ix.Memtables) {
		if offset := d.erasedAt(d.find(key), end); offset >= 0 {
			return offset, nil
		}
	}
	if ix.Snapshot == nil {
		return -1, nil
	}
	e, err := ix.Snapshot.find(key, nil)
	if err != nil || e.count == 0 {
		return -1, err
	}
	// A snapshot holds nothing from before an erasure, so one can only be a key's first version.
	v, err := ix.Snapshot.version(e, 0)
	if err != nil || v.Kind != Erasure || v.Offset >= end {
		return -1, err
	}
	return v.Offset, nil
}

// Tail measures what the memtables cover, and so what opening would have to replay.
func (ix *Index) Tail() (records, bytes int64) {
	for _, d := range ix.Memtables {
		records, bytes = records+int64(d.entries.len.Load()), bytes+d.bytes.Load()
	}
	return records, bytes
}

// Active returns the last memtable.
func (ix *Index) Active() *Memtable { return ix.Memtables[len(ix.Memtables)-1] }

// Freeze returns an index in which the memtables so far end at end, under a new one.
func (ix *Index) Freeze(end, generation int64) *Index {
	return &Index{ix.Snapshot, append(slices.Clip(ix.Memtables), NewMemtable(end, generation))}
}

// Generation is the log's generation that the oldest hints were taken at.
func (ix *Index) Generation() int64 {
	if ix.Snapshot != nil {
		return ix.Snapshot.Generation
	}
	return ix.Memtables[0].generation
}
