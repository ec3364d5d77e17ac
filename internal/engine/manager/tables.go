package manager

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Entries lists the store's partitions, by name and number.
func (m *Manager) Entries() ([]manifest.Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.refresh(); err != nil {
		return nil, err
	}
	listed := slices.DeleteFunc(slices.Clone(m.manifest.Tables), m.unlisted)
	return manifest.Sorted(listed), nil
}

// refresh needs mu. In a read-only store it rereads the manifest.
func (m *Manager) refresh() error {
	if err := m.usable(); err != nil || !m.opts.ReadOnly {
		return err
	}
	if m.isBroker {
		return m.listBroker()
	}
	mf, err := m.readManifest()
	if err == nil {
		m.manifest = mf
	}
	return err
}

// Table is Partition for a table that must have only partition 0.
func (m *Manager) Table(name string, s *settings.Settings) (*table.Table, error) {
	m.mu.Lock()
	err := m.refresh()
	several := slices.ContainsFunc(m.manifest.Tables, func(e manifest.Entry) bool { return e.Name == name && e.Partition != 0 })
	m.mu.Unlock()
	if err == nil && m.opts.Cluster != nil {
		several, err = m.hasSeveral(name)
	}
	if err != nil {
		return nil, err
	}
	if several {
		return nil, fmt.Errorf("%w: table %s has several partitions; open each with Partition", errs.ErrInvalid, name)
	}
	return m.Partition(manifest.Key{Name: name}, s)
}

// Partition opens or creates a partition. Settings that are not nil replace the stored ones.
func (m *Manager) Partition(key manifest.Key, s *settings.Settings) (*table.Table, error) {
	if s != nil {
		if err := s.Validate(); err != nil {
			return nil, err
		}
	}
	t, err := m.table(key, cmp.Or(s, &settings.Settings{}))
	if err != nil || s == nil {
		return t, err
	}
	switch stored, full := t.Settings(); {
	case stored.KeepHistory != s.KeepHistory:
		return nil, fmt.Errorf("%w: table %s has KeepHistory %t; pass that or a nil Config, or change it with Configure",
			errs.ErrInvalid, key.Name, stored.KeepHistory)
	case *stored == *s, (m.opts.ReadOnly || m.opts.Cluster != nil) && *full == s.WithDefaults():
		return t, nil
	}
	if err := t.Configure(*s); err != nil {
		return nil, err
	}
	return t, nil
}

// Existing opens a partition, or returns ErrNotFound.
func (m *Manager) Existing(key manifest.Key) (*table.Table, error) { return m.table(key, nil) }

// table creates a missing partition unless s is nil.
func (m *Manager) table(key manifest.Key, s *settings.Settings) (*table.Table, error) {
	if err := key.Validate(); err != nil {
		return nil, err
	}
	release, err := m.claim(key.Name)
	if err != nil {
		return nil, err
	}
	defer release()
	m.mu.Lock()
	err = m.refresh()
	t := m.tables[key]
	entry, listed := m.manifest.Find(key)
	m.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if t != nil {
		if listed && t.Last().Set.Meta.ID == entry.ID && t.Closed() == nil {
			return t, nil
		}
		m.report(m.forget(key).Close()) // The writer elsewhere has dropped it.
	}
	if !listed {
		switch {
		case m.opts.Cluster != nil:
			entry, err = m.createReplica(key, s)
		case s == nil || m.opts.ReadOnly:
			err = m.errNoTable(key)
		default:
			entry, err = m.create(key, partition.NewMeta(m.opts.Env, *s))
		}
		if err != nil {
			return nil, err
		}
	}
	t, err = m.open(entry)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tables[key] = t
	m.jobs.wake(table.JobFlush)
	m.jobs.wake(table.JobSnapshot)
	return t, nil
}

func (m *Manager) errNoTable(key manifest.Key) error {
	if key.Partition == 0 {
		return fmt.Errorf("%w: there is no table %s in %s", errs.ErrNotFound, key.Name, m.dir)
	}
	return fmt.Errorf("%w: there is no partition %d of table %s in %s", errs.ErrNotFound, key.Partition, key.Name, m.dir)
}

// claim waits until no one else is opening or dropping the name. Close waits for release.
func (m *Manager) claim(name string) (release func(), err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.busy[name] != nil {
		done := m.busy[name]
		m.mu.Unlock()
		<-done
		m.mu.Lock()
	}
	if err := m.usable(); err != nil {
		return nil, err
	}
	done := make(chan struct{})
	m.busy[name] = done
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.busy, name)
		close(done)
	}, nil
}

// forget returns the open table of a key, if any, which is then no longer the store's.
func (m *Manager) forget(key manifest.Key) *table.Table {
	m.mu.Lock()
	defer m.mu.Unlock()
	t := m.tables[key]
	delete(m.tables, key)
	return t
}

func (m *Manager) open(entry manifest.Entry) (t *table.Table, err error) {
	opts := table.Options{
		Name: entry.String(), Env: m.opts.Env, Logger: m.opts.Logger.With("table", entry.String()),
		Cache: &m.cache, Cleaner: m.cleaner, Wake: m.jobs.wake,
	}
	dir := entry.Dir(m.dir)
	if m.opts.ReadOnly {
		t, err = m.follow(entry, opts)
	} else if err = m.checkOwner(entry); err == nil {
		m.mu.Lock()
		reserve := m.reserveOn(entry.Disk)
		m.mu.Unlock()
		m.report(reserve.refill()) // A crash may have come while its room was in use.
		opts.WithRoom, opts.Admit = reserve.with, reserve.admitter()
		if m.opts.Cluster != nil {
			return m.openReplica(entry, opts)
		}
		t, err = table.Open(dir, opts)
	}
	return t, err
}

// checkOwner refuses a directory that holds another table than the one listed.
func (m *Manager) checkOwner(entry manifest.Entry) error {
	meta, err := partition.ReadMeta(m.fs, entry.Dir(m.dir))
	if err == nil && meta.ID != entry.ID {
		return fmt.Errorf("%w: %s holds another table than the one that %s lists; check that the right disk is mounted, or %s",
			errs.ErrCorrupt, entry.Dir(m.dir), manifest.File, segment.Remedy)
	}
	return err
}

func (m *Manager) follow(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	if m.isBroker {
		return m.followBroker(entry, opts)
	}
	dropped := func() bool {
		mf, err := manifest.Read(m.fs, m.dir)
		return err == nil && !slices.Contains(mf.Tables, entry)
	}
	open := func() (partition.Source, error) {
		if err := m.checkOwner(entry); err != nil {
			return nil, err
		}
		return partition.Follow(m.fs, entry.Dir(m.dir))
	}
	return m.followSource(entry.Key, opts, open, dropped)
}

// followSource makes a read-only table of what open returns. After any failure, then or later, gone
// tells a table that its writer has removed from one that is damaged.
func (m *Manager) followSource(key manifest.Key, opts table.Options, open func() (partition.Source, error), gone func() bool) (*table.Table, error) {
	var t *table.Table
	source, err := open()
	if err == nil {
		t, err = table.Follow(source, opts)
	}
	if err != nil && gone() {
		return nil, m.errNoTable(key)
	} else if err != nil {
		return nil, err
	}
	t.OnFailedRefresh(gone)
	return t, nil
}
