package manager

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// create makes a partition's files and then lists it. A crash in between leaves an empty log that
// the next attempt replaces.
func (m *Manager) create(key manifest.Key, meta *partition.Meta) (manifest.Entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	entry := manifest.Entry{Key: key, ID: meta.ID, Disk: m.emptiestDisk()}
	if m.stopped != nil {
		return entry, m.stopped
	}
	if err := m.finishDrops(); slices.ContainsFunc(m.manifest.Dropped, func(e manifest.Entry) bool { return sameDir(e.Key, key) }) {
		return entry, fmt.Errorf("the files of the dropped table %s cannot be removed yet; close its views and try again: %w", key, err)
	}
	for _, disk := range m.disks() {
		if err := m.checkVacant(manifest.Entry{Key: key, Disk: disk}); err != nil {
			return entry, err
		}
	}
	dir := entry.Dir(m.dir)
	if err := vfs.MakeDir(m.fs, filepath.Dir(dir)); err != nil {
		return entry, err
	}
	// Without its disk's reserve, a table could not be trimmed once that disk is full.
	if err := m.reserveOn(entry.Disk).refill(); err != nil {
		return entry, err
	}
	if err := vfs.MakeDir(m.fs, dir); err != nil {
		return entry, err
	}
	if err := partition.Create(m.opts.Env, dir, meta); err != nil {
		// Whatever became of the files, the table was not listed.
		return entry, withoutDoubt(err)
	}
	return entry, m.commit(func(mf *manifest.Manifest) { mf.Tables = append(mf.Tables, entry) })
}

func withoutDoubt(err error) error {
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		return errors.New("the table was not created: " + err.Error())
	}
	return err
}

// sameDir reports whether two keys share a directory where names ignore letter case.
func sameDir(a, b manifest.Key) bool { return strings.EqualFold(a.String(), b.String()) }

func (m *Manager) disks() []string {
	return append([]string{""}, slices.DeleteFunc(slices.Clone(m.opts.ExtraDirs), func(dir string) bool { return dir == m.dir })...)
}

func (m *Manager) emptiestDisk() string {
	counts := map[string]int{}
	for _, e := range m.manifest.Tables {
		counts[e.Disk]++
	}
	return slices.MinFunc(m.disks(), func(a, b string) int { return cmp.Compare(counts[a], counts[b]) })
}

// checkVacant refuses to create a table over, or beside, records that the manifest does not list.
func (m *Manager) checkVacant(entry manifest.Entry) error {
	dir := entry.Dir(m.dir)
	names, err := m.fs.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if i := slices.IndexFunc(m.manifest.Tables, func(e manifest.Entry) bool { return sameDir(e.Key, entry.Key) }); i >= 0 && len(names) > 0 {
		other := m.manifest.Tables[i]
		if meta, err := partition.ReadMeta(m.fs, dir); err == nil && meta.ID == other.ID {
			return fmt.Errorf("%w: this file system takes %s for the existing table %s; choose a name that differs by more than letter case",
				errs.ErrInvalid, entry.Name, other.Name)
		}
	}
	written, statErr := partition.WasWritten(m.fs, dir, names)
	if written {
		return fmt.Errorf("%w: %s holds a log that %s does not list; move it away, or %s",
			errs.ErrCorrupt, dir, manifest.File, segment.Remedy)
	}
	return cmp.Or(statErr, err)
}

// Drop removes every partition of a table, all or none.
func (m *Manager) Drop(name string) error {
	if err := (manifest.Key{Name: name}).Validate(); err != nil {
		return err
	}
	release, err := m.claim(name)
	if err != nil {
		return err
	}
	defer release()
	if m.opts.ReadOnly {
		return m.errReadOnly()
	}
	if m.opts.Cluster != nil {
		if replicated, err := m.dropTopic(name); !replicated {
			return err
		}
	}
	dropped, err := m.unlist(name)
	if err != nil && !errors.Is(err, errs.ErrOutcomeUnknown) {
		return err
	}
	// If the drop is in doubt, so would be any further write.
	for _, entry := range dropped {
		if t := m.forget(entry.Key); t != nil {
			m.report(t.Abandon())
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropping = slices.DeleteFunc(m.dropping, func(n string) bool { return n == name })
	if err == nil {
		m.opts.Logger.Info("dropped a table", "table", name)
		m.report(m.finishDrops())
	}
	return err
}

// unlist commits a drop. The files stay until the name leaves m.dropping.
func (m *Manager) unlist(name string) (dropped []manifest.Entry, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	named := func(e manifest.Entry) bool { return e.Name == name }
	for _, e := range m.manifest.Tables {
		if named(e) {
			dropped = append(dropped, e)
		}
	}
	if len(dropped) == 0 {
		return nil, m.errNoTable(manifest.Key{Name: name})
	}
	err = m.commit(func(mf *manifest.Manifest) {
		mf.Tables, mf.Dropped = slices.DeleteFunc(mf.Tables, named), append(mf.Dropped, dropped...)
	})
	if err == nil {
		m.dropping = append(m.dropping, name)
	}
	return dropped, err
}

// finishDrops needs mu. It removes the files of dropped tables, which Windows refuses while a
// reader still has one mapped.
func (m *Manager) finishDrops() (err error) {
	if m.stopped != nil {
		return nil
	}
	var left []manifest.Entry
	for _, entry := range m.manifest.Dropped {
		if slices.Contains(m.dropping, entry.Name) {
			left = append(left, entry)
		} else if removeErr := vfs.RemoveDir(m.fs, entry.Dir(m.dir)); removeErr != nil {
			left, err = append(left, entry), errors.Join(err, removeErr)
		}
	}
	if len(left) == len(m.manifest.Dropped) {
		return err
	}
	return errors.Join(err, m.commit(func(mf *manifest.Manifest) { mf.Dropped = left }))
}
