package partition

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// replicaFlushInterval stands in for a replica's flush settings: it fetches again what it loses.
const replicaFlushInterval = time.Second

// Replica is what a log that copies a partition of a Kafka topic knows of it.
type Replica struct {
	TopicID    [16]byte `msgpack:"topic_id"`
	Partitions int      `msgpack:"partitions"` // of the topic
	Fill       Fill     `msgpack:"fill"`
	// LevelAt is a time in milliseconds. No tombstone that the log lacks, and needs, had been
	// through the broker's cleaner by then.
	LevelAt int64 `msgpack:"level_at"`
}

// IsZero reports whether the log is no replica.
func (r Replica) IsZero() bool { return r == Replica{} }

// Fill says whether a replica's records make a state that its topic really had.
type Fill uint8

// The values of Fill.
const (
	Whole   Fill = iota
	Patchy       // it has skipped overwritten records, and has yet to reach those that replaced them
	Loading      // it started empty, and has yet to reach the topic's end
	Void         // it is being emptied
)

// ReplicaEpoch is the lineage id of a leader epoch, or with -1 of the time before any. It is the
// same on every machine.
func ReplicaEpoch(topic uint32, leaderEpoch int32) uint64 {
	return uint64(topic)<<32 | uint64(uint32(leaderEpoch+1))
}

// LeaderEpoch is the inverse of ReplicaEpoch.
func LeaderEpoch(id uint64) int32 { return int32(uint32(id)) - 1 }

// sharesTopic reports whether the log is a replica, and id is an epoch of its partition.
func (m *Meta) sharesTopic(id uint64) bool {
	return !m.Replica.IsZero() && id>>32 == m.Lineage[0].ID>>32
}

// flushInterval is the longest that an append waits for its sync, or zero for no limit.
func (l *Log) flushInterval(s *settings.Settings) time.Duration {
	if l.SuppliedLineage {
		return replicaFlushInterval
	}
	return s.FlushInterval
}

// Vacate is the first half of rebuilding a replica: it retires every segment, and leaves the log
// Void. No cleaning may run beside it.
func (l *Log) Vacate() error {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.Commit(func(m *Meta) { m.Replica.Fill = Void }); err != nil {
		return err
	}
	// A name that no segment has had, so that the refill is free to take any that one has.
	base, instance := l.End()+1, l.Env.NewID()
	if err := l.roll(base); err != nil {
		return err
	}
	err := l.Commit(func(m *Meta) {
		m.Instance, m.Start, m.Closed, m.Cleaning = instance, base, nil, Cleaning{}
	})
	if err != nil {
		return err
	}
	return l.movePoint(func(p *Point) {
		p.Instance = instance
		p.reach(&l.tail.Summary, base)
	})
}

// Refill is the second half: it removes the retired files, read or not, and starts the log anew at
// an offset, together with edit. Windows refuses while a reader has one of them mapped.
func (l *Log) Refill(start int64, edit func(*Meta)) error {
	l.sweepMu.Lock()
	defer l.sweepMu.Unlock()
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	files, err := l.fs.List(l.dir)
	for _, file := range files {
		if name, ok := segment.ParseName(file); ok && name.Base != l.tail.Base {
			err = errors.Join(err, vfs.Discard(l.fs, filepath.Join(l.dir, file)))
		}
	}
	if err != nil {
		return err
	}
	// The commit also makes the removals durable, before any of those names is used again.
	if err := l.Commit(func(m *Meta) { m.Start = start }); err != nil {
		return err
	}
	if start != l.tail.Base {
		if err := l.roll(start); err != nil {
			return err
		}
	}
	return l.Commit(edit)
}
