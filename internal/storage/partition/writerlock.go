package partition

import (
	"context"
	"errors"
	"path/filepath"
	"time"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// The writer's lock tells followers that a batch beyond the recovery point is still being written. Between two
// writes there is none, so an idle log can give the lock up, to save its descriptor.

// lockAsWriterLocked waits out the followers that are testing the lock, each for an instant.
func (a *appender) lockAsWriterLocked() (err error) {
	const tries, pause = 2000, time.Millisecond
	if a.writerLock != nil {
		a.lockLease.Touch()
		return nil
	}
	a.lockLease.MakeRoom()
	for range tries {
		a.writerLock, err = a.fs.Lock(filepath.Join(a.dir, WriterFile))
		if !errors.Is(err, errs.ErrLocked) {
			break
		}
		_ = a.Env.Clock.Sleep(context.Background(), pause) // That context never ends.
	}
	if err == nil {
		a.lockLease.Take()
	}
	return err
}

// giveUpWriterLock keeps that of a log that has stopped, which may have left a write in doubt.
func (a *appender) giveUpWriterLock() {
	if !a.mu.TryLock() {
		return
	}
	defer a.mu.Unlock()
	if a.err() == nil {
		a.unlockAsWriterLocked()
	}
}

func (a *appender) unlockAsWriterLocked() {
	if a.writerLock != nil {
		_ = a.writerLock.Close() // The file holds nothing.
		a.writerLock = nil
		a.lockLease.End()
	}
}
