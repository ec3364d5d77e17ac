package partition

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// watcher knows which files a log is writing. A write to a file that has lost its name succeeds, and is
// lost; and the directory may by then be another writer's, whose files a roll or a sweep would destroy.
type watcher struct {
	mu                       sync.Mutex // It is held while looking, so that a roll cannot come between.
	active, recovery, writer vfs.Watched
	segment                  *segment.Segment // This is the active one.
}

// watch notes the file that one of the watcher's fields stands for. Where it cannot look, it watches nothing.
func (s *shared) watch(field *vfs.Watched, path string) {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	*field, _ = vfs.Watch(s.fs, path)
}

func (s *shared) watchActive(active *segment.Segment) {
	s.watcher.mu.Lock()
	defer s.watcher.mu.Unlock()
	s.watcher.active, _ = vfs.Watch(s.fs, active.Path())
	s.watcher.segment = active
}

// checkFiles stops the log if one of its files has gone, and returns why it refuses changes, or nil.
func (s *shared) checkFiles() error {
	if err := s.err(); err != nil {
		return err
	}
	w := &s.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	outcomes := []error{
		w.active.Check(s.fs, w.segment.Size()), w.recovery.Check(s.fs, 0), w.writer.Check(s.fs, 0),
		vfs.CheckExists(s.fs, filepath.Join(s.dir, logmeta.File)),
	}
	if s.CheckStore != nil {
		outcomes = append(outcomes, s.CheckStore())
	}
	for _, err := range outcomes {
		s.refuseIfGone(err)
	}
	return s.err()
}

func (s *shared) refuseIfGone(err error) {
	if errors.Is(err, vfs.ErrGone) {
		s.refuse(fmt.Errorf("%w: %w, so recent writes may be lost; see what became of it, then reopen the store", errs.ErrReadOnly, err), err)
	}
}

// checkFilesLocked is checkFiles, and also stops the log if other metadata has been put in place of its own.
func (l *segmentList) checkFilesLocked() error {
	if err := l.checkFiles(); err != nil {
		return err
	}
	l.refuseIfGone(l.metaFile.Check(l.fs, filepath.Join(l.dir, logmeta.File), func() (bool, error) {
		own := l.current().Meta
		found, err := logmeta.Read(l.fs, l.dir)
		return err == nil && found.CopyID == own.CopyID && found.Version == own.Version && slices.Equal(found.Lineage, own.Lineage), err
	}))
	return l.err()
}

// CheckFiles is Err, after a look at whether the files that the log writes still have their names.
func (l *Log) CheckFiles() error {
	l.segments.mu.Lock()
	defer l.segments.mu.Unlock()
	return l.segments.checkFilesLocked()
}
