package partition

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// sweeper makes the directory agree with the metadata.
//
// A sweep has two halves. The first holds the segment list's lock, and deals with every name that a
// later segment could take. The second removes the other files without that lock, since freeing a
// large file is slow and would hold up a roll. The sweeper's own lock spans both.
type sweeper struct {
	segments *segmentList
	mu       sync.Mutex
}

// A sweep is what the first half leaves to the second.
type sweep struct {
	doomed  []string // These paths are to be removed.
	changed bool     // The directory needs a sync even if there are none.
	err     error
}

func (s *sweeper) sweep() error {
	return s.exclude(func() error { return s.segments.finishSweep(s.segments.beginSweep()) })
}

// exclude runs work while no sweep does.
func (s *sweeper) exclude(work func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return work()
}

func (l *segmentList) beginSweep() sweep {
	if !l.sweepNeeded.Load() {
		return sweep{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.checkFilesLocked() != nil {
		return sweep{} // It is not known which metadata a crash would leave.
	}
	return l.beginSweepLocked(l.current().Meta)
}

func (l *segmentList) beginSweepLocked(meta *logmeta.Meta) (s sweep) {
	l.retired = slices.DeleteFunc(l.retired, func(seg retiredSegment) bool { return !seg.Held() })
	l.sweepNeeded.Store(len(l.retired) > 0)
	l.heldSince.Store(0)
	if len(l.retired) > 0 {
		l.heldSince.Store(l.retired[0].since)
	}
	stillRead := make(map[int64]bool, len(l.retired))
	for _, seg := range l.retired {
		stillRead[seg.Base] = true
	}
	var files []string
	files, s.err = l.fs.List(l.dir)
	for _, file := range files {
		path := filepath.Join(l.dir, file)
		name, ok := segment.ParseName(file)
		generation, listed := meta.GenerationAt(name.Base)
		read := stillRead[name.Base]
		switch {
		case !ok, listed && name.Staged == 0, name.Staged > meta.Generation && l.rewriting:
			// It is no segment's file, or it is in use.
		case listed && name.Staged == generation: // It has been swapped in.
			s.changed = true
			if err := l.fs.Rename(path, filepath.Join(l.dir, name.Plain().String())); err != nil {
				l.sweepNeeded.Store(true)
				s.err = errors.Join(s.err, l.dropReplaced(name, read, err))
			}
		case name.Staged > meta.Generation || name.Base > meta.Active: // A failed swap or roll left it.
			s.changed = true
			s.err = errors.Join(s.err, vfs.Discard(l.fs, path))
		case !read:
			s.doomed = append(s.doomed, path)
		}
	}
	return s
}

// dropReplaced frees the old file's room when a swapped-in one cannot take its name. Windows
// renames no open file, so there the segment keeps its staged name until Close.
func (l *segmentList) dropReplaced(staged segment.Name, read bool, cause error) error {
	l.Logger.Debug("a cleaned segment keeps its staged name for now", "error", cause)
	if read {
		return nil
	}
	// A failed rename may yet have happened, and then the plain name is the only copy.
	if _, err := l.fs.Stat(filepath.Join(l.dir, staged.String())); err != nil {
		return errors.Join(cause, err)
	}
	return vfs.Discard(l.fs, filepath.Join(l.dir, staged.Plain().String()))
}

func (l *segmentList) finishSweep(s sweep) error {
	err := s.err
	for _, path := range s.doomed {
		err = errors.Join(err, vfs.Discard(l.fs, path))
	}
	if s.changed || len(s.doomed) > 0 {
		err = errors.Join(err, l.fs.SyncDir(l.dir))
	}
	if err != nil {
		l.sweepNeeded.Store(true)
	}
	return err
}

// MendIndexes rewrites the index files that readers found bad, or with thorough all that are. No
// swap may run beside it.
func (l *Log) MendIndexes(thorough bool) error {
	if l.roomIsShort() {
		return nil
	}
	v, err := l.Pin()
	if err != nil {
		return err
	}
	defer v.Release()
	for _, seg := range v.Segments[:len(v.Segments)-1] {
		wrote, err := seg.MendIndexes(thorough)
		if err != nil {
			return err
		}
		if wrote {
			l.segments.sweepNeeded.Store(true) // Retention may have removed the segment meanwhile.
			l.Logger.Warn("rebuilt a segment's indexes", "segment", seg.Path())
		}
	}
	return nil
}

// RemoveTornFiles removes the torn tails that were set aside at least so long ago.
func (l *Log) RemoveTornFiles(age time.Duration) error {
	files, err := l.fs.List(l.dir)
	var doomed []string
	for _, file := range files {
		ms, parseErr := strconv.ParseInt(file[strings.LastIndexByte(file, '.')+1:], 10, 64)
		if strings.HasPrefix(file, TornPrefix) && parseErr == nil && (age == 0 || settings.Apart(ms, l.now(), age)) {
			doomed = append(doomed, filepath.Join(l.dir, file))
		}
	}
	return l.segments.finishSweep(sweep{doomed: doomed, err: err})
}
