package manager

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// This file has what only the server of Kafka's protocol asks of a store.

// Closed returns ErrClosed once the store has begun to close, and nil before.
func (m *Manager) Closed() error { return m.tables.usable() }

// Groups opens or creates the table manifest.Groups.
func (m *Manager) Groups() (*table.Table, error) {
	return m.table(manifest.Groups, &settings.Settings{})
}

// Create makes partitions of a table in one commit, and opens none. If the store has one of them
// already, it is ErrConflict. stated is for their logmeta.Meta.Stated.
func (m *Manager) Create(name string, numbers []int, s settings.Settings, stated map[string]string) error {
	l, ok := m.backend.(*local)
	if !ok {
		return fmt.Errorf("%w: the tables in %s are made by someone else", errs.ErrReadOnly, m.dir)
	}
	if err := s.Validate(); err != nil {
		return err
	}
	if err := m.tables.claim(name); err != nil {
		return err
	}
	defer m.tables.release(name)
	logs := make([]newLog, len(numbers))
	for i, n := range numbers {
		key := manifest.Key{Name: name, Partition: n}
		if err := key.Validate(); err != nil {
			return err
		}
		if _, found, _ := l.find(key); found {
			return fmt.Errorf("%w: table %s has a partition %d already", errs.ErrConflict, name, n)
		}
		logs[i] = newLog{key, logmeta.New(l.env, s)}
		logs[i].meta.Stated = stated
	}
	_, err := l.catalog.createAll(logs)
	return err
}

// relistGroups lists the table of groups again, after a release that has none has replaced the manifest.
func (c *catalog) relistGroups() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, listed := c.list.Manifest().Find(manifest.Groups); listed {
		return nil
	}
	entry := manifest.Entry{Key: manifest.Groups}
	dir := entry.Dir(c.dir)
	files, err := c.fs.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	written, err := partition.WasWritten(c.fs, dir, files)
	if !written {
		return err
	}
	meta, err := logmeta.Read(c.fs, dir)
	if err != nil {
		return err
	}
	entry.ID = meta.ID
	return c.writeLocked(c.list, entry)
}
