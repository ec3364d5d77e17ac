package manager

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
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
	Describe(key manifest.Key, meta *logmeta.Meta, create bool) error
	// Remote returns what is to feed a table.
	Remote(key manifest.Key) table.Remote
	// Drop deletes a topic. held describes its replica, and is zero if there is none.
	Drop(name string, held logmeta.Replica) error
	// Close ends the calls under way, here and in Remote.Start. Started replicas go on.
	Close()
}

// replicas is the backend of a store whose tables are topics. Its directory is a local store of their copies.
type replicas struct {
	*local
	cluster Cluster
}

func openReplicas(p place, extraDirs []string, cluster Cluster) (*replicas, error) {
	l, err := openForWriting(p, extraDirs, func(found *manifest.Manifest) (string, error) {
		switch {
		case found == nil:
			return cluster.Identify("")
		case found.Cluster == "":
			return "", fmt.Errorf("%w: %s holds an embedded store, not a replica; give the replica an empty directory", errs.ErrInvalid, p.dir)
		}
		return cluster.Identify(found.Cluster)
	})
	return &replicas{l, cluster}, err
}

func (r *replicas) keys() ([]manifest.Key, error) { return r.cluster.Topics() }

// held describes the topic that the directory has a replica of, if it has one.
func (r *replicas) held(name string) (logmeta.Replica, error) {
	for _, entry := range manifest.Sorted(r.catalog.tables()) {
		if entry.Name == name {
			meta, err := logmeta.Read(r.fs, entry.Dir(r.dir))
			if err != nil {
				return logmeta.Replica{}, replicaDamage(err)
			}
			return meta.Replica, nil
		}
	}
	return logmeta.Replica{}, nil
}

// hasSeveral asks the cluster only where there is no replica to tell.
func (r *replicas) hasSeveral(name string) (bool, error) {
	if err := (manifest.Key{Name: name}).Validate(); err != nil {
		return false, err
	}
	held, err := r.held(name)
	if err == nil && held.IsZero() {
		held.Partitions, err = r.cluster.Partitions(name)
	}
	return held.Partitions > 1, err
}

// create makes a replica, and the topic too unless s is nil.
func (r *replicas) create(key manifest.Key, s *settings.Settings) (_ manifest.Entry, err error) {
	meta := logmeta.New(r.env, *cmp.Or(s, &settings.Settings{}))
	// With the replica of a sibling, Describe can tell a topic that was made anew.
	meta.Replica, err = r.held(key.Name)
	if err == nil {
		err = r.cluster.Describe(key, meta, s != nil)
	}
	if err != nil {
		return manifest.Entry{}, err
	}
	return r.catalog.create(key, meta)
}

func (r *replicas) open(entry manifest.Entry, opts table.Options) (*table.Table, error) {
	if err := r.prepare(entry, &opts); err != nil {
		return nil, err
	}
	t, err := table.OpenReplica(entry.Dir(r.dir), r.cluster.Remote(entry.Key), opts)
	return t, replicaDamage(err)
}

func replicaDamage(err error) error {
	if errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("%w; as this is a replica, its whole directory can also be removed", err)
	}
	return err
}

// drop deletes the topic, and then its replica if there is one.
func (r *replicas) drop(name string, abandon func(manifest.Key)) error {
	held, err := r.held(name)
	if err == nil {
		err = r.cluster.Drop(name, held)
	}
	if err != nil || held.IsZero() {
		return err
	}
	return r.local.drop(name, abandon)
}

// check opens no table. A replica has no deadline of its own, and would fetch a topic that no one reads.
func (r *replicas) check(*Manager) {
	r.report(r.catalog.finishDrops())
	r.disks.maintain()
}

func (r *replicas) interrupt() { r.cluster.Close() }
