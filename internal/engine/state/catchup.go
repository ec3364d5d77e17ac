package state

import (
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// lookStep is how many records a follower applies between looks for new runs, which let
// it drop its memtables.
const lookStep = 64 << 10

// catchUpProgress is what one CatchUp leaves for the next.
type catchUpProgress struct {
	behind   bool     // The source has changes that the state lacks.
	broken   bool     // A replay failed half way, so the memtable cannot be extended.
	lookedAt int64    // The log ended here at the last look for runs.
	layers   int      // The index had so many memtables then.
	runFiles []string // These were there.
}

// CatchUp applies what another process has written to the source.
func (m *Machine) CatchUp() error {
	if err := m.catchUp(); err != nil {
		return err
	}
	_ = m.MakeRoom(m.life) // Whoever reads next learns of the closing.
	return nil
}

func (m *Machine) catchUp() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.Closed(); err != nil {
		return err
	}
	p := &m.progress
	changed, err := m.source.Refresh()
	p.behind = p.behind || changed
	if err != nil || !p.behind {
		return err
	}
	log, err := m.source.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	if log.Meta.ID != m.Last().Set.Meta.ID {
		return m.errReplaced()
	}
	if log.Meta.Replica.Fill != logmeta.Complete {
		return nil // The state stays one that the topic really had.
	}
	return m.catchUpLocked(log, m.hasNewRunsLocked)
}

// SuspendPublishing keeps readers on the present state, while the log passes through states that the
// table never had. The index is not saved meanwhile.
func (m *Machine) SuspendPublishing() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.suspended.Store(true)
}

// Suspended reports whether publishing is suspended.
func (m *Machine) Suspended() bool { return m.suspended.Load() }

// ResumePublishing shows readers all that the log now has. No index may be saved beside it.
func (m *Machine) ResumePublishing() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	log, err := m.source.Pin()
	if err != nil {
		return err
	}
	defer log.Release()
	err = m.catchUpLocked(log, func(partition.Extent) bool { return false })
	m.suspended.Store(err != nil)
	m.opts.OnIndexDue()
	return err
}

// catchUpLocked extends the state to log's end if it can, unless preferLoading says otherwise.
func (m *Machine) catchUpLocked(log partition.Extent, preferLoading func(partition.Extent) bool) (err error) {
	p := &m.progress
	if p.broken || !m.Last().leadsTo(log) || preferLoading(log) {
		err = m.loadLocked()
	} else {
		err = m.extendLocked(log)
	}
	p.behind, p.broken = err != nil, err != nil
	return err
}

// leadsTo reports whether applying the rest of log to s gives log's state.
func (s *State) leadsTo(log partition.Extent) bool {
	meta := s.Set.Meta
	if log.Meta.Predates(meta) {
		return false // An older copy of the files has been put back, with records that s never had.
	}
	return meta.CopyID == log.Meta.CopyID && log.Holds(meta.Lineage.At(s.End), s.End) && !log.Meta.Cleaning.MayMissDelete(s.End)
}

func (m *Machine) extendLocked(log partition.Extent) error {
	draft := *m.Last()
	if log.SegmentSet != draft.Set {
		log.Acquire()
		draft.pinnedFiles = newPinnedFiles(&m.opts, log.SegmentSet, draft.index.Load())
	}
	trimmedUnread := log.Start() > draft.End
	err := m.replayLocked(&draft, log.End)
	if err == nil {
		m.publishLocked(&draft, trimmedUnread)
	} else if draft.pinnedFiles != m.Last().pinnedFiles {
		draft.Release()
	}
	return err
}

// replayLocked applies the log from a draft's end up to end.
func (m *Machine) replayLocked(draft *State, end int64) error {
	log := partition.Extent{SegmentSet: draft.Set, End: end}
	for r := partition.NewReader(draft.End); ; {
		more, err := r.Fill(log)
		if more {
			err = m.applyLocked(draft, r)
		} else if err == nil {
			draft.End = end
		}
		if !more || err != nil {
			return err
		}
	}
}

