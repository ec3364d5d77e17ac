// Package standby makes a store out of shipments, and keeps what ties a store to an archive.
package standby

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/shipment"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// MarkerFile says that a directory has only what a Receiver put there. Opening it for writing removes it.
const MarkerFile = "foldlog.standby"

// Receiver applies shipments to a store's directory, whose lock it holds.
//
// It has two phases. At first the manifest says "unfinished", so nothing opens the store and nothing
// needs a sync: after a crash, the next receiver starts over. Once Publish has been called, readers
// follow the store, and a crash must leave every table as of one shipment. So each shipment is first
// saved whole in a journal, and whoever takes the lock next applies that again.
type Receiver struct {
	env      vfs.Env
	dir      string
	lock     io.Closer
	identity Identity
	tables   *tables
}

// What a directory can hold, to a receiver.
type contents int

const (
	vacant contents = iota
	unfinished
	following
)

// Open takes an empty or missing directory, or one that a receiver left unfinished. With resume it also
// takes a standby, and goes on from its position.
func Open(env vfs.Env, logger hclog.Logger, dir string, resume bool) (*Receiver, error) {
	// Look before locking, so that a directory that is refused is left as it was.
	found, err := inspect(env.FS, dir, resume)
	if err == nil && found == vacant {
		err = claim(env.FS, dir)
	}
	if err == nil {
		env, err = storedir.KeepOwner(env, dir)
	}
	if err != nil {
		return nil, err
	}
	lock, err := storedir.Lock(env, dir)
	if err != nil {
		return nil, err
	}
	r := &Receiver{env: env, dir: dir, lock: lock, tables: newTables(env, logger, dir)}
	found, err = inspect(env.FS, dir, resume)
	if err == nil && found == following {
		err = r.load()
	} else if err == nil {
		err = r.startOver()
	}
	if err != nil {
		return nil, errors.Join(err, r.tables.closeLogs(), lock.Close())
	}
	return r, nil
}

func inspect(fsys vfs.FS, dir string, resume bool) (contents, error) {
	if info, err := fsys.Stat(dir); vfs.Missing(err) {
		return vacant, nil
	} else if err == nil && !info.IsDir {
		return 0, fmt.Errorf("%w: %s is a file; give an empty or missing directory", errs.ErrInvalid, dir)
	}
	names, err := fsys.List(dir)
	if err != nil || vfs.Vacant(names) {
		return vacant, err
	}
	marked := slices.Contains(names, MarkerFile)
	others := slices.DeleteFunc(names, func(name string) bool {
		return name == manifest.File || name == storedir.LockFile || name == storedir.OwnerFile
	})
	info, err := fsys.Stat(filepath.Join(dir, manifest.File))
	if err == nil && info.Size == 0 && vfs.Vacant(slices.DeleteFunc(others, isEarlyFile)) {
		return unfinished, nil
	}
	if marked {
		mf, err := manifest.Read(fsys, dir)
		if err != nil || mf.Unfinished {
			return unfinished, err
		}
		if resume {
			return following, nil
		}
	}
	if resume {
		return 0, fmt.Errorf("%w: %s is neither empty nor a standby, which it stops being once it is opened for writing; "+
			"give an empty or missing directory", errs.ErrInvalid, dir)
	}
	return 0, fmt.Errorf("%w: %s is not empty; give an empty or missing directory", errs.ErrInvalid, dir)
}

// isEarlyFile reports whether a receiver makes a file while its manifest is still empty.
func isEarlyFile(name string) bool { return name == MarkerFile || name == manifest.File+vfs.TempSuffix }

// claim gives a directory an empty manifest, with which it cannot be mistaken for a store that has no tables.
func claim(fsys vfs.FS, dir string) error {
	if err := vfs.MakeDir(fsys, dir); err != nil {
		return err
	}
	created, err := fsys.Lock(filepath.Join(dir, manifest.File)) // Unlike Create, this spares the file of whoever came first.
	if err != nil {
		return err
	}
	return errors.Join(created.Close(), fsys.SyncDir(dir))
}

func (r *Receiver) path(name string) string { return filepath.Join(r.dir, name) }

