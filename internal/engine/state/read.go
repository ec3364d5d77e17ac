package state

import (
	"errors"
	"math"
	"slices"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// AnyTime is the Time of an AsOf that looks at offsets alone.
const AnyTime = math.MaxInt64

// AsOf picks each key's record: its last one below End whose time is not after Time.
type AsOf struct{ End, Time int64 }

// Now is the AsOf of the state itself.
func (s *State) Now() AsOf { return AsOf{s.End, AnyTime} }

// RecordFunc copies what it needs from a record, whose bytes are valid only during the call. It runs
// under vfs.Guard, so it must not call a user's code.
type RecordFunc func(batch.Record)

// Latest returns the key's last version, or the zero Version if the log has none.
func (s *State) Latest(key string) (keyindex.Version, error) { return s.latest(key, s.End) }

func (s *State) latest(key string, end int64) (v keyindex.Version, err error) {
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		v, err = ix.LatestIn(s.Set, key, end)
		return err
	})
	if err != nil || v.Offset < s.Start() {
		return keyindex.Version{}, err
	}
	return v, nil
}

// Offset returns the offset of the key's value, or -1 if it has none.
func (s *State) Offset(key string) (int64, error) {
	v, err := s.Latest(key)
	if v.Kind != keyindex.Value {
		return -1, err
	}
	return v.Offset, nil
}

// IsValueAt reports whether r, a record of the log, was its key's value as of end, and has not been erased since.
func (s *State) IsValueAt(r *batch.Record, end int64) (bool, error) {
	v, err := s.latest(string(r.Key), end)
	if err != nil || v.Kind != keyindex.Value || v.Offset != r.Offset {
		return false, err
	}
	return s.Visible(r)
}

// Versions returns the key's versions from an offset on, oldest first, less those that are erased.
// The cleaner may have removed some: Fetch tells.
func (s *State) Versions(key string, from int64) (versions []keyindex.Version, err error) {
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		versions, err = ix.Versions(key, max(from, s.Start()), s.End)
		return err
	})
	return versions, err
}

// Get gives use the key's value as of a point, and reports whether it has one.
func (s *State) Get(key string, asOf AsOf, use RecordFunc) (bool, error) {
	if asOf.Time != AnyTime {
		return s.getAtTime(key, asOf.Time, use)
	}
	v, err := s.latest(key, asOf.End)
	if v.Kind != keyindex.Value {
		return false, err
	}
	if asOf.End < s.End {
		if erased, err := s.erased(key, v.Offset); erased || err != nil {
			return false, err
		}
		// Compaction has taken nothing that this view needs, so a record that is gone was erased.
		return s.Fetch(v, use)
	}
	found, err := s.Fetch(v, use)
	if !found && err == nil {
		err = s.missing(v)
	}
	return found, err
}

// getNow is Get as of Now, under one guard in place of two. Whatever goes wrong is left
// for Get to name or to mend.
func (s *State) getNow(key string, use RecordFunc) (found bool, _ error) {
	live := false
	err := vfs.Guard(func() error {
		v, err := s.index.Load().LatestIn(s.Set, key, s.End)
		live = v.Live(s.Start())
		if live {
			found, err = s.fetch(v, use)
		}
		return err
	})
	if err != nil || found != live {
		return s.Get(key, s.Now(), use)
	}
	return found, nil
}

func (s *State) getAtTime(key string, ms int64, use RecordFunc) (found bool, err error) {
	versions, err := s.Versions(key, 0)
	for _, v := range slices.Backward(versions) {
		chosen := false
		_, err := s.Fetch(v, func(r batch.Record) {
			chosen = r.Time <= ms
			if chosen && r.Value != nil {
				use(r)
			}
		})
		if chosen || err != nil {
			return err == nil && v.Kind == keyindex.Value, err
		}
	}
	return false, err
}

// Fetch gives use the record of a version, and reports whether the log still has it.
func (s *State) Fetch(v keyindex.Version, use RecordFunc) (found bool, err error) {
	err = vfs.Guard(func() (err error) {
		found, err = s.fetch(v, use)
		return err
	})
	return found && err == nil, s.asDamage(v, err)
}

// fetch must run under vfs.Guard.
func (s *State) fetch(v keyindex.Version, use RecordFunc) (bool, error) {
	var r batch.Record
	found, err := s.Log().Fetch(v.Offset, v.Hint, v.Generation, s.opts.Cache, &r)
	if found {
		use(r)
	}
	return found, err
}

// asDamage names the file and the offset of a fault.
func (s *State) asDamage(v keyindex.Version, err error) error {
	if err == vfs.ErrFault { //nolint:errorlint // A wrapped fault has been named already.
		return s.segmentOf(v).Damage(int64(v.Batch), v.Offset, err)
	}
	return err
}

// missing is the error for a key's last value that is not in the log, which no cleaning can cause.
func (s *State) missing(v keyindex.Version) error {
	return s.segmentOf(v).Damage(int64(v.Batch), v.Offset, errors.New("a live record is not there"))
}

func (s *State) segmentOf(v keyindex.Version) *segment.Segment {
	return s.Set.Segments[s.Set.Find(v.Offset)]
}