// loadLocked builds the state from the runs that fit the log, and the records after them.
func (m *Machine) loadLocked() error {
	runs, err := m.openRuns()
	if err != nil {
		return err
	}
	defer keyindex.Release(runs)
	log, err := m.source.Pin()
	if err != nil {
		return err
	}
	if old := m.Last(); old != nil && old.Set.Meta.ID != log.Meta.ID {
		log.Release()
		return m.errReplaced() // Opening the runs has looked at the files again.
	}
	if old := m.Last(); old != nil && m.opts.Poll != nil && !log.Holds(old.Set.Meta.Lineage.At(old.End), old.End) {
		m.opts.deadlines.sightings.Store(nil) // They would judge the new records that take the old ones' offsets.
	}
	ix, draft := &keyindex.Index{Runs: keyindex.Chain(runs, log)}, &State{End: log.Start(), vacancies: new(vacancies)}
	if n := len(ix.Runs); n > 0 {
		draft.End, draft.ErasureEnd = ix.Runs[n-1].End, ix.Runs[n-1].ErasureEnd
	} else if slices.ContainsFunc(runs, func(r *keyindex.Run) bool { return r.End > log.Start() }) {
		m.opts.Logger.Warn("the key index is stale; rebuilding it from the log")
	}
	p := &m.progress
	p.lookedAt, p.layers = log.End, 1
	for _, r := range runs {
		if !slices.Contains(p.runFiles, r.Name) {
			p.runFiles = append(p.runFiles, r.Name)
		}
	}
	draft.ErasureEnd, draft.PlainFrom = log.Meta.Cleaning.ErasureEnd(draft.ErasureEnd), draft.End
	draft.pinnedFiles = newPinnedFiles(&m.opts, log.SegmentSet, ix.Freeze(draft.End, log.Meta.Generation))
	if m.opts.Observer != nil {
		m.opts.Observer.Restore(log.Meta)
	}
	if err := m.replayLocked(draft, log.End); err != nil {
		draft.Release()
		return err
	}
	m.erasedAt.Store(0)
	if draft.ErasurePending() {
		m.erasedAt.Store(longAgo)
	}
	m.publishLocked(draft, true)
	return nil
}

// openRuns returns those that can be read: they are only a cache.
func (m *Machine) openRuns() ([]*keyindex.Run, error) {
	log, err := m.source.Pin()
	if err != nil {
		return nil, err
	}
	defer log.Release()
	var known []*keyindex.Run
	if last := m.Last(); last != nil {
		known = last.index.Load().Runs
	}
	runs, err := keyindex.OpenAll(m.opts.Env.FS, log.Dir, known, func(err error) {
		m.opts.Logger.Warn("part of the key index cannot be used; rebuilding it from the log", "error", err)
	})
	if err != nil {
		return nil, err
	}
	// A writer elsewhere may have made a run from records that the source has not yet seen.
	if _, err := m.source.Refresh(); err != nil {
		keyindex.Release(runs)
		return nil, err
	}
	return runs, nil
}

// hasNewRunsLocked looks in the directory, if enough has changed since the last look.
func (m *Machine) hasNewRunsLocked(log partition.Extent) bool {
	p, s := &m.progress, m.Last()
	layers := len(s.index.Load().Memtables)
	if log.End-p.lookedAt < lookStep && log.SegmentSet == s.Set && layers <= p.layers {
		return false
	}
	p.lookedAt, p.layers = log.End, layers
	names, err := m.opts.Env.FS.List(log.Dir)
	if err != nil {
		return false
	}
	before := p.runFiles
	p.runFiles = slices.DeleteFunc(names, func(name string) bool { return !keyindex.IsRunFile(name) })
	return slices.ContainsFunc(p.runFiles, func(name string) bool { return !slices.Contains(before, name) })
}

func (m *Machine) errReplaced() error {
	return fmt.Errorf("%w: table %s was dropped and made anew; open it again", errs.ErrClosed, m.opts.Name)
}
