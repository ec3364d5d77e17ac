package keysnapshot

import "slices"

// Ends returns the key's first and last versions, which are zero if it has none.
func (s *Snapshot) Ends(key string) (first, last Version, err error) {
	e, err := s.find(key)
	if err != nil || e.count == 0 {
		return first, last, err
	}
	if e.count == 1 && e.last != nil {
		last = decodeVersion(e.last)
		return last, last, nil
	}
	first, err = s.version(e, 0)
	if err == nil {
		last, err = s.version(e, e.count-1)
	}
	return first, last, err
}

// Groups is the number of groups, each of a few neighbouring keys, in which the snapshot is read.
func (s *Snapshot) Groups() int64 { return s.fences() }

// GroupOf returns the last group that starts at or before key, or else 0.
func (s *Snapshot) GroupOf(key string) (int64, error) {
	after, err := search(s.fences(), func(i int64) (bool, error) {
		e, err := s.fence(i)
		return string(e.key) > key, err
	})
	return max(after-1, 0), err
}

// ReadGroup visits a group's versions, by key and then oldest first. The key points into the mapping.
func (s *Snapshot) ReadGroup(group int64, visit func(key []byte, v Version)) error {
	e, err := s.fence(group)
	for left := fenceStep; left > 0 && err == nil && e.count > 0; left-- {
		versions := e.last
		if versions == nil || e.count > 1 {
			versions = s.read(e.versions, e.end())
		}
		if versions == nil {
			return ErrDamaged
		}
		for version := range slices.Chunk(versions, versionSize) {
			visit(e.key, decodeVersion(version))
		}
		e, err = s.entryAt(e.end())
	}
	return err
}
