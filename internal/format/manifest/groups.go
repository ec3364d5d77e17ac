package manifest

import "slices"

// Groups is the table in which the server keeps consumer groups and their commits. No user can give
// its name, and it always lies in the store's own directory.
//
// A release that has no groups would take that name in the list of tables for damage. So the file has
// it under a key of its own, which such a release ignores.
var Groups = Key{Name: "@groups"}

// stored is a Manifest as its file has it.
type stored struct {
	Manifest `msgpack:",inline"`
	GroupsID uint64 `msgpack:"groups,omitempty"`
}

func (m *Manifest) toStored() *stored {
	entry, found := m.Find(Groups)
	if !found {
		return &stored{Manifest: *m}
	}
	s := &stored{Manifest: *m.Clone(), GroupsID: entry.ID}
	s.Tables = slices.DeleteFunc(s.Tables, func(e Entry) bool { return e.Key == Groups })
	return s
}

func (s *stored) toManifest() *Manifest {
	if s.GroupsID != 0 {
		s.Tables = append(s.Tables, Entry{Key: Groups, ID: s.GroupsID})
	}
	return &s.Manifest
}
