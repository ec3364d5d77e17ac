package manager

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// errBroker is a directory of partitions that has no manifest and none of our files.
var errBroker = errors.New("the directory belongs to a Kafka broker")

// readManifest tells apart the things that a missing manifest can mean: ErrNotFound for no store,
// errBroker, and ErrCorrupt.
func (m *Manager) readManifest() (*manifest.Manifest, error) {
	mf, err := manifest.Read(m.fs, m.dir)
	if errors.Is(err, fs.ErrNotExist) {
		if err = m.explainMissingManifest(); errors.Is(err, errs.ErrCorrupt) {
			// A writer elsewhere may have made the store meanwhile.
			if again, readErr := manifest.Read(m.fs, m.dir); readErr == nil {
				mf, err = again, nil
			}
		}
	}
	switch {
	case errors.Is(err, errs.ErrCorrupt):
		return nil, fmt.Errorf("%w; %s", err, segment.Remedy)
	case err != nil:
		if info, statErr := m.fs.Stat(m.dir); statErr == nil && !info.IsDir {
			return nil, fmt.Errorf("%w: %s is a file, and a store is a directory", errs.ErrInvalid, m.dir)
		}
		return nil, err
	case mf.Unfinished:
		return nil, fmt.Errorf("%w: %s is a backup that was never finished; remove it and back up again", errs.ErrCorrupt, m.dir)
	}
	return mf, nil
}

func (m *Manager) explainMissingManifest() error {
	verdict := fmt.Errorf("%w: there is no store in %s", errs.ErrNotFound, m.dir)
	lost := fmt.Errorf("%w: %s is missing", errs.ErrCorrupt, filepath.Join(m.dir, manifest.File))
	names, err := m.fs.List(m.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(names, reserveFile) { // It is made after the manifest.
		return lost
	}
	if brokerdir.Marked(names) {
		verdict = errBroker
	}
	for _, name := range names {
		if _, ok := manifest.ParseKey(name); !ok {
			continue
		}
		if info, err := m.fs.Stat(filepath.Join(m.dir, name)); err == nil && !info.IsDir {
			continue
		}
		files, err := m.fs.List(filepath.Join(m.dir, name))
		switch {
		case err != nil:
			return err
		case slices.Contains(files, partition.MetaFile), slices.Contains(files, partition.PointFile):
			return lost
		case slices.ContainsFunc(files, isSegmentFile):
			verdict = errBroker
		}
	}
	return verdict
}

func isSegmentFile(name string) bool {
	_, ok := segment.ParseName(name)
	return ok
}

func (m *Manager) openForReading() (err error) {
	m.manifest, err = m.readManifest()
	if errors.Is(err, errBroker) {
		m.isBroker = true
		return m.listBroker()
	}
	return err
}

func (m *Manager) openForWriting() error {
	// Look before locking, so that a directory that is refused is left as it was.
	found, err := m.readManifest()
	var cluster string
	if err == nil || errors.Is(err, errs.ErrNotFound) {
		var refusal error
		cluster, refusal = m.clusterFor(found)
		if refusal != nil {
			return refusal
		}
	}
	switch {
	case errors.Is(err, errBroker):
		return fmt.Errorf("%w: %s: %w; open it read-only, or make a writable copy with 'foldlog backup'",
			errs.ErrReadOnly, m.dir, err)
	case errors.Is(err, errs.ErrNotFound):
		err = vfs.MakeDir(m.fs, m.dir)
	}
	if err != nil {
		return err
	}
	m.lock, err = Lock(m.opts.Env, m.dir)
	if err != nil {
		return err
	}
	m.manifest, err = m.readManifest()
	if errors.Is(err, errs.ErrNotFound) {
		m.manifest = &manifest.Manifest{Cluster: cluster}
		err = manifest.Write(m.fs, m.dir, m.manifest)
	} else if err == nil && m.manifest.Cluster != cluster {
		err = fmt.Errorf("%w: another process has just made another kind of store in %s; use another directory", errs.ErrInvalid, m.dir)
	} else if err == nil {
		// The last writer may have died between replacing the manifest and syncing that.
		err = m.fs.SyncDir(m.dir)
	}
	if err != nil {
		return err
	}
	m.report(m.reserveOn("").refill())
	m.report(m.finishDrops())
	return nil
}

// report logs a failure that costs time or space, and no data.
func (m *Manager) report(err error) {
	if err != nil {
		m.opts.Logger.Warn("housekeeping failed, and will be tried again", "error", err)
	}
}

// commit needs mu. It replaces the manifest with an edited copy.
func (m *Manager) commit(edit func(*manifest.Manifest)) error {
	if m.stopped != nil {
		return m.stopped
	}
	next := m.manifest.Clone()
	edit(next)
	err := m.reserveOn("").with(func() error { return manifest.Write(m.fs, m.dir, next) })
	if err == nil {
		m.manifest = next
	} else if errors.Is(err, errs.ErrOutcomeUnknown) {
		m.stopped = fmt.Errorf("%w: the store in %s makes and drops no table since a failure (%s); check the disk, then reopen it",
			errs.ErrReadOnly, m.dir, err.Error())
	}
	return err
}
