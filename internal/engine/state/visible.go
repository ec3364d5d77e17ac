package state

import (
	"math"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// This file says who may see a record. A key's last version is never erased, so a read of the present
// needs no more than the index; whoever reads the log itself must ask Visible.

// Visible reports whether a user may see a committed record of the state's log. Three kinds are
// hidden: those below the start, foldlog's own, and those that a later erasure covers.
func (s *State) Visible(r *batch.Record) (bool, error) {
	if r.Offset < s.Start() || Internal(r) {
		return false, nil
	}
	if r.Key == nil || !s.ErasurePending() {
		return true, nil
	}
	erased, err := s.erased(string(r.Key), r.Offset)
	return !erased, err
}

// Removed reports whether a record of the state's log was trimmed or erased, so that a copy of the log
// does without it.
func (s *State) Removed(r *batch.Record) (bool, error) {
	if r.Offset < s.Start() || r.Key == nil || Internal(r) || !s.ErasurePending() {
		return r.Offset < s.Start(), nil
	}
	return s.erased(string(r.Key), r.Offset)
}

// Internal reports whether a record is foldlog's own, such as a cursor. No state shows one to a user.
func Internal(r *batch.Record) bool { return batch.Reserved(r.Key) }

// HidesOnlyInternal reports whether Visible holds for every record from an offset on, but foldlog's own.
func (s *State) HidesOnlyInternal(from int64) bool { return from >= s.Start() && !s.MayErase(from, s) }

// MayErase reports whether an erasure in s may cover a record that was read at an offset from the
// log of source, which is s or an earlier state. It needs no pin on either.
func (s *State) MayErase(offset int64, source *State) bool {
	return s.ErasureEnd > offset+1 && source.Set.Meta.Cleaning.ErasurePending(s.ErasureEnd)
}

// ReplacedEnd returns an offset that lies above every record for whose sake the log has dropped or
// hides another. Whoever reads the log below it relies on there being those later records.
func (s *State) ReplacedEnd() int64 {
	marks := &s.Set.Meta.Cleaning
	return min(s.End, max(marks.ExactFrom(), marks.DeleteFloor(), s.ErasureEnd))
}

// ErasurePending reports whether the files may hold records that an erasure covers.
func (s *State) ErasurePending() bool { return s.Set.Meta.Cleaning.ErasurePending(s.ErasureEnd) }

// erased reports whether an erasure covers the key's record at offset.
func (s *State) erased(key string, offset int64) (bool, error) {
	if offset+1 >= s.ErasureEnd {
		return false, nil
	}
	at, err := s.erasedAt(key)
	return at > offset, err
}

// erasedAt returns the offset of the key's last erasure, or -1.
func (s *State) erasedAt(key string) (at int64, err error) {
	if s.ErasureEnd <= s.Start() {
		return -1, nil
	}
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		at, err = ix.ErasedAt(key, s.End)
		return err
	})
	return at, err
}

// longAgo is the time of an erasure that was made before the table was opened.
const longAgo = math.MinInt64

// ErasedAt returns when the oldest erasure that is still pending was applied, in milliseconds.
func (m *Machine) ErasedAt() int64 { return m.erasedAt.Load() }

// NoteErasuresCleaned follows a cleaning. If any erasure is still pending, none was applied before since.
func (m *Machine) NoteErasuresCleaned(since int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.Last().ErasurePending() {
		m.erasedAt.Store(0)
	} else if since > m.erasedAt.Load() {
		m.erasedAt.Store(since)
	}
}
