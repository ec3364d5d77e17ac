package state

import (
	"github.com/foldlog/foldlog/internal/format/batch"
)

// RetainedStart returns where retention would have the log start, at a time in milliseconds.
//
// Cursors never expire: a trim writes those below it again, at the log's end. So they must not drive
// retention, or an idle table would copy them for ever, and push its keys out. Their bytes do not count,
// and segments that hold nothing else stay.
func (s *State) RetainedStart(now int64) (int64, error) {
	log := s.Log()
	if log.RetainedStart(now, nil) == s.Start() {
		return s.Start(), nil
	}
	bytes, cursors := make([]int64, len(s.Set.Segments)), make([]int64, len(s.Set.Segments))
	err := s.Cursors(func(r batch.Record) {
		i := s.Set.Find(r.Offset)
		bytes[i] += batch.SizeOf(&r)
		cursors[i]++
	})
	if err != nil {
		return s.Start(), err
	}
	start := log.RetainedStart(now, bytes)
	for i, seg := range s.Set.Summaries() {
		if seg.Base < start && (seg.Records > cursors[i] || cursors[i] == 0) {
			return start, nil
		}
	}
	return s.Start(), nil
}
