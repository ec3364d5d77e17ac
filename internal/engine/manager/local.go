package manager

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/standby"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// local is the backend of a store that this process writes. It holds the store's lock.
type local struct {
	place
	disks   *disks
	catalog *catalog

	visitor visitor
}

func openLocal(p place, extraDirs []string) (*local, error) {
	return openForWriting(p, extraDirs, func(found *manifest.Manifest) (string, error) {
		if found != nil && found.Cluster != "" {
			return "", fmt.Errorf("%w: %s is a replica of the Kafka cluster %s; open it with that cluster's brokers, or read-only",
				errs.ErrReadOnly, p.dir, found.Cluster)
		}
		return "", nil
	})
}

// openForWriting locks the store, and creates it if there is none. clusterFor is given its manifest,
// or nil, and refuses it or returns the cluster that it must name.
func openForWriting(p place, extraDirs []string, clusterFor func(*manifest.Manifest) (string, error)) (*local, error) {
	// Look before locking, so that a directory that is refused is left as it was.
	mf, err := writableManifest(p)
	if err != nil {
		return nil, err
	}
	cluster, err := clusterFor(mf)
	if err == nil && mf == nil {
		err = vfs.MakeDir(p.fs, p.dir)
	}
	if err != nil {
		return nil, err
	}
	lock, err := storedir.Lock(p.env, p.dir)
	if err != nil {
		return nil, err
	}
	if err := standby.Promote(p.env, p.logger, p.dir); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	listed, err := loadOrCreateManifest(p, cluster)
	if err == nil {
		mf, err = storedir.Locate(p.fs, p.dir, listed, extraDirs)
	}
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	l := &local{place: p, disks: newDisks(p, lock, extraDirs)}
	l.catalog = &catalog{place: p, disks: l.disks, list: manifest.NewWriter(mf)}
	l.disks.own.reserve.Cover(mf.Size())
	l.report(l.disks.own.reserve.Refill())
	for _, disk := range mf.Disks() {
		_, _ = l.disks.claim(disk) // Whoever needs the disk meets the error again.
	}
	if mf != listed || mf.Home != p.dir && len(mf.Disks()) > 0 {
		l.report(l.catalog.saveLocations())
	}
	l.report(l.catalog.finishDrops())
	l.report(l.catalog.relistGroups())
	return l, nil
}

// writableManifest returns nil for a directory in which a store may be created.
func writableManifest(p place) (*manifest.Manifest, error) {
	found, err := storedir.Inspect(p.fs, p.dir)
	if err != nil || found.Kind == storedir.NoStore {
		return nil, err
	}
	return found.Manifest, found.Err
}

func loadOrCreateManifest(p place, cluster string) (*manifest.Manifest, error) {
	mf, err := writableManifest(p)
	switch {
	case err != nil:
		return nil, err
	case mf == nil:
		mf = &manifest.Manifest{Cluster: cluster}
		return mf, manifest.Write(p.fs, p.dir, mf)
	case mf.Cluster != cluster:
		return nil, fmt.Errorf("%w: another process has just made another kind of store in %s; use another directory", errs.ErrInvalid, p.dir)
	}
	// The last writer may have died between replacing the manifest and syncing that.
	return mf, p.fs.SyncDir(p.dir)
}

func (l *local) entries() ([]manifest.Entry, error) { return l.catalog.tables(), nil }
func (l *local) keys() ([]manifest.Key, error)      { return keysOf(l.entries()) }

func (l *local) find(key manifest.Key) (manifest.Entry, bool, error) {
	entry, found := l.catalog.find(key)
	return entry, found, nil
}

func (l *local) hasSeveral(name string) (bool, error) {
	return l.catalog.hasSeveral(name), nil
}

func (l *local) create(key manifest.Key, s *settings.Settings) (manifest.Entry, error) {
	if s == nil {
		return manifest.Entry{}, l.errNoTable(key)
	}
	return l.catalog.create(key, logmeta.New(l.env, *s))
}

func (l *local) open(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	if err := l.prepare(entry, &opts); err != nil {
		return nil, err
	}
	return table.Open(entry.Dir(l.dir), opts)
}

// prepare checks that a table's directory is its own, and gives it its disk's reserve.
func (l *local) prepare(entry manifest.Entry, opts *table.Options) error {
	disk, err := l.disks.claim(entry.Disk)
	if errors.Is(err, errs.ErrLocked) {
		return err
	}
	// Of a disk that is not there, checkID has more to say.
	if err := cmp.Or(l.checkID(entry), err); err != nil {
		return err
	}
	if err := l.disks.checkHeld(disk); errors.Is(err, vfs.ErrGone) {
		return fmt.Errorf("%w: %w; reopen the store", errs.ErrReadOnly, err)
	}
	l.report(disk.reserve.Refill()) // A crash may have come while its room was in use.
	opts.Reserve, opts.CheckStore = disk.reserve, func() error { return l.disks.checkHeld(disk) }
	return nil
}

func (l *local) drop(name string, abandon func(manifest.Key)) error {
	dropped, err := l.catalog.unlist(name)
	if err != nil && !errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	// If the drop is in doubt, so would be any further write.
	for _, entry := range dropped {
		abandon(entry.Key)
	}
	if err != nil {
		return err
	}
	l.logger.Info("dropped a table", "table", name)
	l.catalog.noteClosed(name)
	l.report(l.catalog.finishDrops())
	return nil
}

// check visits the tables that no one has, since their deadlines hold all the same.
func (l *local) check(m *Manager) {
	if err := l.catalog.check(); errors.Is(err, vfs.ErrGone) {
		return
	}
	l.report(l.catalog.finishDrops())
	l.visitor.visitDue(m, l.catalog.tables())
	l.disks.maintain()
}

func (l *local) interrupt() {}

func (l *local) close() error {
	if err := l.catalog.check(); errors.Is(err, vfs.ErrGone) {
		return errors.Join(err, l.disks.close())
	}
	return l.disks.close()
}
