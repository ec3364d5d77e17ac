package manager

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/storedir"
)

// readOnly is the backend of a directory that someone else writes: a foldlog store, or a Kafka broker.
// It looks at the directory anew for each call, since tables come and go.
type readOnly struct {
	place
	// list returns the partitions that are there now.
	list func() (*manifest.Manifest, error)
	// listExactly is list without any shortcut that trusts an earlier look.
	listExactly func() (*manifest.Manifest, error)
	// source opens one of them.
	source func(manifest.Entry) (partition.Source, error)
	// hidden is the name of a log that opens only for whoever asks for it, if there is one.
	hidden string
}

func openReadOnly(p place, extraDirs []string) (backend, Kind, error) {
	found, err := storedir.Inspect(p.fs, p.dir)
	switch {
	case err != nil:
		return nil, Followed, err
	case found.Kind == storedir.Store:
		return followStore(p, extraDirs), Followed, nil
	case found.Kind == storedir.Broker:
		b := followBroker(p)
		_, err := b.list()
		return b, Broker, err
	case found.Kind == storedir.OneLog:
		return nil, Followed, fmt.Errorf("%w: there is no store in %s, which is one table of one; give the directory above it", errs.ErrNotFound, p.dir)
	}
	return nil, Followed, found.Err
}

func followStore(p place, extraDirs []string) *readOnly {
	locate := func(mf *manifest.Manifest, err error) (*manifest.Manifest, error) {
		if err != nil {
			return nil, err
		}
		return storedir.Locate(p.fs, p.dir, mf, extraDirs)
	}
	var last manifest.Cache
	return &readOnly{
		place: p,
		list: func() (*manifest.Manifest, error) {
			return locate(last.Read(p.fs, p.dir, func() (*manifest.Manifest, error) {
				found, err := storedir.Inspect(p.fs, p.dir)
				return found.Manifest, cmp.Or(err, found.Err)
			}))
		},
		listExactly: func() (*manifest.Manifest, error) { return locate(manifest.Read(p.fs, p.dir)) },
		source: func(entry manifest.Entry) (partition.Source, error) {
			if entry.Disk != "" {
				if err := storedir.CheckDisk(p.fs, p.dir, entry.Disk); err != nil {
					return nil, err
				}
			}
			if err := p.checkID(entry); err != nil {
				return nil, err
			}
			return partition.Follow(p.fs, entry.Dir(p.dir))
		},
	}
}

func followBroker(p place) *readOnly {
	var known atomic.Pointer[[]manifest.Entry]
	known.Store(new([]manifest.Entry))
	return &readOnly{
		place: p, hidden: brokerdir.MetadataLog,
		list: func() (*manifest.Manifest, error) {
			list, err := brokerdir.List(p.fs, p.dir, *known.Load())
			if err == nil {
				known.Store(&list.Tables)
			}
			return list, err
		},
		listExactly: func() (*manifest.Manifest, error) { return brokerdir.List(p.fs, p.dir, nil) },
		source: func(entry manifest.Entry) (partition.Source, error) {
			return brokerdir.Open(p.fs, entry.Dir(p.dir), entry.Key)
		},
	}
}

func (r *readOnly) entries() ([]manifest.Entry, error) {
	list, err := r.list()
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(list.Tables), func(e manifest.Entry) bool { return e.Name == r.hidden }), nil
}

func (r *readOnly) keys() ([]manifest.Key, error) { return keysOf(r.entries()) }

func (r *readOnly) find(key manifest.Key) (manifest.Entry, bool, error) {
	list, err := r.list()
	if err != nil {
		return manifest.Entry{}, false, err
	}
	entry, found := list.Find(key)
	return entry, found, nil
}

func (r *readOnly) hasSeveral(name string) (bool, error) {
	list, err := r.list()
	return err == nil && list.HasSeveral(name), err
}

func (r *readOnly) create(key manifest.Key, _ *settings.Settings) (manifest.Entry, error) {
	return manifest.Entry{}, r.errNoTable(key)
}

func (r *readOnly) open(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	// After any failure, now or later, this tells a table that was dropped from one that is damaged.
	gone := func() bool {
		list, err := r.listExactly()
		return err == nil && !slices.Contains(list.Tables, entry)
	}
	var t *table.Table
	source, err := r.source(entry)
	if err == nil {
		t, err = table.Follow(source, gone, opts)
	}
	if err != nil && gone() {
		return nil, r.errNoTable(entry.Key)
	}
	return t, err
}

func (r *readOnly) drop(string, func(manifest.Key)) error {
	return fmt.Errorf("%w: the store in %s was opened with ReadOnly", errs.ErrReadOnly, r.dir)
}

// check catches up, which lets go of the files that the writer has deleted.
func (r *readOnly) check(m *Manager) {
	for _, t := range m.Opened() {
		_ = t.States().Refresh() // The table keeps a failure for its status.
	}
}

func (r *readOnly) interrupt()   {}
func (r *readOnly) close() error { return nil }
