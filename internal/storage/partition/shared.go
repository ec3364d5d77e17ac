package partition

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
)

// shared is what all parts of a Log have in common: its place, its options, and whether it has stopped.
type shared struct {
	Options
	fs  vfs.FS
	dir string

	refusal atomic.Pointer[error]
	watcher watcher
}

func (s *shared) now() int64 { return s.Env.Clock.Now().UnixMilli() }

// err returns why the log refuses changes, or nil.
func (s *shared) err() error {
	if err := s.refusal.Load(); err != nil {
		return *err
	}
	return nil
}

// stop makes the log refuse every later change, because cause, unless it is nil, leaves unknown
// what the disk holds. It returns the error for the call that met cause.
func (s *shared) stop(cause error) error {
	if cause == nil {
		return nil
	}
	// Later calls write nothing, so their error must not match ErrOutcomeUnknown.
	refusal := fmt.Errorf("%w: %s refuses writes since a failure (%s); check the disk, then reopen the store",
		errs.ErrReadOnly, s.dir, cause.Error())
	s.refuse(refusal, cause)
	if errors.Is(cause, errs.ErrOutcomeUnknown) {
		return cause
	}
	return fmt.Errorf("%w: %w; check the disk, then reopen the store", errs.ErrOutcomeUnknown, cause)
}

// refuse gives every later change an error, unless they have one already.
func (s *shared) refuse(refusal, cause error) {
	first := s.refusal.CompareAndSwap(nil, &refusal)
	if first {
		s.Logger.Error("the table refuses writes until it is reopened", "error", cause)
	}
}

// syncDir makes new files' names durable, before the metadata lists them. A failed sync stops the log,
// but a directory that could not even be opened has lost nothing.
func (s *shared) syncDir() error {
	dir, err := s.fs.OpenDir(s.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return s.stop(dir.Sync())
}

// roomIsShort reports whether a write that can wait would take room from the changes that free some.
func (s *shared) roomIsShort() bool { return s.RoomIsShort != nil && s.RoomIsShort() }

// markClosed makes every later change ErrClosed.
func (s *shared) markClosed() {
	closed := errClosed(s.dir)
	s.refusal.Store(&closed)
}

// report logs a failure that costs time or space, and no data.
func (s *shared) report(err error) {
	if err != nil {
		s.Logger.Warn("housekeeping failed, and will be tried again", "error", err)
	}
}
