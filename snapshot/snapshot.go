// Package snapshot saves a key index, from each key to an offset, as one file that is mapped
// rather than loaded: opening it costs the same whatever its size, and a lookup is one hash probe.
// Every block has a checksum, which is checked when the block is first used.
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
	"github.com/foldlog/foldlog/internal/storage/keysnapshot"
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
	w, err := keysnapshot.Create(fsys, path, keysnapshot.Header{End: end})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, w.Close()) }()
	var last *Entry
	for e := range entries {
		if last != nil && e.Key <= last.Key || e.Offset < 0 || e.Offset >= end {
			return fmt.Errorf("%w: key %.200q at offset %d; give keys in rising order, and offsets below %d", ErrInvalid, e.Key, e.Offset, end)
		}
		if err := w.Add(e.Key, e.Offset); err != nil {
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
	index  *keysnapshot.Snapshot
	users  refs.Count
	closed atomic.Bool
}

// Open maps the file at path, and reads only its header.
func Open(path string) (*Snapshot, error) {
	file, err := keysnapshot.Open(vfs.System().FS, path)
	s := &Snapshot{path: path, index: file}
	if err != nil {
		return nil, s.explain(err)
	}
	file.CheckOnce = true
	return s, nil
}

// End is the offset from which the log has to be replayed to bring the snapshot up to date.
func (s *Snapshot) End() int64 { return s.index.End }

// Get returns the key's offset, or ErrNotFound.
func (s *Snapshot) Get(key string) (int64, error) {
	var v keysnapshot.Version
	err := s.read(func() (err error) {
		_, v, err = s.index.Ends(key)
		return err
	})
	if err == nil && v.Kind != keysnapshot.Value {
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
		var group int64
		var entries []Entry
		err := s.read(func() (err error) {
			group, err = s.index.GroupOf(key)
			return err
		})
		for ; err == nil && group < s.index.Groups(); group++ {
			entries, err = s.readGroup(entries[:0], group)
			for i := 0; i < len(entries) && err == nil; i++ {
				if s.closed.Load() {
					err = s.errClosed()
				} else if entries[i].Offset >= 0 && entries[i].Key >= key && !yield(entries[i], nil) {
					return
				}
			}
		}
		if err != nil {
			yield(Entry{}, err)
		}
	}
}

// readGroup appends an entry for each of a group's keys. In the index of a format-1 table a key can have
// several versions, and its offset is -1 if the last is a delete.
func (s *Snapshot) readGroup(entries []Entry, group int64) ([]Entry, error) {
	err := s.read(func() error {
		return s.index.ReadGroup(group, func(key []byte, v keysnapshot.Version) {
			if len(entries) == 0 || entries[len(entries)-1].Key != string(key) {
				entries = append(entries, Entry{Key: string(key)})
			}
			if v.Kind != keysnapshot.Value {
				v.Offset = -1
			}
			entries[len(entries)-1].Offset = v.Offset
		})
	})
	return entries, err
}

func (s *Snapshot) errClosed() error {
	return fmt.Errorf("%w: %s is no longer open", ErrClosed, s.path)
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
		return s.errClosed()
	}
	defer s.leave()
	return s.explain(keysnapshot.Guard(read))
}

func (s *Snapshot) leave() {
	if s.users.Release() {
		s.index.Close()
	}
}

func (s *Snapshot) explain(err error) error {
	if errors.Is(err, keysnapshot.ErrDamaged) {
		return fmt.Errorf("%w: %s fails its checks; write it again from the log", ErrCorrupt, s.path)
	}
	return err
}
