package manager

import (
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// Cluster is where a store's tables really are, when its directory holds only their replicas. It
// is an interface so that a program that has no cluster links no Kafka client.
type Cluster interface {
	// Identify returns the cluster's id. known is the one that the directory follows, or "": then
	// another cluster is refused, and one that cannot be reached is taken to be it.
	Identify(known string) (string, error)
	// Topics lists every partition, by name and number.
	Topics() ([]manifest.Key, error)
	// Partitions returns how many a topic has, or would be created with.
	Partitions(name string) (int, error)
	// Describe makes meta that of an empty replica. If the topic is missing, it creates it with
	// meta's settings, or unless create returns ErrNotFound.
	Describe(key manifest.Key, meta *partition.Meta, create bool) error
	// Replica returns what is to feed a table.
	Replica(key manifest.Key) Replica
	// Drop deletes a topic. held describes its replica, and is zero if there is none.
	Drop(name string, held partition.Replica) error
	// Close ends the calls under way, here and in Replica.Start. Started replicas go on.
	Close()
}

// Replica keeps a table level with its partition.
type Replica interface {
	table.Remote
	// Start returns once t, whose Remote it is, can be read.
	Start(t *table.Table) error
}

// clusterFor returns the id that the manifest, which may be nil, must have in this store. It
// refuses to write to a replica as if it were a store, and the reverse.
func (m *Manager) clusterFor(mf *manifest.Manifest) (string, error) {
	switch cluster := m.opts.Cluster; {
	case cluster == nil && mf != nil && mf.Cluster != "":
		return "", fmt.Errorf("%w: %s is a replica of the Kafka cluster %s; open it with that cluster's brokers, or read-only",
			errs.ErrReadOnly, m.dir, mf.Cluster)
	case cluster == nil:
		return "", nil
	case mf == nil:
		return cluster.Identify("")
	case mf.Cluster == "":
		return "", fmt.Errorf("%w: %s holds an embedded store, not a replica; give the replica an empty directory",
			errs.ErrInvalid, m.dir)
	default:
		return cluster.Identify(mf.Cluster)
	}
}

// Keys lists the partitions that the store has, or on a cluster could follow, by name and number.
func (m *Manager) Keys() ([]manifest.Key, error) {
	entries, err := m.Entries()
	if err == nil && m.opts.Cluster != nil {
		return m.opts.Cluster.Topics()
	}
	keys := make([]manifest.Key, len(entries))
	for i := range entries {
		keys[i] = entries[i].Key
	}
	return keys, err
}

// heldReplica describes the topic that the directory has a replica of, if it has one.
func (m *Manager) heldReplica(name string) (partition.Replica, error) {
	entries, err := m.Entries()
	for _, entry := range entries {
		if entry.Name == name {
			meta, err := partition.ReadMeta(m.fs, entry.Dir(m.dir))
			if err != nil {
				return partition.Replica{}, replicaDamage(err)
			}
			return meta.Replica, nil
		}
	}
	return partition.Replica{}, err
}

// hasSeveral reports whether a topic has more than one partition. It asks the cluster only where
// there is no replica to tell.
func (m *Manager) hasSeveral(name string) (bool, error) {
	if err := (manifest.Key{Name: name}).Validate(); err != nil {
		return false, err
	}
	held, err := m.heldReplica(name)
	if err == nil && held.IsZero() {
		held.Partitions, err = m.opts.Cluster.Partitions(name)
	}
	return held.Partitions > 1, err
}

// createReplica creates the topic too, unless s is nil.
func (m *Manager) createReplica(key manifest.Key, s *settings.Settings) (manifest.Entry, error) {
	meta := partition.NewMeta(m.opts.Env, settings.Settings{})
	if s != nil {
		meta.Settings = *s
	}
	var err error
	// With the replica of a sibling, Describe can tell a topic that was made anew.
	meta.Replica, err = m.heldReplica(key.Name)
	if err == nil {
		err = m.opts.Cluster.Describe(key, meta, s != nil)
	}
	if err != nil {
		return manifest.Entry{}, err
	}
	return m.create(key, meta)
}

func (m *Manager) openReplica(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	replica := m.opts.Cluster.Replica(entry.Key)
	opts.Remote = replica
	t, err := table.Open(entry.Dir(m.dir), opts)
	if err != nil {
		return nil, replicaDamage(err)
	}
	if err := replica.Start(t); err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func replicaDamage(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("%w; as this is a replica, its whole directory can also be removed", err)
	}
	return err
}

// dropTopic deletes a topic, and reports whether a replica of it is left to drop.
func (m *Manager) dropTopic(name string) (bool, error) {
	held, err := m.heldReplica(name)
	if err == nil {
		err = m.opts.Cluster.Drop(name, held)
	}
	return err == nil && !held.IsZero(), err
}
