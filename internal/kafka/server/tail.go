package server

import (
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/engine/state"
)

// loneEmptyVersion is the first version of Fetch whose clients can all read a response that holds
// nothing but an empty batch. kafka-go, which stops at 10, would start over from offset 0.
const loneEmptyVersion = 11

// hiddenTail remembers the last run of offsets that reached the end of a log with nothing to show.
// A client below loneEmptyVersion cannot be moved past such a run, so it asks for it again and again.
// What is hidden stays hidden, unless the log is cut back, which its lineage tells.
type hiddenTail struct{ last atomic.Pointer[hiddenRun] }

type hiddenRun struct {
	from, until int64
	epoch       uint64 // that wrote the offset before until
}

// skip returns the first offset from offset on that may have something to show.
func (h *hiddenTail) skip(s *state.State, offset int64) int64 {
	run := h.last.Load()
	if run == nil || offset < run.from || offset >= run.until || !s.Set.Meta.Lineage.Holds(run.epoch, run.until, s.End) {
		return offset
	}
	return run.until
}

// note says that s has nothing to show from an offset on.
func (h *hiddenTail) note(s *state.State, from int64) {
	h.last.Store(&hiddenRun{from, s.End, s.Set.Meta.Lineage.At(s.End)})
}
