package state

import (
	"slices"
	"sort"
	"sync"

	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

const (
	// A scan asks for vacancies, and makes one, only once it has passed so many deleted keys in a row.
	leastVacancy = 32
	// These bound the memory of a table's vacancies.
	maxVacancies    = 1024
	maxVacancyKey   = 1024
	keptVacancySets = 8
)

// vacancies remember the ranges in which scans have found only deleted keys, so that the next can jump over them.
//
// The index keeps a deleted key for as long as the log has its records. A queue, which scans for its first key
// and deletes it, would otherwise pass every job that it has ever done. A set of ranges is exact as of one
// offset, and a scan brings it up to its own by cutting out each key that has been given a value since.
type vacancies struct {
	mu    sync.Mutex
	sets  []vacancySet // They are oldest first. Older ones serve the scans of older states.
	found []vacancySet // Scans have reported these, and no set has them yet.
}

type vacancySet struct {
	start, end int64     // These are the log's.
	ranges     []vacancy // They are sorted, do not overlap, and never change.
}

// A vacancy is a range [from, to) in which no user's key has a value.
type vacancy struct{ from, to string }

// asOf returns the vacancies of s.
func (v *vacancies) asOf(s *State) vacancySet {
	const worthKeeping = 1024 // So many offsets are not gone through twice.
	return v.update(s, worthKeeping)
}

// mayHold reports whether a vacancy held a key when it was last brought up to date, which is quick to tell.
func (v *vacancies) mayHold(key string) (inside bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if n := len(v.sets); n > 0 {
		_, inside = v.sets[n-1].find(key)
	}
	return inside
}

// catchUp comes before a memtable goes, after which no set from before its end could be brought up to date.
func (v *vacancies) catchUp(s *State) { v.update(s, 0) }

// update returns the vacancies of s. Unless a later state's are known, it takes in what scans have found, and keeps
// the result if that was anything, or if it has gone through so many offsets.
func (v *vacancies) update(s *State, worthKeeping int64) vacancySet {
	v.mu.Lock()
	defer v.mu.Unlock()
	var old vacancySet
	for _, set := range v.sets {
		if set.precedes(s) {
			old = set
		}
	}
	set, n := old.advance(s), len(v.sets)
	if n > 0 && !v.sets[n-1].precedes(s) {
		return set
	}
	keep := len(old.ranges) > 0 && s.End-old.end >= worthKeeping
	v.found = slices.DeleteFunc(v.found, func(found vacancySet) bool {
		if !found.precedes(s) {
			return false
		}
		for _, vacant := range found.advance(s).ranges {
			set.add(vacant)
		}
		keep = true
		return true
	})
	switch {
	case keep && n > 0 && old.end == set.end:
		v.sets[n-1] = set
	case keep:
		v.sets = append(slices.Delete(v.sets, 0, max(n+1-keptVacancySets, 0)), set)
	}
	return set
}

// report notes a vacancy of s, which later states may have overtaken during the scan.
func (v *vacancies) report(s *State, vacant vacancy) {
	if max(len(vacant.from), len(vacant.to)) > maxVacancyKey {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	i := slices.IndexFunc(v.found, func(set vacancySet) bool { return set.end == s.End && set.start == s.Start() })
	if i < 0 {
		v.found = append(slices.Delete(v.found, 0, max(len(v.found)+1-keptVacancySets, 0)), vacancySet{start: s.Start(), end: s.End})
		i = len(v.found) - 1
	}
	v.found[i].add(vacant)
}

func (s vacancySet) precedes(state *State) bool {
	return s.end <= state.End && s.start <= state.Start()
}

// advance returns what is left of the set as of a later state. That is nothing once a memtable in between has gone.
func (s vacancySet) advance(state *State) vacancySet {
	set, shared := vacancySet{state.Start(), state.End, s.ranges}, true
	ok := len(s.ranges) == 0 || s.end == state.End || state.index.Load().EachValueIn(s.end, state.End, func(key []byte) {
		if i, inside := set.find(keyindex.AsString(key)); inside && !batch.Reserved(key) {
			if shared {
				set.ranges, shared = slices.Clone(set.ranges), false
			}
			set.cutOut(i, key)
		}
	})
	if !ok {
		set.ranges = nil
	}
	return set
}

// find returns the first range that ends after key, and whether it holds key.
func (s *vacancySet) find(key string) (int, bool) {
	i := sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i].to > key })
	return i, i < len(s.ranges) && s.ranges[i].from <= key
}

func (s *vacancySet) cutOut(i int, key []byte) {
	if len(key) > maxVacancyKey {
		s.ranges = slices.Delete(s.ranges, i, i+1)
		return
	}
	after := vacancy{string(key) + "\x00", s.ranges[i].to}
	s.ranges[i].to = after.from[:len(key)]
	if after.from < after.to && len(s.ranges) < maxVacancies {
		s.ranges = slices.Insert(s.ranges, i+1, after)
	}
	if s.ranges[i].from == s.ranges[i].to {
		s.ranges = slices.Delete(s.ranges, i, i+1)
	}
}

// add joins a vacancy with those that it overlaps.
func (s *vacancySet) add(v vacancy) {
	first, _ := s.find(v.from)
	after := first
	for ; after < len(s.ranges) && s.ranges[after].from <= v.to; after++ {
		v = vacancy{min(v.from, s.ranges[after].from), max(v.to, s.ranges[after].to)}
	}
	s.ranges = slices.Concat(s.ranges[:first], []vacancy{v}, s.ranges[after:])
	if len(s.ranges) > maxVacancies {
		victim := (first + maxVacancies/2) % len(s.ranges)
		s.ranges = slices.Delete(s.ranges, victim, victim+1)
	}
}

// A streak is the deleted keys that a scan of the present has passed since the last that had a value.
type streak struct {
	known *vacancySet // It is nil until it is needed.
	count int
	// A streak is leading if no key has a value between from, the scan's lower bound, and its first.
	leading bool
	from    string
	// These are the streak's first and last keys from leastVacancy on.
	first, last []byte
}

// pass notes a deleted key, and returns the vacancy that holds it, if it is time to ask and there is one.
func (k *streak) pass(s *State, key []byte) (vacancy, bool) {
	k.count++
	if k.count < leastVacancy {
		return vacancy{}, false
	}
	if k.count == leastVacancy {
		k.first = append(k.first[:0], key...)
	}
	k.last = append(k.last[:0], key...)
	return k.vacancyAt(s, keyindex.AsString(key))
}

func (k *streak) vacancyAt(s *State, key string) (vacancy, bool) {
	if k.known == nil {
		set := s.vacancies.asOf(s)
		k.known = &set
	}
	i, inside := k.known.find(key)
	if !inside {
		return vacancy{}, false
	}
	return k.known.ranges[i], true
}

// begin starts a streak at the lower bound of a scan that goes forward, and returns the first key that is worth
// seeking. So a queue's scan touches none of the runs that have only its old jobs.
func (k *streak) begin(s *State, from string) string {
	k.from, k.leading = from, true
	if s.vacancies.mayHold(from) {
		if vacant, ok := k.vacancyAt(s, from); ok {
			return vacant.to
		}
	}
	return from
}

// end follows the streak's last key. It leaves a vacancy if the scan has had to pass many.
func (k *streak) end(s *State) {
	if k.count >= 2*leastVacancy {
		low, high := string(k.first), string(k.last)
		if k.leading {
			low = k.from
		}
		s.vacancies.report(s, vacancy{min(low, high), max(low, high) + "\x00"})
	}
	k.count, k.leading = 0, false
}
