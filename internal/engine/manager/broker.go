package manager

import (
	"slices"

	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// IsBroker reports whether the store is a Kafka broker's directory.
func (m *Manager) IsBroker() bool { return m.isBroker }

// listBroker needs mu once the store is shared. It makes a manifest of the partitions that are there now.
func (m *Manager) listBroker() error {
	var known []manifest.Entry
	if m.manifest != nil {
		known = m.manifest.Tables
	}
	list, err := brokerdir.List(m.fs, m.dir, known)
	if err == nil {
		m.manifest = list
	}
	return err
}

// unlisted reports whether a partition opens only for whoever asks for it by name.
func (m *Manager) unlisted(entry manifest.Entry) bool {
	return m.isBroker && entry.Name == brokerdir.MetadataLog
}

func (m *Manager) followBroker(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	deleted := func() bool {
		list, err := brokerdir.List(m.fs, m.dir, nil)
		return err == nil && !slices.Contains(list.Tables, entry)
	}
	open := func() (partition.Source, error) { return brokerdir.Open(m.fs, entry.Dir(m.dir), entry.Key) }
	return m.followSource(entry.Key, opts, open, deleted)
}
