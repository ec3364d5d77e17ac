package table

import (
	"cmp"
	"math"
	"time"

	"github.com/foldlog/foldlog/internal/engine/state"
)

// Visit does the short steps of a table that is not being written. If it then has no other work, it returns the
// time in milliseconds until which it will have none.
func (t *Table) Visit() (until int64, idle bool) {
	began := t.now()
	err := cmp.Or(t.Step(JobExpire), t.Step(JobRetain))
	if _, due := t.Assess(); due || err != nil || !t.role.atRest() {
		return 0, false
	}
	if err := cmp.Or(t.Step(JobIndex), t.Step(JobSweep)); err != nil || !t.role.atRest() {
		return 0, false
	}
	return min(nextWork(t.states.Last(), began), t.role.nextExpiry()), true
}

// atRest reports whether closing would cut no long work short.
func (w *writer) atRest() bool {
	return len(w.compaction.running) == 0 && !w.opts.Reserve.Short() && w.indexer.AtRest() && w.nextExpiry() > w.now()
}

// nextExpiry returns when the table must be open for its next deadline. Only a check opens it, so that is one
// interval before.
func (w *writer) nextExpiry() int64 {
	lead := w.opts.CheckInterval.Milliseconds()
	return max(w.reaper.awaited.Load(), math.MinInt64+lead) - lead
}

// nextWork returns the first time, from a given one on, at which retention or the cleaner may judge s differently.
func nextWork(s *state.State, from int64) int64 {
	next, set := int64(math.MaxInt64), &s.Set.Settings
	consider := func(ms int64, after time.Duration) {
		if at := ms + after.Milliseconds(); after != 0 && at >= from {
			next = min(next, at)
		}
	}
	consider(from, set.MaxCompactionLag) // Torn writes that were set aside have that long.
	for _, seg := range s.Set.Summaries() {
		if seg.Size == 0 {
			continue
		}
		consider(seg.MaxTime, set.RetentionTime)
		consider(seg.MaxTime-1, set.MinCompactionLag)
		consider(seg.Horizon-1, time.Millisecond)
		if set.MaxCompactionLag > 0 {
			consider(seg.FirstTime, set.MaxCompactionLag)
			consider(seg.Born, set.MaxCompactionLag)
			consider(seg.Born-set.MinCompactionLag.Milliseconds(), set.MaxCompactionLag)
		}
	}
	return next
}
