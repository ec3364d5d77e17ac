package state

import (
	"errors"
	"iter"
	"math"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// AnyTime is the Time of an AsOf that looks at offsets alone.
const AnyTime = math.MaxInt64

// AsOf picks each key's record: its last one below End whose time is not after Time.
type AsOf struct {
	End, Time int64
	// Clock hides the values that have expired by it. Nil is the running clock.
	Clock *Instant
}

// Now is the AsOf of the state itself.
func (s *State) Now() AsOf { return AsOf{End: s.End, Time: AnyTime} }

// RecordFunc copies what it needs from a record, whose bytes are valid only during the call. It runs
// under vfs.Guard, so it must not call a user's code.
type RecordFunc func(batch.Record)

// Latest returns the key's last version, or the zero Version if the log has none.
func (s *State) Latest(key string) (keyindex.Version, error) { return s.latest(key, s.End) }

func (s *State) latest(key string, end int64) (v keyindex.Version, err error) {
	err = s.withIndex(func(ix *keyindex.Index) (err error) {
		v, err = ix.Latest(key, end)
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
	shown := v.Kind == keyindex.Value
	if v.Kind == keyindex.Expiring {
		shown, err = s.show(key, v, s.Now(), func(batch.Record) {})
	}
	if !shown {
		return -1, err
	}
	return v.Offset, nil
}

// IsValueAt reports whether r, a record of the log that has a value, was its key's last as of end, and has not been
// erased since.
func (s *State) IsValueAt(r *batch.Record, end int64) (bool, error) {
	if latest, err := s.IsLatest(r.Key, r.Offset, end); !latest {
		return false, err
	}
	return s.Visible(r)
}

// IsLatest reports whether the record at an offset, which has that key, is the key's last below end.
func (s *State) IsLatest(key []byte, offset, end int64) (latest bool, _ error) {
	name := keyindex.AsString(key)
	err := s.withIndex(func(ix *keyindex.Index) (err error) {
		v, certainty := ix.Guess(name, end)
		if certainty == keyindex.IfKeyMatches && v.Offset == offset {
			latest = true
			return nil
		}
		if certainty != keyindex.Exact {
			v, err = ix.Latest(name, end)
		}
		latest = v.Kind != 0 && v.Offset == offset
		return err
	})
	return latest && err == nil && offset >= s.Start(), err
}

// Get gives use the key's value as of a point, and reports whether it has one.
func (s *State) Get(key string, asOf AsOf, use RecordFunc) (bool, error) {
	if asOf.Time != AnyTime {
		return s.getAtTime(key, asOf, use)
	}
	if asOf.End == s.End {
		if found, sure := s.getByGuess(key, asOf.Clock, use); sure {
			return found, nil
		}
	}
	v, err := s.latest(key, asOf.End)
	if !v.Kind.HasValue() {
		return false, err
	}
	if asOf.End < s.End {
		if erased, err := s.erased(key, v.Offset); erased || err != nil {
			return false, err
		}
	}
	return s.show(key, v, asOf, use)
}

// getByGuess is Get as of the state's end, by the shortest way, and under one guard. Whatever is unusual or goes
// wrong is left for the long way to settle, to name or to mend.
func (s *State) getByGuess(key string, clock *Instant, use RecordFunc) (found, sure bool) {
	err := vfs.Guard(func() error {
		v, certainty := s.index.Load().Guess(key, s.End)
		switch {
		case certainty == keyindex.Exact && !v.Live(s.Start()):
			sure = true
			return nil
		case certainty == keyindex.Unknown || v.Offset < s.Start():
			return nil
		}
		var spot partition.Spot
		s.Log().Aim(&spot, v.Offset, v.Hint, v.Generation)
		spot.Prefetch()
		var r batch.Record
		fetched, err := s.Log().FetchSpot(&spot, s.opts.Cache, nil, &r)
		sure = fetched && r.Key != nil && string(r.Key) == key
		found = sure && r.Value != nil && (r.Headers == nil || !s.Expired(&r, clock))
		if found {
			use(r)
		}
		return err
	})
	return found, sure && err == nil
}

// show gives use the record of v, which is the key's value as of a point, unless it has expired.
func (s *State) show(key string, v keyindex.Version, asOf AsOf, use RecordFunc) (shown bool, _ error) {
	matches := false
	found, err := s.Fetch(v, func(r batch.Record) {
		matches = string(r.Key) == key && r.Value != nil
		shown = matches && !s.Expired(&r, asOf.Clock)
		if shown {
			use(r)
		}
	})
	// Compaction has taken nothing that a view of the past needs, so there a record that is gone was erased.
	if err == nil && !matches && (found || asOf.End == s.End) {
		err = s.missing(v)
	}
	return shown && err == nil, err
}

func (s *State) getAtTime(key string, asOf AsOf, use RecordFunc) (shown bool, _ error) {
	for v, err := range s.Versions(key, 0, s.End, true) {
		chosen := false
		if err == nil {
			_, err = s.Fetch(v, func(r batch.Record) {
				chosen = r.Time <= asOf.Time
				shown = chosen && r.Value != nil && !s.Expired(&r, asOf.Clock)
				if shown {
					use(r)
				}
			})
		}
		if chosen || err != nil {
			return shown && err == nil, err
		}
	}
	return false, nil
}

// Versions gives the key's versions in [from, end), less those that are erased: oldest first, or with reverse
// newest first. It costs those that are taken. The cleaner may have removed some: Fetch tells.
func (s *State) Versions(key string, from, end int64, reverse bool) iter.Seq2[keyindex.Version, error] {
	const firstPage, fullPage = 16, 8 << 10
	return func(yield func(keyindex.Version, error) bool) {
		floor, err := s.firstVersion(key, from)
		from, end := floor, min(end, s.End)
		var page []keyindex.Version
		for size := firstPage; err == nil && len(page) == cap(page); size = min(4*size, fullPage) {
			if cap(page) < size {
				page = make([]keyindex.Version, 0, size)
			}
			err = s.withIndex(func(ix *keyindex.Index) (err error) {
				page, err = ix.Versions(page[:0], key, from, end, reverse)
				return err
			})
			for i := 0; i < len(page) && err == nil; i++ {
				if !yield(page[i], nil) {
					return
				}
				if reverse {
					end = page[i].Offset
				} else {
					from = page[i].Offset + 1
				}
			}
		}
		if err != nil {
			yield(keyindex.Version{}, err)
		}
	}
}

// firstVersion raises from past the key's versions that are trimmed, erased or known to be compacted. The runs may
// still list millions of those.
func (s *State) firstVersion(key string, from int64) (int64, error) {
	erasedAt, err := s.erasedAt(key)
	from = max(from, s.Start(), erasedAt)
	compacted := min(s.Set.Meta.Cleaning.CompactedEnd(), s.End)
	if from >= compacted || err != nil {
		return from, err
	}
	survivor, err := s.latest(key, compacted)
	return max(from, survivor.Offset), err
}

// Fetch gives use the record of a version, and reports whether the log still has it.
func (s *State) Fetch(v keyindex.Version, use RecordFunc) (found bool, err error) {
	err = vfs.Guard(func() (err error) {
		var r batch.Record
		found, err = s.Log().Fetch(v.Offset, v.Hint, v.Generation, s.opts.Cache, &r)
		if found {
			use(r)
		}
		return err
	})
	return found && err == nil, s.asDamage(v, err)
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
