// Package backup copies a store, or a Kafka broker's directory, into a new store.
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
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// Result says what a backup holds.
type Result struct {
	Partitions int
	Records    int64
	Bytes      int64 // of record batches
}

// Run copies every table of m as of one instant into the empty or missing dir. progress, which may
// be nil, hears how many of the source's bytes are done. After an error it removes what it wrote,
// and whatever it cannot remove refuses to open.
func Run(ctx context.Context, m *manager.Manager, dir string, progress func(done, total int64)) (Result, error) {
	if err := CheckDestination(dir); err != nil {
		return Result{}, err
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Result{}, err
	}
	b := &backup{env: m.Options().Env, dir: dir, fromBroker: m.Kind() == manager.Broker, progress: progress}
	if err := errors.Join(ctx.Err(), b.checkEmpty()); err != nil {
		return Result{}, err
	}
	c, err := takeCut(ctx, m)
	if err != nil {
		return Result{}, err
	}
	defer c.release()
	if err := b.write(ctx, c); err != nil {
		return Result{}, err
	}
	return b.result, nil
}

// CheckDestination returns ErrInvalid for a name by which people mean something other than a
// directory of that name. A backup there would succeed, and not be where they look for it.
func CheckDestination(dir string) error {
	switch {
	case dir == "":
		return fmt.Errorf("%w: the backup's directory has no name; give an empty or missing one", errs.ErrInvalid)
	case dir == "-":
		return fmt.Errorf("%w: a backup cannot go to standard output (-); give a directory, or ./- for one of that name",
			errs.ErrInvalid)
	case dir == "~" || strings.HasPrefix(dir, "~/"):
		return fmt.Errorf("%w: only a shell expands the ~ in %s; spell out the home directory, or give ./%[2]s for a directory of that name",
			errs.ErrInvalid, dir)
	}
	return vfs.CheckLocal(dir)
}

type backup struct {
	env        vfs.Env
	dir        string
	fromBroker bool

	progress    func(done, total int64)
	done, total int64
	result      Result
}

func (b *backup) checkEmpty() error {
	info, err := b.env.FS.Stat(b.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if !info.IsDir {
		return fmt.Errorf("%w: %s is a file; back up into an empty or missing directory", errs.ErrInvalid, b.dir)
	}
	names, err := b.env.FS.List(b.dir)
	if !vfs.Vacant(names) {
		return b.errTaken()
	}
	return err
}

func (b *backup) errTaken() error {
	return fmt.Errorf("%w: %s is not empty; back up into an empty or missing directory", errs.ErrInvalid, b.dir)
}

func (b *backup) write(ctx context.Context, c cut) error {
	lock, err := b.claim()
	if err != nil {
		return err
	}
	mf := new(manifest.Manifest)
	err = b.copyAll(ctx, c, mf)
	if err == nil {
		if err = manifest.Write(b.env.FS, b.dir, mf); err == nil || errors.Is(err, errs.ErrOutcomeUnknown) {
			_ = lock.Close() // The copy is whole, and the lock file holds nothing.
			return err
		}
	}
	b.discard(mf, lock)
	return err
}

// claim makes the directory this backup's. Its first file is an empty manifest, with which it
// cannot be mistaken for a store that has no tables.
func (b *backup) claim() (io.Closer, error) {
	fsys, path := b.env.FS, filepath.Join(b.dir, manifest.File)
	if err := vfs.MakeDir(fsys, b.dir); err != nil {
		return nil, err
	}
	created, err := fsys.Lock(path) // Unlike Create, this spares the file of whoever came first.
	if err != nil {
		return nil, err
	}
	if err := errors.Join(created.Close(), fsys.SyncDir(b.dir)); err != nil {
		return nil, err
	}
	lock, err := storedir.Lock(b.env, b.dir)
	if err != nil {
		return nil, err
	}
	info, err := fsys.Stat(path)
	if err == nil && info.Size > 0 {
		err = b.errTaken()
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return lock, nil
}

// copyAll adds to mf each table before it makes its directory.
func (b *backup) copyAll(ctx context.Context, c cut, mf *manifest.Manifest) error {
	if err := manifest.Write(b.env.FS, b.dir, &manifest.Manifest{Unfinished: true}); err != nil {
		return err
	}
	for _, p := range c {
		b.total += p.state.Set.Bytes()
	}
	for _, p := range c {
		log := p.state.Log()
		entry := manifest.Entry{Key: p.entry.Key, ID: log.Meta.ID}
		mf.Tables = append(mf.Tables, entry)
		// The name is taken only where letter case does not count, and that must be an error.
		if err := b.env.FS.Mkdir(entry.Dir(b.dir)); err != nil {
			return err
		}
		if err := b.copyLog(ctx, log, entry.Dir(b.dir)); err != nil {
			return err
		}
		p.release()
		b.result.Partitions++
	}
	b.advance(b.total)
	return errors.Join(ctx.Err(), b.env.FS.SyncDir(b.dir))
}

func (b *backup) advance(n int64) {
	b.done = min(b.done+n, b.total)
	if b.progress != nil {
		b.progress(b.done, b.total)
	}
}

// discard empties the directory as far as it can. The manifest goes last, so that what is left
// after a failure still refuses to open.
func (b *backup) discard(mf *manifest.Manifest, lock io.Closer) {
	fsys := b.env.FS
	var err error
	for _, entry := range mf.Tables {
		err = errors.Join(err, vfs.RemoveDir(fsys, entry.Dir(b.dir)))
	}
	err = errors.Join(err, lock.Close())
	for _, name := range []string{storedir.LockFile, storedir.OwnerFile, manifest.File + vfs.TempSuffix} {
		err = errors.Join(err, vfs.Discard(fsys, filepath.Join(b.dir, name)))
	}
	if err == nil && fsys.SyncDir(b.dir) == nil {
		_ = fsys.Remove(filepath.Join(b.dir, manifest.File)) // The caller has the first error to report.
	}
}
