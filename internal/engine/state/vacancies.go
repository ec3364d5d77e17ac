package state

import (
	"slices"
	"sort"
	"sync"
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
	mu   sync.Mutex
	sets []vacancySet // They are oldest first. Older ones serve the scans of older states.
}

type vacancySet struct {
	start, end int64     // These are the log's.
	ranges     []vacancy // They are sorted, do not overlap, and never change.
}

// A vacancy is keys in [from, to) of which none has a value.
type vacancy struct{ from, to string }

// asOf returns the vacancies of s.
func (v *vacancies) asOf(s *State) vacancySet {
	const worthKeeping = 1024 // So many offsets are not gone through twice.
	old, ok := v.newestBefore(s)
	set, shared := vacancySet{s.Start(), s.End, old.ranges}, true
	ok = ok && s.index.Load().EachValueIn(old.end, s.End, func(key []byte) {
		if i, inside := set.find(key); inside {
			if shared {
				set.ranges, shared = slices.Clone(set.ranges), false
			}
			set.cutOut(i, key)
		}
	})
	if !ok {
		set.ranges = nil
	} else if s.End-old.end >= worthKeeping {
		v.keep(set)
	}
	return set
}

// catchUp comes before a memtable goes, after which no set from before its end could be brought up to date.
func (v *vacancies) catchUp(s *State) {
	if set := v.asOf(s); len(set.ranges) > 0 {
		v.keep(set)
	}
}

func (v *vacancies) newestBefore(s *State) (vacancySet, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, set := range slices.Backward(v.sets) {
		if set.end <= s.End && set.start <= s.Start() {
			return set, true
		}
	}
	return vacancySet{}, false
}

func (v *vacancies) keep(set vacancySet) {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch n := len(v.sets); {
	case n > 0 && v.sets[n-1].end == set.end:
		v.sets[n-1] = set
	case n == 0 || v.sets[n-1].end < set.end:
		v.sets = append(slices.Delete(v.sets, 0, max(n+1-keptVacancySets, 0)), set)
	}
}

// find returns the first range that ends after key, and whether it holds key.
func (s *vacancySet) find(key []byte) (int, bool) {
	i := sort.Search(len(s.ranges), func(i int) bool { return s.ranges[i].to > string(key) })
	return i, i < len(s.ranges) && s.ranges[i].from <= string(key)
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
	if max(len(v.from), len(v.to)) > maxVacancyKey {
		return
	}
	first, _ := s.find([]byte(v.from))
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
	// These are the streak's first and last keys from leastVacancy on.
	first, last []byte
}

// pass notes a deleted key, and returns the vacancy that holds it, if it is time to ask and there is one.
func (k *streak) pass(s *State, key []byte) (vacancy, bool) {
	k.count++
	if k.count < leastVacancy {
		return vacancy{}, false
	}
	if k.known == nil {
		set := s.vacancies.asOf(s)
		k.known = &set
	}
	if k.count == leastVacancy {
		k.first = append(k.first[:0], key...)
	}
	k.last = append(k.last[:0], key...)
	i, inside := k.known.find(key)
	if !inside {
		return vacancy{}, false
	}
	return k.known.ranges[i], true
}

// end follows the streak's last key. It leaves a vacancy if the scan has had to pass many.
func (k *streak) end(s *State) {
	if k.count >= 2*leastVacancy {
		low, high := string(k.first), string(k.last)
		k.known.add(vacancy{min(low, high), max(low, high) + "\x00"})
		s.vacancies.keep(*k.known)
	}
	k.count = 0
}
