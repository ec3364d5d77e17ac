package manager

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// catalog is the manifest of a store that this process writes, and the making and removing of the
// directories that it lists.
//
// Replacing the manifest commits both. A table's files are made before it is listed, and are removed
// after it has been listed as dropped, so a crash leaves nothing that the manifest does not explain.
type catalog struct {
	place
	disks *disks

	mu      sync.Mutex
	list    *manifest.Writer
	file    vfs.Owned
	closing []string // These names are dropped, and their tables are still closing.
	stopped error    // This is why the manifest must not change any more.
}

// tables returns the listed partitions. The caller must not change them.
func (c *catalog) tables() []manifest.Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Manifest().Tables
}

func (c *catalog) find(key manifest.Key) (manifest.Entry, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Manifest().Find(key)
}

func (c *catalog) hasSeveral(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.list.Manifest().HasSeveral(name)
}

// check returns why the manifest must not change, or nil. Once the store's lock or its manifest has
// gone, another writer may have the directory.
func (c *catalog) check() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkLocked()
}

func (c *catalog) checkLocked() error {
	if c.stopped != nil {
		return c.stopped
	}
	if err := cmp.Or(c.disks.checkHeld(c.disks.own), c.checkOwnLocked()); errors.Is(err, vfs.ErrGone) {
		c.disks.lost.Store(&err)
		c.stopped = fmt.Errorf("%w: %w; see what became of the store in %s, then reopen it", errs.ErrReadOnly, err, c.dir)
		c.logger.Error("the store refuses writes until it is reopened", "error", err)
	}
	return c.stopped
}

// checkOwnLocked returns vfs.ErrGone if a manifest of other tables has been put in place of the store's.
func (c *catalog) checkOwnLocked() error {
	return c.file.Check(c.fs, filepath.Join(c.dir, manifest.File), func() (bool, error) {
		found, err := manifest.Read(c.fs, c.dir)
		sameTable := func(a, b manifest.Entry) bool { return a.Key == b.Key && a.ID == b.ID }
		return err == nil && slices.EqualFunc(found.Tables, c.list.Manifest().Tables, sameTable), err
	})
}

// saveLocations writes a manifest whose disks storedir.Locate has found elsewhere.
func (c *catalog) saveLocations() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.writeLocked(c.list)
}

// updateLocked replaces the manifest with an edited copy.
func (c *catalog) updateLocked(edit func(*manifest.Manifest)) error {
	next := c.list.Manifest().Clone()
	edit(next)
	return c.writeLocked(manifest.NewWriter(next))
}

// writeLocked replaces the manifest with list and more tables.
func (c *catalog) writeLocked(list *manifest.Writer, more ...manifest.Entry) error {
	if err := c.checkLocked(); err != nil {
		return err
	}
	c.disks.own.reserve.Cover(list.SizeWith(more))
	err := c.disks.own.reserve.Lend(func() error { return list.Write(c.fs, c.dir, more) })
	if err == nil {
		c.list = list
		c.file.Note(c.fs, filepath.Join(c.dir, manifest.File))
	} else if errors.Is(err, errs.ErrOutcomeUnknown) {
		c.stopped = fmt.Errorf("%w: the store in %s makes and drops no table since a failure (%s); check the disk, then reopen it",
			errs.ErrReadOnly, c.dir, err.Error())
	}
	return err
}

// A newLog is a partition that is to be made.
type newLog struct {
	key  manifest.Key
	meta *logmeta.Meta
}

// create is createAll for one partition.
func (c *catalog) create(key manifest.Key, meta *logmeta.Meta) (manifest.Entry, error) {
	made, err := c.createAll([]newLog{{key, meta}})
	if err != nil {
		return manifest.Entry{}, err
	}
	return made[0], nil
}

// createAll makes the partitions' files and then lists them together. A crash in between leaves empty
// logs that the next attempt replaces.
func (c *catalog) createAll(logs []newLog) (made []manifest.Entry, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.checkLocked(); err != nil {
		return nil, err
	}
	for _, l := range logs {
		entry, err := c.makeFilesLocked(l.key, l.meta, made)
		if err != nil {
			for _, unlisted := range made {
				c.report(c.removeFiles(unlisted))
			}
			return nil, err
		}
		made = append(made, entry)
	}
	return made, c.writeLocked(c.list, made...)
}

