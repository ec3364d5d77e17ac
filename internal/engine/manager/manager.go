// Package manager is a store: its lock, its tables and their disks, and the goroutines that run
// the tables' background steps.
//
// A Manager has no exported field, because package store gives it out under a type of its own.
package manager

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/cleaner"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Limits has the fields of store.Options, which documents them, so that each converts to the other.
type Limits struct {
	ReadOnly       bool
	Logger         hclog.Logger
	ExtraDirs      []string
	CheckInterval  time.Duration
	CleanerThreads int
	CleanerMemory  int64
	CleanerRate    int64
}

// Options are a user's, and those that only this module may set.
type Options struct {
	Limits
	// Env is the real one if its FS is nil.
	Env vfs.Env
	// Manual starts no goroutine: the caller runs the tables' steps.
	Manual bool
	// Cluster, if set, makes the store a replica, which is never ReadOnly. Close closes it.
	Cluster Cluster
}

const maxCleanerThreads = 256

func (o *Options) complete() error {
	for name, value := range map[string]int64{
		"CheckInterval": int64(o.CheckInterval), "CleanerThreads": int64(o.CleanerThreads),
		"CleanerMemory": o.CleanerMemory, "CleanerRate": o.CleanerRate,
	} {
		if value < 0 {
			return fmt.Errorf("%w: Options.%s is negative; leave it zero for the default", errs.ErrInvalid, name)
		}
	}
	if o.CleanerThreads > maxCleanerThreads {
		return fmt.Errorf("%w: Options.CleanerThreads is %d; use at most %d", errs.ErrInvalid, o.CleanerThreads, maxCleanerThreads)
	}
	o.CheckInterval = cmp.Or(o.CheckInterval, 15*time.Second)
	o.CleanerThreads = cmp.Or(o.CleanerThreads, 1)
	o.CleanerMemory = cmp.Or(o.CleanerMemory, cleaner.DefaultMemory)
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	if o.Env.FS == nil {
		o.Env = vfs.System()
	}
	o.ExtraDirs = slices.Clone(o.ExtraDirs)
	for i := range o.ExtraDirs {
		if err := absolute(&o.ExtraDirs[i]); err != nil {
			return err
		}
	}
	return nil
}

// absolute keeps a directory right after the process changes its own.
func absolute(dir *string) (err error) {
	if *dir == "" {
		return fmt.Errorf("%w: a directory's name is empty; use \".\" for the current one", errs.ErrInvalid)
	}
	if err := vfs.CheckLocal(*dir); err != nil {
		return err
	}
	*dir, err = filepath.Abs(*dir)
	return err
}

// Manager is an open store.
type Manager struct {
	opts    Options
	fs      vfs.FS
	dir     string
	cache   partition.Cache
	cleaner *cleaner.Cleaner
	lock    io.Closer // nil if the store is read-only
	jobs    *scheduler

	isBroker bool // the manifest is then only a listing of the directory

	closeMu sync.Mutex // makes a second Close wait for the first

	// mu guards the rest. It is held across a commit of the manifest, and not while a table opens.
	mu         sync.Mutex
	manifest   *manifest.Manifest
	tables     map[manifest.Key]*table.Table
	busy       map[string]chan struct{} // names being opened or dropped; closed when that ends
	dropping   []string                 // names that are unlisted, and whose tables are still closing
	unopenable map[manifest.Entry]bool  // damaged, as far as Check has found
	reserves   map[string]*reserve      // by disk
	stopped    error                    // why the manifest must not change any more
	closed     bool
}

// Open opens the store in dir.
func Open(dir string, opts Options) (*Manager, error) {
	if err := errors.Join(opts.complete(), absolute(&dir)); err != nil {
		return nil, err
	}
	m := &Manager{
		opts: opts, fs: opts.Env.FS, dir: dir, jobs: newScheduler(),
		tables: map[manifest.Key]*table.Table{}, busy: map[string]chan struct{}{}, reserves: map[string]*reserve{},
		unopenable: map[manifest.Entry]bool{},
		cleaner:    cleaner.New(opts.Env.Clock, opts.CleanerMemory, opts.CleanerThreads, opts.CleanerRate),
	}
	open := m.openForWriting
	if opts.ReadOnly {
		open = m.openForReading
	}
	if err := open(); err != nil {
		return nil, errors.Join(err, m.unlock())
	}
	if !opts.Manual {
		m.startJobs()
	}
	return m, nil
}

// Dir is the store's own directory.
func (m *Manager) Dir() string { return m.dir }

// Options returns the store's options, with defaults.
func (m *Manager) Options() Options { return m.opts }

// Opened returns the tables that are open, in the order of their names.
func (m *Manager) Opened() []*table.Table {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Values(m.tables), func(a, b *table.Table) int { return cmp.Compare(a.Name(), b.Name()) })
}

// Close closes every table and stops every goroutine. A second call does nothing.
func (m *Manager) Close() error {
	m.closeMu.Lock()
	defer m.closeMu.Unlock()
	m.mu.Lock()
	closed := m.closed
	m.closed = true
	busy := slices.Collect(maps.Values(m.busy))
	m.mu.Unlock()
	if closed {
		return nil
	}
	m.jobs.stop()
	if m.opts.Cluster != nil {
		m.opts.Cluster.Close()
	}
	for _, done := range busy {
		<-done
	}
	var err error
	for _, t := range m.Opened() {
		err = errors.Join(err, t.Close())
	}
	m.jobs.wait()
	return errors.Join(err, m.unlock())
}

// usable needs mu.
func (m *Manager) usable() error {
	if m.closed {
		return fmt.Errorf("%w: the store in %s is no longer open", errs.ErrClosed, m.dir)
	}
	return nil
}

func (m *Manager) errReadOnly() error {
	return fmt.Errorf("%w: the store in %s was opened with ReadOnly", errs.ErrReadOnly, m.dir)
}
