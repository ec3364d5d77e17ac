package partition

import (
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Entry is a batch to append, and afterwards where it went.
type Entry struct {
	Batch    batch.Batch
	Position int64 // in its segment
}

// maxRunBytes bounds the buffer in which batches are joined for one write.
const maxRunBytes = 4 << 20

// CheckSize returns ErrTooLarge if the settings, with defaults, do not allow a batch of size bytes.
func CheckSize(s *settings.Settings, size int64) error {
	name, limit := "max.message.bytes (MaxBatchBytes)", s.MaxBatchBytes
	if s.SegmentBytes < limit {
		name, limit = "segment.bytes (SegmentBytes)", s.SegmentBytes
	}
	if size > limit {
		return fmt.Errorf("%w: a batch of %d bytes is over %s, which is %d; split it, or raise the limit",
			errs.ErrTooLarge, size, name, limit)
	}
	return nil
}

// Append gives the batches the next offsets and writes them, with one sync if the settings call
// for it. It returns how many are in the log. The rest are not, unless the error is ErrOutcomeUnknown.
func (l *Log) Append(entries []Entry) (int, error) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	end := l.End()
	for _, e := range entries {
		e.Batch.Place(end)
		end = e.Batch.NextOffset()
	}
	return l.append(entries)
}

// AppendAt is Append for batches that have their offsets, which may leave gaps. After the last
// one the log ends at end, if that is further.
func (l *Log) AppendAt(entries []Entry, end int64) (int, error) {
	l.appendMu.Lock()
	defer l.appendMu.Unlock()
	if err := l.ready(); err != nil {
		return 0, err
	}
	next := l.End()
	for _, e := range entries {
		if err := segment.CheckOrder(e.Batch, next, true); err != nil {
			return 0, fmt.Errorf("%w: %w", errs.ErrInvalid, err)
		}
		e.Batch.Place(e.Batch.BaseOffset())
		next = e.Batch.NextOffset()
	}
	if !l.set.Load().Meta.Gaps {
		if err := l.Commit(func(m *Meta) { m.Gaps = true }); err != nil {
			return 0, err
		}
	}
	n, err := l.append(entries)
	if err == nil && end > next {
		err = l.write(nil, &l.tail, end)
	}
	return n, err
}

func (l *Log) append(entries []Entry) (int, error) {
	if err := l.ready(); err != nil {
		return 0, err
	}
	for done := 0; done < len(entries); {
		next := l.tail
		run := l.gather(entries[done:], &next)
		if len(run) == 0 {
			if err := l.rollFor(entries[done].Batch); err != nil {
				return done, err
			}
			continue
		}
		if err := l.write(run, &next, next.End); err != nil {
			return done, err
		}
		done += len(run)
	}
	return len(entries), nil
}

// ready needs appendMu. It finishes what opening left for the first write.
func (l *Log) ready() error {
	if err := l.Err(); err != nil {
		return err
	}
	if l.torn {
		if err := l.finishRecovery(); err != nil {
			return err
		}
	}
	if l.ownEpoch || l.SuppliedLineage {
		return nil
	}
	// An epoch must not start beyond what a power cut would leave.
	if err := l.syncTail(); err != nil {
		return err
	}
	epoch := Epoch{l.Env.NewID(), l.End()}
	err := l.Commit(func(m *Meta) { m.Lineage = m.Lineage.Extend(epoch, m.Start) })
	l.ownEpoch = err == nil
	return err
}

// gather returns the first entries that go into the active segment, and adds them to t.
func (l *Log) gather(entries []Entry, t *segment.Tracker) []Entry {
	set := l.set.Load()
	if t.Size == 0 {
		t.Interval, t.Born = set.Settings.IndexInterval, l.Env.Clock.Now().UnixMilli()
	}
	for i := range entries {
		b := entries[i].Batch
		if ShouldRoll(&t.Summary, b, &set.Settings, set.Meta.Dice) || i > 0 && t.Size+b.Size()-l.tail.Size > maxRunBytes {
			return entries[:i]
		}
		entries[i].Position = t.Size
		t.Add(b)
	}
	return entries
}