// makeFilesLocked makes an empty log, on the disk that has the fewest tables, with those that are not yet listed.
func (c *catalog) makeFilesLocked(key manifest.Key, meta *logmeta.Meta, unlisted []manifest.Entry) (manifest.Entry, error) {
	entry := manifest.Entry{Key: key, ID: meta.ID}
	if key != manifest.Groups {
		entry.Disk = c.disks.emptiest(c.list, unlisted)
	}
	err := c.finishDropsLocked()
	if slices.ContainsFunc(c.list.Manifest().Dropped, func(e manifest.Entry) bool { return sameDir(e.Key, key) }) {
		return entry, fmt.Errorf("the files of the dropped table %s cannot be removed yet; close its views and try again: %w", key, err)
	}
	for _, disk := range c.disks.forNew {
		if err := c.checkVacantLocked(manifest.Entry{Key: key, Disk: disk}); err != nil {
			return entry, err
		}
	}
	if err := c.checkNoStoreLocked(entry.Disk); err != nil {
		return entry, err
	}
	dir := entry.Dir(c.dir)
	if err := vfs.MakeDir(c.fs, filepath.Dir(dir)); err != nil {
		return entry, err
	}
	disk, err := c.disks.claim(entry.Disk)
	if err != nil {
		return entry, err
	}
	if entry.Disk != "" {
		// Without the mark, a copy of the store could take the table for its own.
		if err := storedir.MarkDisk(c.fs, c.dir, entry.Disk); err != nil {
			return entry, withoutDoubt(err)
		}
	}
	// Without its disk's reserve, a table could not be trimmed once that disk is full.
	if err := disk.reserve.Refill(); err != nil {
		return entry, err
	}
	if err := vfs.MakeDir(c.fs, dir); err != nil {
		return entry, err
	}
	// Whatever becomes of the files, the table is not listed yet.
	return entry, withoutDoubt(partition.Create(c.env, dir, meta))
}

// checkNoStoreLocked refuses to start using an extra disk that is another store's own directory.
func (c *catalog) checkNoStoreLocked(disk string) error {
	if disk == "" || slices.Contains(c.list.Manifest().Disks(), disk) {
		return nil
	}
	_, err := c.fs.Stat(filepath.Join(disk, manifest.File))
	if vfs.Missing(err) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("%w: the extra disk %s is a store of its own; give another directory in ExtraDirs", errs.ErrLocked, disk))
}

func withoutDoubt(err error) error {
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		return errors.New("the table was not created: " + err.Error())
	}
	return err
}

// sameDir reports whether two keys share a directory where names ignore letter case.
func sameDir(a, b manifest.Key) bool { return strings.EqualFold(a.String(), b.String()) }

// checkVacantLocked refuses to create a table over, or beside, records that the manifest does not list.
func (c *catalog) checkVacantLocked(entry manifest.Entry) error {
	dir := entry.Dir(c.dir)
	names, err := c.fs.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if i := slices.IndexFunc(c.list.Manifest().Tables, func(e manifest.Entry) bool { return sameDir(e.Key, entry.Key) }); i >= 0 && len(names) > 0 {
		other := c.list.Manifest().Tables[i]
		if meta, err := logmeta.Read(c.fs, dir); err == nil && meta.ID == other.ID {
			return fmt.Errorf("%w: this file system takes %s for the existing table %s; choose a name that differs by more than letter case",
				errs.ErrInvalid, entry.Name, other.Name)
		}
	}
	written, statErr := partition.WasWritten(c.fs, dir, names)
	if written {
		return fmt.Errorf("%w: %s holds a log that %s does not list; move it away, or %s",
			errs.ErrCorrupt, dir, manifest.File, segment.Remedy)
	}
	return cmp.Or(statErr, err)
}

// unlist drops a table from the manifest. Its files stay until noteClosed.
func (c *catalog) unlist(name string) (dropped []manifest.Entry, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	named := func(e manifest.Entry) bool { return e.Name == name }
	for _, e := range c.list.Manifest().Tables {
		if named(e) {
			dropped = append(dropped, e)
		}
	}
	for _, e := range dropped {
		if _, err := c.disks.claim(e.Disk); errors.Is(err, errs.ErrLocked) {
			return nil, err
		}
	}
	if len(dropped) == 0 {
		return nil, c.errNoTable(manifest.Key{Name: name})
	}
	err = c.updateLocked(func(mf *manifest.Manifest) {
		mf.Tables, mf.Dropped = slices.DeleteFunc(mf.Tables, named), append(mf.Dropped, dropped...)
	})
	if err == nil {
		c.closing = append(c.closing, name)
	}
	return dropped, err
}

// noteClosed says that no table of an unlisted name is open any more.
func (c *catalog) noteClosed(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = slices.DeleteFunc(c.closing, func(n string) bool { return n == name })
}

// finishDrops removes the files of dropped tables. Windows refuses while a reader still has one
// mapped, so it is tried again at each check.
func (c *catalog) finishDrops() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.finishDropsLocked()
}

func (c *catalog) finishDropsLocked() (err error) {
	if len(c.list.Manifest().Dropped) == 0 || c.checkLocked() != nil {
		return nil
	}
	var left []manifest.Entry
	for _, entry := range c.list.Manifest().Dropped {
		if slices.Contains(c.closing, entry.Name) {
			left = append(left, entry)
		} else if removeErr := c.removeFiles(entry); removeErr != nil {
			left, err = append(left, entry), errors.Join(err, removeErr)
		}
	}
	if len(left) == len(c.list.Manifest().Dropped) {
		return err
	}
	return errors.Join(err, c.updateLocked(func(mf *manifest.Manifest) { mf.Dropped = left }))
}

// removeFiles leaves alone a disk that is another store's: this store is a copy, and the files are not its own.
func (c *catalog) removeFiles(dropped manifest.Entry) error {
	_, err := c.disks.claim(dropped.Disk)
	if errors.Is(err, errs.ErrLocked) {
		return nil
	}
	if err != nil {
		return err
	}
	return vfs.RemoveDir(c.fs, dropped.Dir(c.dir))
}
