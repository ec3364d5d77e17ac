package manager

import (
	"cmp"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Entries lists the partitions in the store's directory, by name and number, manifest.Groups too.
func (m *Manager) Entries() ([]manifest.Entry, error) {
	if err := m.tables.usable(); err != nil {
		return nil, err
	}
	entries, err := m.backend.entries()
	return manifest.Sorted(entries), err
}

// Keys lists the users' partitions that the store has, or on a cluster could follow, by name and number.
func (m *Manager) Keys() ([]manifest.Key, error) {
	if err := m.tables.usable(); err != nil {
		return nil, err
	}
	return m.backend.keys()
}

// keysOf is backend.keys for a backend that has only what is in its directory.
func keysOf(entries []manifest.Entry, err error) ([]manifest.Key, error) {
	keys := make([]manifest.Key, 0, len(entries))
	for _, entry := range manifest.Sorted(entries) {
		if entry.Key != manifest.Groups {
			keys = append(keys, entry.Key)
		}
	}
	return keys, err
}

// Table is Partition for a table that must have only partition 0.
func (m *Manager) Table(name string, s *settings.Settings) (*table.Table, error) {
	if err := m.checkSingle(name); err != nil {
		return nil, err
	}
	return m.Partition(manifest.Key{Name: name}, s)
}

// EnsureTable is Ensure for such a table.
func (m *Manager) EnsureTable(name string, s settings.Settings) (*table.Table, error) {
	key := manifest.Key{Name: name}
	if err := cmp.Or(key.Validate(), m.checkSingle(name)); err != nil {
		return nil, err
	}
	return m.Ensure(key, s)
}

func (m *Manager) checkSingle(name string) error {
	if err := m.tables.usable(); err != nil {
		return err
	}
	several, err := m.backend.hasSeveral(name)
	if several && err == nil {
		return fmt.Errorf("%w: table %s has several partitions; open each with Partition", errs.ErrInvalid, name)
	}
	return err
}

// Partition opens or creates a partition. Settings that are not nil replace the stored ones.
func (m *Manager) Partition(key manifest.Key, s *settings.Settings) (*table.Table, error) {
	if err := key.Validate(); err != nil {
		return nil, err
	}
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
	case *stored == *s, m.kind != Local && *full == s.WithDefaults():
		return t, nil // Where the settings are someone else's, it is enough that they mean the same.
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
	if err := key.Validate(); err != nil && key != manifest.Groups {
		return nil, err
	}
	defer m.lines.AwaitSince(m.lines.Count())
	if err := m.tables.claim(key.Name); err != nil {
		return nil, err
	}
	defer m.tables.release(key.Name)
	entry, found, err := m.backend.find(key)
	if err != nil {
		return nil, err
	}
	if t := m.tables.get(key); t != nil {
		if found && t.States().Last().Set.Meta.ID == entry.ID && t.Closed() == nil {
			m.tables.setVisited(key, false)
			return t, nil
		}
		m.abandon(key) // The writer elsewhere has dropped it.
	}
	if !found {
		entry, err = m.backend.create(key, s)
		if err != nil {
			return nil, err
		}
	}
	t, err := m.open(entry)
	if err == nil {
		m.jobs.wakeFor(table.JobFlush, key)
		m.jobs.wakeFor(table.JobIndex, key)
		m.jobs.wakeFor(table.JobExpire, key)
	}
	return t, err
}

// open opens a partition whose name the caller has claimed.
func (m *Manager) open(entry manifest.Entry) (*table.Table, error) {
	t, err := m.backend.open(entry, table.Options{
		Name: entry.String(), Env: m.opts.Env, Logger: m.opts.Logger.With("table", entry.String()),
		Lines: m.lines, Cache: &m.cache, Memory: m.memory, Manual: m.opts.Manual, WindowAfter: m.opts.WindowAfter,
		CheckInterval: m.opts.CheckInterval, Cleaner: m.cleaner, Wake: func(job table.Job) { m.jobs.wakeFor(job, entry.Key) },
	})
	if err != nil {
		return nil, err
	}
	m.tables.put(entry.Key, t)
	return t, nil
}

// Drop removes every partition of a table, all or none.
func (m *Manager) Drop(name string) error {
	if err := (manifest.Key{Name: name}).Validate(); err != nil {
		return err
	}
	defer m.lines.AwaitSince(m.lines.Count())
	if err := m.tables.claim(name); err != nil {
		return err
	}
	defer m.tables.release(name)
	return m.backend.drop(name, m.abandon)
}

// abandon closes a partition that has been dropped, if it is open.
func (m *Manager) abandon(key manifest.Key) {
	t := m.tables.remove(key)
	if t == nil {
		return
	}
	if err := t.Abandon(); err != nil {
		m.opts.Logger.Warn("a dropped table did not close cleanly", "table", key.String(), "error", err)
	}
}