// startOver leaves a marked, unfinished store without tables.
func (r *Receiver) startOver() error {
	fsys := r.env.FS
	r.identity = Identity{Store: r.env.NewID()}
	if _, err := fsys.Stat(r.path(MarkerFile)); err != nil {
		if err := cmp.Or(vfs.WriteFile(fsys, r.path(MarkerFile), nil), fsys.SyncDir(r.dir)); err != nil {
			return err
		}
	}
	if err := manifest.Write(fsys, r.dir, &manifest.Manifest{Unfinished: true}); err != nil {
		return err
	}
	return r.tables.removeAll()
}

// load takes up a standby where it was left.
func (r *Receiver) load() (err error) {
	r.identity, err = ReadIdentity(r.env.FS, r.dir)
	if err != nil {
		return err
	}
	if err := r.tables.load(); err != nil {
		return err
	}
	return r.replayJournal()
}

// Position is the last shipment that the store has.
func (r *Receiver) Position() Position { return r.identity.Origin }

// Published reports whether the store can be opened.
func (r *Receiver) Published() bool { return r.tables.published }

// Apply adds the shipment at a position. With whole it is a base, which has every table. If reading
// stream fails, a published store is as it was, and any other is empty again.
func (r *Receiver) Apply(at Position, whole bool, stream io.Reader) error {
	if r.Published() {
		if err := r.writeJournal(journalHead{at, whole}, stream); err != nil {
			return err
		}
		return r.replayJournal()
	}
	if err := r.tables.apply(shipment.NewReader(stream), whole); err != nil {
		r.identity.Origin = Position{}
		return errors.Join(err, r.tables.removeAll())
	}
	r.identity.Origin = at
	return nil
}

// Publish syncs what has been applied, and lets the store be opened.
func (r *Receiver) Publish() error {
	if err := r.tables.closeLogs(); err != nil {
		return err
	}
	if err := writeIdentity(r.env.FS, r.dir, r.identity); err != nil {
		return err
	}
	return r.tables.publish()
}

// Rest closes the logs, so that the caller may open them until its next call. It returns the tables,
// and those of them that have changed since the last Rest.
func (r *Receiver) Rest() (all, changed []manifest.Entry, _ error) {
	all = slices.Clone(r.tables.manifest.Tables)
	changed = slices.DeleteFunc(slices.Clone(all), func(e manifest.Entry) bool { return !r.tables.changed[e.Key] })
	clear(r.tables.changed)
	return all, changed, r.tables.closeLogs()
}

// Detach makes a published store an ordinary one, which no receiver resumes.
func (r *Receiver) Detach() error {
	for _, name := range []string{JournalFile + vfs.TempSuffix, MarkerFile} {
		if err := vfs.Discard(r.env.FS, r.path(name)); err != nil {
			return err
		}
	}
	return r.env.FS.SyncDir(r.dir)
}

// Close gives up the lock. If the store was never published, it also empties the directory as far as
// it can, and what is left refuses to open.
func (r *Receiver) Close() error {
	if r.Published() {
		return errors.Join(r.tables.closeLogs(), r.lock.Close())
	}
	fsys := r.env.FS
	err := errors.Join(r.tables.removeAll(), vfs.Discard(fsys, r.path(IdentityFile)))
	if err == nil {
		err = vfs.ReplaceFile(fsys, r.path(manifest.File), nil) // From here on, the next receiver needs no marker.
	}
	err = errors.Join(err, r.lock.Close())
	for _, name := range []string{MarkerFile, storedir.LockFile, storedir.OwnerFile, manifest.File} {
		if err == nil {
			err = cmp.Or(fsys.SyncDir(r.dir), vfs.Discard(fsys, r.path(name)))
		}
	}
	return err
}

func isStandby(fsys vfs.FS, dir string) (bool, error) {
	_, err := fsys.Stat(filepath.Join(dir, MarkerFile))
	if vfs.Missing(err) {
		return false, nil
	}
	return err == nil, err
}

// Promote makes a standby an ordinary store, after finishing the shipment that a crash interrupted. The
// caller holds the store's lock, and is about to write. It does nothing to any other store.
func Promote(env vfs.Env, logger hclog.Logger, dir string) error {
	if is, err := isStandby(env.FS, dir); !is {
		return err
	}
	r := &Receiver{env: env, dir: dir, tables: newTables(env, logger, dir)}
	if err := errors.Join(r.load(), r.tables.closeLogs()); err != nil {
		return fmt.Errorf("bringing the standby in %s to its last shipment: %w", dir, err)
	}
	logger.Info("the standby is now a store of its own", "shipment", r.identity.Origin.Seq)
	return r.Detach()
}
