package partition

import (
	"errors"
	"path/filepath"
	"sync"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// maxRaces bounds how often one look at the log starts over because the writer changed it.
const maxRaces = 200

// errRaced means that the writer replaced files while they were being opened.
var errRaced = errors.New("the writer keeps replacing segments; try again")

// Follower reads a log that another process may be writing, and changes nothing.
//
// It opens the log by the inspection that begins recovery, and then polls the recovery point. If only
// the point's size has changed, it reads on in the active segment. After any other change it inspects
// again, and starts over if the writer replaced the metadata meanwhile.
type Follower struct {
	fs  vfs.FS
	dir string

	mu  sync.Mutex
	in  *inspection // its file belongs to set's active segment
	set *SegmentSet // nil after Close
}

// Follow opens the log in dir for reading.
func Follow(fsys vfs.FS, dir string) (*Follower, error) {
	f := &Follower{fs: fsys, dir: dir}
	if err := f.reload(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Pin implements Source.
func (f *Follower) Pin() (Extent, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.set == nil {
		return Extent{}, errClosed(f.dir)
	}
	f.set.Acquire()
	return Extent{f.set, f.in.end}, nil
}

// Refresh implements Source. Afterwards Pin has every write that was acknowledged before the call.
func (f *Follower) Refresh() (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.set == nil {
		return false, errClosed(f.dir)
	}
	set, end := f.set, f.in.end
	err := f.advance()
	if errors.Is(err, errRaced) || errors.Is(err, vfs.ErrGone) {
		err = f.reload()
	}
	return f.set != set || f.in.end != end, err
}

// advance reads on in the active segment. It is errRaced if more than that has changed.
func (f *Follower) advance() error {
	in := f.in
	data, err := logmeta.ReadRecoveryFile(f.fs, f.dir)
	if err != nil {
		return err
	}
	if in.point == nil {
		return errRaced // With no point to announce changes, only a new look can find them.
	}
	if data != in.pointBytes {
		p := logmeta.DecodeRecoveryPoint(data[:])
		if p == nil || p.CopyID != in.meta.CopyID || p.MetaVersion != in.meta.Version || p.WriterSession != in.point.WriterSession {
			return errRaced
		}
		in.point = p
		if p.Base == in.meta.Active {
			if err := in.readSynced(); err != nil {
				return err
			}
		}
		in.pointBytes = data
	}
	err = in.readAhead()
	f.set.Active().Publish(&in.tail)
	return err
}

// readAhead takes the batches above the point where they count as written: when the table does not
// sync each write, or when the writer is dead and its successor would keep them.
func (in *inspection) readAhead() error {
	tail, err := in.readUnsynced()
	if err != nil || tail.Size == in.tail.Size {
		return err
	}
	if s := &in.meta.Settings; s.SyncsEveryWrite() && in.point != nil {
		if alive, err := in.fs.Locked(filepath.Join(in.dir, WriterFile)); alive || err != nil {
			return errors.Join(err, in.checkSession())
		}
	}
	if err := in.checkSession(); err != nil {
		return err
	}
	in.tail, in.end = tail, max(in.end, tail.End)
	return nil
}

// checkSession is errRaced if a writer has started, or has taken a write back, since the point was read.
func (in *inspection) checkSession() error {
	data, err := logmeta.ReadRecoveryFile(in.fs, in.dir)
	if err != nil || data == in.pointBytes {
		return err
	}
	if p := logmeta.DecodeRecoveryPoint(data[:]); p == nil || in.point == nil || p.WriterSession != in.point.WriterSession {
		return errRaced
	}
	return nil
}

func (f *Follower) reload() (err error) {
	for range maxRaces {
		in := &inspection{fs: f.fs, dir: f.dir}
		if err = in.forReading(f.set); err == nil {
			old := f.set
			f.in, f.set = in, in.newSet(0)
			if old != nil {
				old.Release()
			}
			return nil
		}
		in.abandon()
		if !errors.Is(err, errRaced) {
			break
		}
	}
	return err
}

// forReading inspects beside a writer. A name gets another generation's file only after a commit,
// so what was opened is right if the metadata still lists it afterwards.
func (in *inspection) forReading(known *SegmentSet) error {
	if err := in.readHead(); err != nil {
		return err
	}
	if in.point != nil && in.point.MetaVersion < in.meta.Version {
		// A commit may depend on records synced since the point was read, as a trim does on the
		// cursors that it carried over.
		if data, err := logmeta.ReadRecoveryFile(in.fs, in.dir); err != nil {
			return err
		} else if data != in.pointBytes {
			return errRaced
		}
	}
	if known != nil && known.Meta.CopyID != in.meta.CopyID {
		known = nil
	}
	err := in.openSegments(known, in.fs.Open)
	if err == nil {
		err = in.readAhead()
	}
	if err == nil && in.point == nil {
		err = in.checkUnlisted()
	}
	now, metaErr := logmeta.Read(in.fs, in.dir)
	switch {
	case metaErr != nil:
		return metaErr
	case now.CopyID == in.meta.CopyID && now.Version == in.meta.Version:
		return err
	case err != nil || now.CopyID != in.meta.CopyID || !now.Lists(in.meta.Active, 0):
		return errRaced
	}
	for i := range in.meta.Closed {
		if sum := &in.meta.Closed[i]; known.Closed(sum) == nil && !now.Lists(sum.Base, sum.Generation) {
			return errRaced
		}
	}
	return nil
}

// Close implements Source.
func (f *Follower) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.set != nil {
		f.set.Release()
		f.set = nil
	}
	return nil
}
