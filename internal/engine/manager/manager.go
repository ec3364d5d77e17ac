// Package manager is a store: its tables and their disks, and the only goroutines that run the
// tables' background steps.
//
// A Manager has no exported field, because package store gives it out under a type of its own.
package manager

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/budget"
	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/logqueue"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// Kind says where a store's tables are, and who writes them.
type Kind int

// The kinds of store.
const (
	Local    Kind = iota // This process writes it.
	Followed             // Another process may write it.
	Broker               // It is a Kafka broker's directory.
	Replica              // It copies topics of a Kafka cluster.
)

// Manager is an open store.
//
// It hands out one Table for each partition, and lets one caller at a time open or drop a name. What
// the partitions are, and how one is made, opened and dropped, it asks of a backend, which Open
// chooses once.
type Manager struct {
	opts    Options
	dir     string
	kind    Kind
	backend backend
	tables  *openTables
	jobs    *scheduler
	lines   *logqueue.Queue
	files   *budget.Pool

	cache   partition.Cache
	memory  *state.Memory
	cleaner *cleaner.Cleaner
	closing sync.Once

	archives archives
}

// A backend is what differs between the kinds of store. The manager has claimed the table's name
// before it calls create, open or drop.
type backend interface {
	// entries lists the partitions that the directory has now, in any order.
	entries() ([]manifest.Entry, error)
	// find looks one up.
	find(key manifest.Key) (_ manifest.Entry, found bool, _ error)
	// keys lists the partitions that could be opened, by name and number.
	keys() ([]manifest.Key, error)
	// hasSeveral reports whether a table has any partition but 0.
	hasSeveral(name string) (bool, error)

	// create makes a partition that find has not found. With nil settings it makes no new table.
	create(key manifest.Key, s *settings.Settings) (manifest.Entry, error)
	open(entry manifest.Entry, opts table.Options) (*table.Table, error)
	// drop removes a table. It calls abandon for each partition before it removes the files.
	drop(name string, abandon func(manifest.Key)) error

	// check is the backend's part of Manager.Check.
	check(m *Manager)
	// interrupt ends the calls that wait for a cluster. close follows once every table is closed.
	interrupt()
	close() error
}

// Open opens the store in dir.
func Open(dir string, opts Options) (m *Manager, err error) {
	if err := errors.Join(opts.complete(), absolute(&dir)); err != nil {
		return nil, err
	}
	if !opts.ReadOnly {
		opts.Env, err = storedir.KeepOwner(opts.Env, dir)
		if err != nil {
			return nil, err
		}
	}
	files := budget.NewPool(opts.Env.FS, opts.OpenFiles, opts.Mappings)
	opts.Env.FS = files
	lines := new(logqueue.Queue)
	defer lines.AwaitSince(0)
	opts.Logger = lines.Wrap(opts.Logger)
	m = &Manager{
		opts: opts, files: files, lines: lines, dir: dir, tables: newOpenTables(dir), memory: state.NewMemory(opts.IndexMemory),
		cleaner: cleaner.New(opts.Env.Clock, opts.CleanerMemory, opts.CleanerThreads, opts.CleanerRate),
	}
	m.jobs = newScheduler(m.tables)
	here := place{dir: dir, env: opts.Env, fs: opts.Env.FS, logger: opts.Logger}
	switch {
	case opts.ReadOnly:
		m.backend, m.kind, err = openReadOnly(here, opts.ExtraDirs)
	case opts.Cluster != nil:
		m.kind = Replica
		m.backend, err = openReplicas(here, opts.ExtraDirs, opts.Cluster)
	default:
		m.backend, err = openLocal(here, opts.ExtraDirs)
	}
	if err != nil {
		return nil, err
	}
	if !opts.Manual {
		m.jobs.every(opts.CheckInterval, m.Check)
		if !opts.ReadOnly {
			m.jobs.startWorkers(opts.CleanerThreads)
		}
	}
	return m, nil
}

// Dir is the store's own directory.
func (m *Manager) Dir() string { return m.dir }

// Kind says what kind of store it is.
func (m *Manager) Kind() Kind { return m.kind }

// Options returns the store's options, with defaults.
func (m *Manager) Options() Options { return m.opts }

// Opened returns the tables that are open, in the order of their names.
func (m *Manager) Opened() []*table.Table { return m.tables.all() }

// Given is Opened less the tables that are open only for their upkeep, which may be closed at any moment.
func (m *Manager) Given() []*table.Table { return m.tables.allGiven() }

// Check is the store's own step, run every CheckInterval. It wakes every job, since time alone can
// make work due.
func (m *Manager) Check() {
	m.jobs.wakeAll()
	if m.tables.usable() == nil {
		m.backend.check(m)
	}
	// A reader's descriptors are what keeps the files that the writer removes.
	if !m.opts.ReadOnly {
		m.files.CloseIdle()
	}
}

// Close closes every table and stops every goroutine. A second call waits for the first, and does nothing.
func (m *Manager) Close() (err error) {
	m.lines.AwaitSince(0) // The logger may want to write them to the store.
	defer m.lines.AwaitSince(0)
	m.closing.Do(func() {
		m.tables.refuseClaims()
		m.jobs.stop()
		m.backend.interrupt()
		m.tables.awaitClaims()
		for _, t := range m.Opened() {
			err = errors.Join(err, t.Close())
		}
		m.jobs.wait()
		err = errors.Join(err, m.backend.close())
	})
	return err
}

// A place is a store's directory and its surroundings, which every backend needs.
type place struct {
	dir    string
	env    vfs.Env
	fs     vfs.FS
	logger hclog.Logger
}

// report logs a failure that costs time or space, and no data.
func (p place) report(err error) {
	if err != nil {
		p.logger.Warn("housekeeping failed, and will be tried again", "error", err)
	}
}

func (p place) errNoTable(key manifest.Key) error {
	if key.Partition == 0 {
		return fmt.Errorf("%w: there is no table %s in %s", errs.ErrNotFound, key.Name, p.dir)
	}
	return fmt.Errorf("%w: there is no partition %d of table %s in %s", errs.ErrNotFound, key.Partition, key.Name, p.dir)
}

// checkID refuses a directory that holds another table than the one listed.
func (p place) checkID(entry manifest.Entry) error {
	meta, err := logmeta.Read(p.fs, entry.Dir(p.dir))
	if err == nil && meta.ID != entry.ID {
		return fmt.Errorf("%w: %s holds another table than the one that %s lists; check that the right disk is mounted, or %s",
			errs.ErrCorrupt, entry.Dir(p.dir), manifest.File, segment.Remedy)
	}
	return err
}
