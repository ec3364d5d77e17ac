package partition

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Sweep makes the directory agree with the metadata: it gives swapped-in files their plain names,
// and removes those of segments that are gone and no longer read. It can be repeated at any time.
func (l *Log) Sweep() error {
	l.sweepMu.Lock()
	defer l.sweepMu.Unlock()
	if !l.untidy.Load() {
		return nil
	}
	l.metaMu.Lock()
	if l.Err() != nil {
		l.metaMu.Unlock()
		return nil // It is not known which metadata a crash would leave.
	}
	doomed, changed, err := l.survey(l.set.Load().Meta)
	l.metaMu.Unlock()
	// Freeing a large file is slow, and would hold up a roll. No later segment takes these names.
	return l.remove(doomed, changed, err)
}

// sweep is Sweep for a holder of metaMu.
func (l *Log) sweep(meta *Meta) error {
	if !l.untidy.Load() {
		return nil
	}
	return l.remove(l.survey(meta))
}

// survey needs metaMu. It deals with every name that a later segment could take, and returns the
// other files that are to go.
func (l *Log) survey(meta *Meta) (doomed []string, changed bool, err error) {
	l.retired = slices.DeleteFunc(l.retired, func(s *segment.Segment) bool { return !s.Held() })
	l.untidy.Store(len(l.retired) > 0)
	files, err := l.fs.List(l.dir)
	for _, file := range files {
		path := filepath.Join(l.dir, file)
		name, ok := segment.ParseName(file)
		generation, listed := meta.generationAt(name.Base)
		read := slices.ContainsFunc(l.retired, func(s *segment.Segment) bool { return s.Base == name.Base })
		switch {
		case !ok, listed && name.Staged == 0, name.Staged > meta.Generation && l.staging:
		case listed && name.Staged == generation:
			renameErr := l.fs.Rename(path, filepath.Join(l.dir, name.Plain().String()))
			changed = true
			if renameErr != nil {
				l.untidy.Store(true)
				err = errors.Join(err, l.dropReplaced(name, read, renameErr))
			}
		case name.Staged > meta.Generation || name.Base > meta.Active:
			changed, err = true, errors.Join(err, vfs.Discard(l.fs, path))
		case !read:
			doomed = append(doomed, path)
		}
	}
	return doomed, changed, err
}

// dropReplaced frees the old file's room when a swapped-in one cannot take its name. Windows
// renames no open file, so there the segment keeps its staged name until Close.
func (l *Log) dropReplaced(staged segment.Name, read bool, cause error) error {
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

func (l *Log) remove(doomed []string, changed bool, err error) error {
	for _, path := range doomed {
		err = errors.Join(err, vfs.Discard(l.fs, path))
	}
	if changed || len(doomed) > 0 {
		err = errors.Join(err, l.fs.SyncDir(l.dir))
	}
	if err != nil {
		l.untidy.Store(true)
	}
	return err
}

// MendIndexes rewrites the index files that readers found bad, or with thorough all that are. No
// swap may run beside it.
func (l *Log) MendIndexes(thorough bool) error {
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
			l.untidy.Store(true) // Retention may have removed the segment meanwhile.
			l.Logger.Warn("rebuilt a segment's indexes", "segment", seg.Path())
		}
	}
	return nil
}

// DropTails removes the torn tails that were set aside at or before a time in milliseconds.
func (l *Log) DropTails(before int64) error {
	files, err := l.fs.List(l.dir)
	var doomed []string
	for _, file := range files {
		ms, parseErr := strconv.ParseInt(file[strings.LastIndexByte(file, '.')+1:], 10, 64)
		if strings.HasPrefix(file, TornPrefix) && parseErr == nil && ms <= before {
			doomed = append(doomed, filepath.Join(l.dir, file))
		}
	}
	return l.remove(doomed, false, err)
}