func (l *Log) join(run []Entry) []byte {
	if len(run) == 1 {
		return run[0].Batch
	}
	l.buf = l.buf[:0]
	for _, e := range run {
		l.buf = append(l.buf, e.Batch...)
	}
	return l.buf
}

// write puts a run at the tail, syncs if that is due, and only then shows it to readers. next and
// end describe the segment and the log with it.
func (l *Log) write(run []Entry, next *segment.Tracker, end int64) error {
	if err := l.Err(); err != nil {
		return err
	}
	s, data := &l.set.Load().Settings, l.join(run)
	l.allocated = max(l.allocated, next.Size)
	if _, err := l.file.WriteAt(data, l.tail.Size); err != nil {
		return l.takeBack(err)
	}
	l.appended += int64(len(data))
	l.unsynced += next.Records - l.tail.Records
	if !l.SuppliedLineage && (s.SyncsEveryWrite() || s.FlushRecords > 0 && l.unsynced >= s.FlushRecords) {
		l.zeroAhead(len(data), next.Size, s.SegmentBytes)
		if err := l.rehearse(run, next.Size); err != nil {
			return err
		}
		if err := l.syncTo(next, end); err != nil {
			return err
		}
	} else {
		l.mark(&l.unsyncedSince)
		l.noteBacklog(next.Size)
	}
	l.mark(&l.uncheckedSince)
	l.tail = *next
	l.active.Publish(next)
	l.end.Store(end)
	return nil
}

// rehearse sets the disk to work on a lone batch, if the owner has something to do with it meanwhile.
func (l *Log) rehearse(run []Entry, size int64) error {
	if l.Rehearsal == nil || len(run) != 1 {
		return nil
	}
	work := l.Rehearsal(run[0])
	if work == nil {
		return nil
	}
	err := l.startWriteback(l.file, size)
	if err == nil {
		work()
	}
	return err
}

// takeBack durably removes what a failed write left, so that its error means "not written".
func (l *Log) takeBack(cause error) error {
	if err := l.file.Truncate(l.tail.Size); err != nil {
		return l.stop(errors.Join(cause, err))
	}
	l.allocated = l.tail.Size
	if err := l.syncTo(&l.tail, l.End()); err != nil {
		return errors.Join(err, cause)
	}
	if !l.set.Load().Settings.SyncsEveryWrite() {
		// A follower may have read some of it, and must not take other records for those.
		l.ownEpoch = false
		_ = l.movePoint(func(p *Point) { p.Life = l.Env.NewID() }) // A failure stops the log.
	}
	return cause
}

// Zeros ahead of small writes spare each sync the file system's journal. They grow with what has
// been written since opening, so that a quiet table wastes no room.
const (
	maxSmallWrite = 64 << 10
	minZeros      = 16 << 10
	maxZeros      = 1 << 20
)

var zeros [maxZeros]byte

func (l *Log) zeroAhead(written int, size, segmentBytes int64) {
	n := min(l.appended, maxZeros, segmentBytes-size)
	if written > maxSmallWrite || size < l.allocated || n < minZeros {
		return
	}
	l.allocated = size + n
	if _, err := l.file.WriteAt(zeros[:n], size); err != nil && l.file.Truncate(size) == nil {
		l.allocated = size // The disk is nearly full, and the room is better used for records.
	}
}

// cutZeros needs appendMu, and everything synced.
func (l *Log) cutZeros() error {
	if l.allocated == l.tail.Size {
		return nil
	}
	return l.cutAtTail()
}

// cutAtTail makes the file durably end with its last batch.
func (l *Log) cutAtTail() error {
	if l.allocated != l.tail.Size {
		if err := l.file.Truncate(l.tail.Size); err != nil {
			return err
		}
		l.allocated = l.tail.Size
	}
	return l.stop(l.file.Sync())
}
