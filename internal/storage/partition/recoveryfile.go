package partition

import (
	"errors"
	"path/filepath"
	"sync"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// recoveryFile keeps a log's recovery point, in memory and in its file.
type recoveryFile struct {
	*shared

	mu    sync.Mutex
	point logmeta.RecoveryPoint
	file  vfs.File // It is nil until open succeeds, which on a full disk may be after the log has opened.
	held  vfs.File
	holds int
}

// open opens the file, after replacing one that is missing, damaged or another copy's, and writes
// the point.
func (r *recoveryFile) open() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file == nil {
		if err := r.replaceIfBadLocked(); err != nil {
			return err
		}
		file, err := r.fs.Edit(filepath.Join(r.dir, logmeta.RecoveryFile))
		if err != nil {
			return err
		}
		r.file = file
		r.watch(&r.watcher.recovery, filepath.Join(r.dir, logmeta.RecoveryFile))
	}
	err := r.point.WriteNext(r.file)
	if errors.Is(err, budget.ErrUnavailable) {
		return err
	}
	return r.stop(err)
}

// hold comes before a change that the point will have to follow, so that a lack of descriptors cannot come
// between them. Unless it fails, unhold must follow.
func (r *recoveryFile) hold() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds == 0 {
		if err := budget.Hold(r.file); err != nil {
			r.refuseIfGone(err)
			return err
		}
		r.held = r.file
	}
	r.holds++
	return nil
}

func (r *recoveryFile) unhold() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holds--
	if r.holds == 0 {
		budget.Unhold(r.held)
	}
}

func (r *recoveryFile) replaceIfBadLocked() error {
	data, err := logmeta.ReadRecoveryFile(r.fs, r.dir)
	if err != nil {
		return err
	}
	if p := logmeta.DecodeRecoveryPoint(data[:]); p != nil && p.CopyID == r.point.CopyID {
		return nil
	}
	r.Logger.Warn("the recovery point was missing or damaged, and is written anew")
	return logmeta.WriteRecoveryPoint(r.fs, r.dir, &r.point)
}

// update edits the point and writes it, without a sync. A failure stops the log, because followers
// would no longer learn of its changes.
func (r *recoveryFile) update(edit func(*logmeta.RecoveryPoint)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	edit(&r.point)
	if r.file == nil {
		return nil
	}
	return r.stop(r.point.WriteNext(r.file))
}

// sync makes the point durable. It does not hold the lock meanwhile, so as not to delay a metadata update.
func (r *recoveryFile) sync() error {
	r.mu.Lock()
	file := r.file
	r.mu.Unlock()
	return r.stop(file.Sync())
}

func (r *recoveryFile) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.file != nil {
		_ = r.file.Close() // The point may lag, so nothing is lost with it.
		r.file = nil
	}
}
