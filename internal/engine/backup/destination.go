package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// CheckDestination returns ErrInvalid for a name by which people mean something other than a
// directory of that name. A backup there would succeed, and not be where they look for it.
func CheckDestination(dir string) error {
	switch {
	case dir == "":
		return fmt.Errorf("%w: the directory has no name; give an empty or missing one", errs.ErrInvalid)
	case dir == "-":
		return fmt.Errorf("%w: - stands for a stream, and a directory is needed here; give ./- for one of that name", errs.ErrInvalid)
	case dir == "~" || strings.HasPrefix(filepath.ToSlash(dir), "~/"):
		return fmt.Errorf("%w: only a shell expands the ~ in %s; spell out the home directory, or give ./%[2]s for a directory of that name",
			errs.ErrInvalid, dir)
	}
	return vfs.CheckLocal(dir)
}

// A destination is a directory that becomes a store. It refuses to open until it is whole.
type destination struct {
	env  vfs.Env
	dir  string
	verb string         // Errors use it for what the caller is doing: "back up" or "restore".
	logs []manifest.Key // These are the directories that it may have made.
}

// newDestination checks that dir is empty or missing, and changes nothing.
func newDestination(env vfs.Env, dir, verb string) (*destination, error) {
	if err := CheckDestination(dir); err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	d := &destination{env: env, dir: dir, verb: verb}
	return d, d.checkEmpty()
}

func (d *destination) checkEmpty() error {
	info, err := d.env.FS.Stat(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !info.IsDir {
		return fmt.Errorf("%w: %s is a file; give an empty or missing directory", errs.ErrInvalid, d.dir)
	}
	names, err := d.env.FS.List(d.dir)
	if !vfs.Vacant(names) {
		return d.errTaken()
	}
	return err
}

func (d *destination) errTaken() error {
	return fmt.Errorf("%w: %s is not empty; %s into an empty or missing directory", errs.ErrInvalid, d.dir, d.verb)
}

// fill calls write, which makes the logs and returns their manifest, and commits that. After an
// error it removes what it can.
func (d *destination) fill(write func() (*manifest.Manifest, error)) error {
	lock, err := d.claim()
	if err != nil {
		return err
	}
	mf := &manifest.Manifest{Unfinished: true}
	err = manifest.Write(d.env.FS, d.dir, mf)
	if err == nil {
		mf, err = write()
	}
	if err == nil {
		err = d.env.FS.SyncDir(d.dir)
	}
	if err == nil {
		err = manifest.Write(d.env.FS, d.dir, mf)
		if err == nil || errors.Is(err, errs.ErrOutcomeUnknown) {
			_ = lock.Close() // The copy is whole, and the lock file holds nothing.
			return err
		}
	}
	d.discard(lock)
	return err
}

// claim makes the directory this backup's. Its first file is an empty manifest, with which it
// cannot be mistaken for a store that has no tables.
func (d *destination) claim() (io.Closer, error) {
	fsys, path := d.env.FS, filepath.Join(d.dir, manifest.File)
	if err := vfs.MakeDir(fsys, d.dir); err != nil {
		return nil, err
	}
	created, err := fsys.Lock(path) // Unlike Create, this spares the file of whoever came first.
	if err != nil {
		return nil, err
	}
	if err := errors.Join(created.Close(), fsys.SyncDir(d.dir)); err != nil {
		return nil, err
	}
	lock, err := storedir.Lock(d.env, d.dir)
	if err != nil {
		return nil, err
	}
	info, err := fsys.Stat(path)
	if err == nil && info.Size > 0 {
		err = d.errTaken()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// discard empties the directory as far as it can. The manifest goes last, so that what is left
// after a failure still refuses to open.
func (d *destination) discard(lock io.Closer) {
	fsys := d.env.FS
	var err error
	for _, key := range d.logs {
		err = errors.Join(err, vfs.RemoveDir(fsys, d.logDir(key)))
	}
	err = errors.Join(err, lock.Close())
	for _, name := range []string{storedir.LockFile, storedir.OwnerFile, manifest.File + vfs.TempSuffix} {
		err = errors.Join(err, vfs.Discard(fsys, filepath.Join(d.dir, name)))
	}
	if err == nil && fsys.SyncDir(d.dir) == nil {
		_ = fsys.Remove(filepath.Join(d.dir, manifest.File)) // The caller has the first error to report.
	}
}

func (d *destination) logDir(key manifest.Key) string { return manifest.Entry{Key: key}.Dir(d.dir) }

func (d *destination) beginLog(key manifest.Key) error {
	d.logs = append(d.logs, key)
	// The name is taken only where letter case does not count, and that must be an error.
	return d.env.FS.Mkdir(d.logDir(key))
}

func (d *destination) writeSegment(ctx context.Context, key manifest.Key, from *segmentSource) (segment.Summary, error) {
	var out *segment.Writer
	err := from.each(ctx, func(b batch.Batch) (err error) {
		if out == nil {
			out, err = segment.NewWriter(d.env.FS, d.logDir(key), from.tracker(b))
			if err != nil {
				return err
			}
		}
		from.advance(b.Size())
		return out.Append(b)
	})
	if out == nil {
		return segment.Summary{}, err
	}
	if err != nil {
		out.Abandon()
		return segment.Summary{}, err
	}
	return out.Summary, out.Finish()
}

func (d *destination) finishLog(key manifest.Key, meta *logmeta.Meta) error {
	return partition.Create(d.env, d.logDir(key), meta)
}
