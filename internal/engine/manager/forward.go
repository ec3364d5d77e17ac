package manager

import (
	"cmp"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
)

// Owner is a store in the process that writes it.
type Owner interface {
	// Ensure and Drop are those of Manager.
	Ensure(manifest.Key, settings.Settings) error
	Drop(name string) error
	Table(manifest.Entry) table.Owner
	Close() error
}

// OpenForwarding opens a store that another process writes. It reads the files, and sends every change
// to that process, so its caller needs no second way to do anything. Close closes to.
//
// It is for the length of one command, and runs nothing in the background.
func OpenForwarding(dir string, opts StoreOptions, to Owner) (*Manager, error) {
	opts.ReadOnly = true
	m, err := Open(dir, Options{StoreOptions: opts, Manual: true})
	if err != nil {
		return nil, err
	}
	m.backend = forwarding{m.backend, to}
	return m, nil
}

// forwarding is a read-only backend that asks the writer for every change.
type forwarding struct {
	backend
	to Owner
}

func (f forwarding) create(key manifest.Key, s *settings.Settings) (manifest.Entry, error) {
	if s != nil {
		if err := f.to.Ensure(key, *s); err != nil {
			return manifest.Entry{}, err
		}
	}
	if entry, found, err := f.find(key); found || err != nil {
		return entry, err
	}
	return f.backend.create(key, nil) // It says that there is no such table.
}

func (f forwarding) open(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	t, err := f.backend.open(entry, opts)
	if err == nil {
		t.Forward(f.to.Table(entry))
	}
	return t, err
}

func (f forwarding) drop(name string, _ func(manifest.Key)) error { return f.to.Drop(name) }

func (f forwarding) close() error {
	_ = f.to.Close() // Every change has had its answer.
	return f.backend.close()
}

// Ensure opens a partition, and gives it the settings only if it has to create it. Unlike Partition,
// it spares those of a table that someone else has just made.
func (m *Manager) Ensure(key manifest.Key, s settings.Settings) (*table.Table, error) {
	if err := cmp.Or(key.Validate(), s.Validate()); err != nil {
		return nil, err
	}
	return m.table(key, &s)
}

// Closing returns a channel that is closed once Close has begun.
func (m *Manager) Closing() <-chan struct{} { return m.jobs.done }
