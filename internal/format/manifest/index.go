package manifest

// An index answers lookups without a pass over a manifest's tables.
type index struct {
	entries map[Key]Entry
	several map[string]bool
	onDisk  map[string]int // It counts the tables of each disk, and has those of dropped tables too.
}

func newIndex(m *Manifest) *index {
	ix := &index{entries: make(map[Key]Entry, len(m.Tables)), several: map[string]bool{}, onDisk: map[string]int{}}
	for _, e := range m.Dropped {
		ix.onDisk[e.Disk] = 0
	}
	ix.add(m.Tables)
	return ix
}

func (ix *index) add(entries []Entry) {
	for _, e := range entries {
		if _, listed := ix.entries[e.Key]; !listed {
			ix.entries[e.Key] = e
		}
		if e.Partition != 0 {
			ix.several[e.Name] = true
		}
		ix.onDisk[e.Disk]++
	}
}
