package partition

import (
	"sync/atomic"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

const (
	// checkpointInterval is how long the recovery point goes unsynced, and so how much of the active
	// segment an opening after a crash reads.
	checkpointInterval = 3 * time.Second
	// replicaFlushInterval stands in for a replica's flush settings.
	replicaFlushInterval = time.Second
)

// pendingSince is the time since when some work has waited, if any has.
type pendingSince struct{ at atomic.Pointer[time.Time] }

func (p *pendingSince) isSet() bool      { return p.at.Load() != nil }
func (p *pendingSince) set(at time.Time) { p.at.Store(&at) }
func (p *pendingSince) clear()           { p.at.Store(nil) }

// left returns how much longer the work may wait, of a limit that is zero for none. That is zero
// where nothing will be due, and negative once it is. A clock that has stepped back makes it due.
func (p *pendingSince) left(clock vfs.Clock, limit time.Duration) time.Duration {
	began := p.at.Load()
	if began == nil || limit == 0 {
		return 0
	}
	if waited := clock.Now().Sub(*began); waited >= 0 && waited < limit {
		return limit - waited
	}
	return -1
}

// Flush does the sync and the checkpoint that are due. It returns how long until the next is, or
// zero if nothing waits; OnUnflushed then tells when something does.
func (l *Log) Flush() (time.Duration, error) {
	set, s, clock := l.segments.current(), l.syncer, l.Env.Clock
	if set == nil || l.err() != nil {
		return 0, nil
	}
	interval := set.Settings.FlushInterval
	if l.Replica {
		interval = replicaFlushInterval
	}
	ready := s.backlog.Swap(nil)
	if ready != nil {
		if err := s.startWriteback(ready.file, ready.size); err != nil {
			return 0, err
		}
	}
	if s.unsynced.left(clock, interval) < 0 {
		if err := l.Sync(); err != nil {
			return 0, err
		}
	}
	if s.uncheckpointed.left(clock, checkpointInterval) < 0 {
		if err := l.checkpoint(); err != nil {
			return 0, err
		}
	}
	wait := s.uncheckpointed.left(clock, checkpointInterval)
	if sync := s.unsynced.left(clock, interval); sync != 0 && (wait == 0 || sync < wait) {
		wait = sync
	}
	if wait < 0 {
		return time.Nanosecond, nil
	}
	return wait, nil
}

func (l *Log) checkpoint() error {
	s := l.syncer
	s.uncheckpointed.clear()
	if s.unsynced.isSet() {
		s.markPending(&s.uncheckpointed) // What is not yet synced needs a checkpoint of its own.
	}
	if l.appender.recoveryPending.Load() {
		return l.err()
	}
	return s.checkpoint(false)
}
