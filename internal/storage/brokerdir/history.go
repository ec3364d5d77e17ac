package brokerdir

import (
	"fmt"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// reindexAfter is the fewest new offsets for which a reader builds its key index anew.
const reindexAfter = 1 << 20

// lineage has an epoch for each leader of the topic, so it is the same in every process, and on
// every replica that has the same batches. Its first epoch vouches for no record.
func (s *survey) lineage() logmeta.Lineage {
	epochs := readOldestEpoch(s.fs, s.dir) // Retention may have taken all of its batches.
	noted := len(epochs) > 0
	for _, f := range s.log {
		if noted && len(f.epochs) > 0 && f.epochs[0].number <= epochs[0].number {
			epochs = nil
		}
		noted = noted && len(f.epochs) == 0
		epochs = append(epochs, f.epochs...)
	}
	lineage := logmeta.Lineage{{ID: idOf(s.key)}}
	for _, e := range slices.CompactFunc(epochs, func(a, b leaderEpoch) bool { return a.number == b.number }) {
		id := xxhash.Sum64String(fmt.Sprintln(s.key, s.topicID, e.number, s.rewrites))
		lineage = append(lineage, logmeta.Epoch{ID: id, First: max(e.first, lineage[len(lineage)-1].First)})
	}
	return lineage
}

// relate fills in the parts of next's metadata that depend on the view before it.
func (s *survey) relate(next partition.Extent) {
	meta, before := next.Meta, partition.Extent{SegmentSet: s.set, End: s.end}
	continues := false
	if s.set != nil {
		meta.Version, meta.CopyID = before.Meta.Version+1, before.Meta.CopyID
		continues = meta.Start >= before.Start() && next.Holds(before.Meta.Lineage.At(before.End), before.End)
	}
	if continues && s.cut {
		s.rewrites++
		meta.Lineage, continues = s.lineage(), false
	}
	if !continues || s.needsNewIndex(next) {
		meta.CopyID, s.indexedEnd = meta.CopyID+1, next.End
	}

	holeEnd := s.holeEnd()
	if holeEnd > meta.Start {
		meta.Cleaning.NoteOverwritesRemoved(s.overwritesBound())
	}
	var tombstonesEnd int64
	switch {
	case continues:
		tombstonesEnd = s.removedSince(before, next, holeEnd)
	case holeEnd > meta.Start:
		// Any hole may have been a tombstone. The checkpoint rises with each pass of the cleaner, so a
		// reader that resumes is told even of a pass that made no higher hole.
		tombstonesEnd = max(holeEnd, s.now.cleaned)
	}
	meta.Cleaning.AssumeTombstonesRemoved(min(tombstonesEnd, next.End))
}

// needsNewIndex reports whether a reader should start over. Its key index is never saved, and only
// so forgets what retention and cleaning took.
func (s *survey) needsNewIndex(next partition.Extent) bool {
	if s.topicID == "" && s.generation > s.set.Meta.Generation {
		return true // Nothing tells a cleaned segment from that of another topic of this name.
	}
	var records int64
	for _, f := range s.log {
		records += f.tracker.Records
	}
	return next.End-s.indexedEnd > max(records, reindexAfter)
}

// holeEnd returns one above the last offset that may have lost its record, or 0.
func (s *survey) holeEnd() (end int64) {
	for i, f := range s.log {
		if i > 0 && s.log[i-1].tracker.End < f.seg.Base {
			end = f.seg.Base
		}
		end = max(end, f.holeEnd)
	}
	return end
}

// overwritesBound bounds the offsets and times of the records for whose sake others were dropped: a cleaner
// looks at every segment but the active one. Holes in that one were copied from another replica.
func (s *survey) overwritesBound() (end, latest int64) {
	latest = math.MinInt64
	for i, f := range s.log {
		end = f.seg.Base
		if i < len(s.log)-1 || f.holeEnd > 0 {
			end, latest = f.tracker.End, max(latest, f.tracker.MaxTime)
		}
	}
	return end, latest
}

// removedSince returns next's DeleteFloor. Where the files of both views can be compared, a pass that
// took no tombstone costs no reader a gap.
func (s *survey) removedSince(before, next partition.Extent, holeEnd int64) int64 {
	removedEnd := before.Meta.Cleaning.DeleteFloor()
	if holeEnd > max(before.End, next.Start()) {
		return max(holeEnd, removedEnd+1)
	}
	for _, f := range slices.Backward(s.files) {
		if next.Segments[next.Find(f.seg.Base)] == f.seg {
			continue
		}
		from, to := max(f.seg.Base, next.Start()), min(f.tracker.End, before.End)
		if lost := lastLostTombstone(before, next, from, to); lost >= 0 {
			// It must rise, or a reader whose floor is the old value would not notice.
			return max(lost+1, removedEnd+1)
		}
	}
	return removedEnd
}

// lastLostTombstone returns the offset of the last tombstone in [from, to) that only before has, or
// -1. It assumes the worst of what it cannot read.
func lastLostTombstone(before, next partition.Extent, from, to int64) int64 {
	had, err := tombstones(before, from, to)
	if err != nil {
		return to - 1
	}
	if len(had) == 0 {
		return -1
	}
	kept, _ := tombstones(next, from, to)
	for _, offset := range slices.Backward(had) {
		if _, ok := slices.BinarySearch(kept, offset); !ok {
			return offset
		}
	}
	return -1
}

func tombstones(v partition.Extent, from, to int64) (offsets []int64, err error) {
	v.End = to
	err = v.Each(from, func(r *partition.Reader) bool {
		if r.Key != nil && r.Value == nil {
			offsets = append(offsets, r.Offset)
		}
		return true
	})
	return offsets, err
}
