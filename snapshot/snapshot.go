// Package snapshot saves a key index, from each key to an offset, as one file that is mapped
// rather than loaded: opening it costs the same whatever its size, and a lookup is one hash probe.
// It is the format in which package store keeps its tables' indexes. Every block has a checksum,
// which is checked when the block is first used.
package snapshot

import (
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/refs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// These are the errors of the same names in package store. Test for them with errors.Is.
var (
	ErrNotFound = errs.ErrNotFound
	ErrInvalid  = errs.ErrInvalid
	ErrClosed   = errs.ErrClosed
	ErrCorrupt  = errs.ErrCorrupt
)

// Entry is a key and the offset of its record.
type Entry struct {
	Key    string
	Offset int64
}

// Write atomically and durably replaces the file at path with the index of a log up to offset end.
// The entries must come in rising byte order of their keys, with offsets from 0 to below end.
func Write(path string, end int64, entries iter.Seq[Entry]) (err error) {
	const maxEnd = 1 << 62
	if end < 0 || end > maxEnd {
		return fmt.Errorf("%w: a snapshot cannot end at offset %d; give 0 to 2^62", ErrInvalid, end)
	}
	fsys := vfs.System().FS
	w, err := keyindex.Create(fsys, path, keyindex.Header{End: end})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	var last *Entry
	for e := range entries {
		if last != nil && e.Key <= last.Key || e.Offset < 0 || e.Offset >= end {
			return fmt.Errorf("%w: key %.200q at offset %d; give keys in rising order, and offsets below %d", ErrInvalid, e.Key, e.Offset, end)
		}
		if err := w.Add([]byte(e.Key), []keyindex.Version{{Offset: e.Offset, Kind: keyindex.Value}}); err != nil {
			return err
		}
		last = &e
	}
	if err := w.Finish(); err != nil {
		return err
	}
	return fsys.SyncDir(filepath.Dir(path))
}

// Snapshot is an open file that Write made. It is safe for concurrent use.
type Snapshot struct {
	path   string
	index  keyindex.Index
	users  refs.Count
	closed atomic.Bool
}

// Open maps the file at path, and reads only its header.
func Open(path string) (*Snapshot, error) {
	file, err := keyindex.Open(vfs.System().FS, path)
	s := &Snapshot{path: path, index: keyindex.Index{Snapshot: file}}
	if err != nil {
		return nil, s.explain(err)
	}
	return s, nil
}

// End is the offset from which the log has to be replayed to bring the snapshot up to date.
func (s *Snapshot) End() int64 { return s.index.Snapshot.End }

// Get returns the key's offset, or ErrNotFound.
func (s *Snapshot) Get(key string) (int64, error) {
	var v keyindex.Version
	err := s.read(func() (err error) {
		v, err = s.index.Latest(key, s.End())
		return err
	})
	if err == nil && v.Kind != keyindex.Value {
		err = fmt.Errorf("%w: %s has no key %.200q", ErrNotFound, s.path, key)
	}
	if err != nil {
		return -1, err
	}
	return v.Offset, nil
}

// From gives the entries from a key on, in byte order. It yields at most one error, last.
func (s *Snapshot) From(key string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		var keys *keyindex.Iterator
		for {
			var e Entry
			var v keyindex.Version
			err := s.read(func() (err error) {
				if keys == nil {
					keys = s.index.Iterate(key)
				}
				for v.Kind != keyindex.Value && err == nil && keys.Next() {
					v, err = keys.Latest(s.End())
					e = Entry{string(keys.Key), v.Offset}
				}
				return errors.Join(err, keys.Err())
			})
			if err != nil {
				yield(Entry{}, err)
			}
			if err != nil || v.Kind != keyindex.Value || !yield(e, nil) {
				return
			}
		}
	}
}

// Close unmaps the file, once the reads that are under way are done. A second call is a no-op.
func (s *Snapshot) Close() error {
	if !s.closed.Swap(true) {
		s.leave()
	}
	return nil
}

func (s *Snapshot) read(read func() error) error {
	if s.closed.Load() || !s.users.TryAcquire() {
		return fmt.Errorf("%w: %s is no longer open", ErrClosed, s.path)
	}
	defer s.leave()
	return s.explain(keyindex.Guard(read))
}

func (s *Snapshot) leave() {
	if s.users.Release() {
		s.index.Snapshot.Release()
	}
}

func (s *Snapshot) explain(err error) error {
	if errors.Is(err, keyindex.ErrDamaged) {
		return fmt.Errorf("%w: %s fails its checks; write it again from the log", ErrCorrupt, s.path)
	}
	return err
}
