package state

import (
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// lookStep is how many records a follower applies between looks for a newer snapshot, which lets
// it drop its memtables.
const lookStep = 64 << 10

// catchUpProgress is what one CatchUp leaves for the next.
type catchUpProgress struct {
	behind   bool  // The source has changes that the state lacks.
	broken   bool  // A replay failed half way, so the memtable cannot be extended.
	lookedAt int64 // The memtables had this many records at the last look for a snapshot.
	sequence int64 // This numbers the newest snapshot seen.
}

// CatchUp applies what another process has written to the source.
func (m *Machine) CatchUp() error {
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
	return m.catchUpLocked(log, m.hasNewerSnapshotLocked)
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
		p.lookedAt = 0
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
	err := m.replayLocked(&draft, log.End)
	if err == nil {
		m.publishLocked(&draft)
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

// loadLocked builds the state from the newest snapshot that fits the log, and the records after it.
func (m *Machine) loadLocked() error {
	snapshot, err := m.openSnapshot()
	if err != nil {
		return err
	}
	defer snapshot.Release()
	log, err := m.source.Pin()
	if err != nil {
		return err
	}
	if old := m.Last(); old != nil && old.Set.Meta.ID != log.Meta.ID {
		log.Release()
		return m.errReplaced() // Opening the snapshot has looked at the files again.
	}
	ix, draft := &keyindex.Index{}, &State{End: log.Start()}
	if snapshot != nil && snapshot.Fits(log) {
		ix.Snapshot, draft.End, draft.ErasureEnd = snapshot, snapshot.End, snapshot.ErasureEnd
	} else if snapshot != nil {
		m.opts.Logger.Warn("the key snapshot is stale; rebuilding it from the log")
	}
	draft.ErasureEnd = log.Meta.Cleaning.ErasureEnd(draft.ErasureEnd)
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
	m.publishLocked(draft)
	return nil
}

// openSnapshot returns nil where there is none that can be read: it is only a cache.
func (m *Machine) openSnapshot() (*keyindex.Snapshot, error) {
	log, err := m.source.Pin()
	if err != nil {
		return nil, err
	}
	defer log.Release()
	snapshot, err := keyindex.OpenNewest(m.opts.Env.FS, log.Dir)
	if err != nil {
		m.opts.Logger.Warn("the key snapshot cannot be used; rebuilding it from the log", "error", err)
	}
	// A writer elsewhere may have made the snapshot from records that the source has not yet seen.
	if _, err := m.source.Refresh(); err != nil {
		snapshot.Release()
		return nil, err
	}
	return snapshot, nil
}

// hasNewerSnapshotLocked looks in the directory, if enough has changed since the last look.
func (m *Machine) hasNewerSnapshotLocked(log partition.Extent) bool {
	p, s := &m.progress, m.Last()
	ix := s.index.Load()
	records, _ := ix.Tail()
	if records-p.lookedAt < lookStep && log.SegmentSet == s.Set && !staleHints(ix, log.Meta) {
		return false
	}
	p.lookedAt = records
	if s.snapshot != nil {
		p.sequence = max(p.sequence, s.snapshot.Sequence)
	}
	newest, err := keyindex.Newest(m.opts.Env.FS, log.Dir)
	if err != nil || newest <= p.sequence {
		return false
	}
	p.sequence = newest
	return true
}

func (m *Machine) errReplaced() error {
	return fmt.Errorf("%w: table %s was dropped and made anew; open it again", errs.ErrClosed, m.opts.Name)
}
