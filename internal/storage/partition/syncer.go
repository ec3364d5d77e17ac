package partition

import (
	"sync"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// writebackStep is how many unsynced bytes gather before the disk is set to work on them. Otherwise
// a roll, which must sync, would keep writers waiting for a whole segment.
const writebackStep = 4 << 20

// A tail is the active segment as of one append.
type tail struct {
	segment.Tracker
	file   vfs.File
	logEnd int64 // It lies beyond the last batch where a replica has skipped offsets.
}

// syncer makes the active segment durable, and moves the recovery point after it.
//
// Its lock is held across each sync, so that two never overlap. That matters because a failed sync
// may mark pages clean that never reached the disk, and another sync would then succeed over them.
// For the same reason any failure stops the log. It has a lock of its own so that a sync by interval
// does not hold up appends.
type syncer struct {
	*shared
	recovery *recoveryFile

	// These tell Flush what is due, and need no lock.
	unsynced, uncheckpointed pendingSince
	backlog                  atomic.Pointer[backlog]

	mu      sync.Mutex
	synced  tail            // This is what the last sync covered.
	indexed segment.Summary // This is what the index files hold.
}

// A backlog is the first part of a file, which is written and ready for the disk.
type backlog struct {
	file vfs.File
	size int64
}

// markPending notes that work for Flush is waiting, unless some already is.
func (s *syncer) markPending(since *pendingSince) {
	if !since.isSet() {
		since.set(s.Env.Clock.Now())
		notify(s.OnUnflushed)
	}
}

// noteUnsynced notes a write that was not synced, and that took a file from one size to another.
func (s *syncer) noteUnsynced(file vfs.File, from, to int64) {
	s.markPending(&s.unsynced)
	if to/writebackStep > from/writebackStep {
		s.backlog.Store(&backlog{file, to - to%writebackStep})
		notify(s.OnUnflushed)
	}
}

// startWriteback sets the disk to work on the first bytes of a file. It can fail as a sync does.
func (s *syncer) startWriteback(file vfs.File, size int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if file != s.synced.file {
		return nil // A roll has synced it.
	}
	return s.stop(file.StartWriteback(size))
}

// covers reports whether t is durable. It waits for a sync that is under way.
func (s *syncer) covers(t *tail) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.coversLocked(t)
}

func (s *syncer) coversLocked(t *tail) bool {
	return t.file != s.synced.file || t.Size <= s.synced.Size && t.logEnd <= s.synced.logEnd
}

// sync is for the appender, which has written t and writes nothing more until this returns.
func (s *syncer) sync(t *tail) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.err(); err != nil {
		return s.stop(err) // A sync beside this write failed, and may have taken its pages.
	}
	if err := s.syncLocked(t); err != nil {
		return err
	}
	s.unsynced.clear()
	return nil
}

// syncBeside is sync for a tail that appends may have left behind by now.
func (s *syncer) syncBeside(t tail) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.err(); err != nil || s.coversLocked(&t) {
		return err
	}
	defer s.markPending(&s.uncheckpointed)
	return s.syncLocked(&t)
}

func (s *syncer) syncLocked(t *tail) error {
	if err := s.recovery.hold(); err != nil {
		s.markPending(&s.unsynced)
		return err
	}
	defer s.recovery.unhold()
	began := s.Env.Clock.Now()
	if err := t.file.Sync(); err != nil {
		return s.stop(err)
	}
	if s.OnSync != nil {
		s.OnSync(s.Env.Clock.Now().Sub(began))
	}
	s.synced = *t
	return s.recovery.update(func(p *logmeta.RecoveryPoint) { p.Advance(&t.Summary, t.logEnd) })
}

// checkpoint saves the indexes of what is synced, and syncs the recovery point. The index files are
// a cache that a checksum guards, so they are synced only when they are final.
func (s *syncer) checkpoint(final bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkFiles(); err != nil || !final && s.indexed == s.synced.Summary {
		return err
	}
	if err := s.recovery.hold(); err != nil {
		s.markPending(&s.uncheckpointed)
		return err
	}
	defer s.recovery.unhold()
	saved := s.saveIndexesLocked(final)
	if saved {
		err := s.recovery.update(func(p *logmeta.RecoveryPoint) {
			p.Advance(&s.indexed, s.synced.logEnd)
			p.Checkpoint = s.indexed
		})
		if err != nil {
			return err
		}
	}
	return s.recovery.sync()
}

// saveIndexesLocked reports whether the index files now describe all that is synced.
func (s *syncer) saveIndexesLocked(sync bool) bool {
	if s.roomIsShort() {
		return false
	}
	err := s.synced.SaveIndexes(s.fs, s.dir, false, &s.indexed, sync)
	s.report(err)
	s.indexed = s.synced.Summary
	if err != nil {
		s.indexed = segment.Summary{}
	}
	return err == nil
}

// roll saves the final indexes of the active segment, which must be synced, and calls replace with
// whether that worked. No sync runs meanwhile. It then goes on with the tail that replace returns.
func (s *syncer) roll(replace func(indexed bool) (tail, error)) (tail, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next, err := replace(s.saveIndexesLocked(true))
	if err != nil {
		return tail{}, err
	}
	s.synced, s.indexed = next, segment.Summary{}
	s.markPending(&s.uncheckpointed)
	return next, nil
}

// close runs closeFiles while no sync or checkpoint does.
func (s *syncer) close(closeFiles func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	closeFiles()
	s.recovery.close()
}
