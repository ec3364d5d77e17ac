package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/format/settings"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/tools/recordline"
	"github.com/foldlog/foldlog/store"
	"github.com/foldlog/foldlog/store/kafka"
)

// A topic is the partitions of a table that a command covers: all, or the one of --partition.
type topic struct {
	store *store.Store
	name  string
	parts []part // at least one, in order
}

type part struct {
	*store.Table
	number int
	label  int // number, or recordline.NoPartition if partition 0 is all that the table has
}

// openTopic opens a table. If it is missing, it creates it with cfg, unless that is nil.
func (a *app) openTopic(s *store.Store, name string, cfg *store.Config) (*topic, error) {
	numbers, err := a.partitionNumbers(s, name, cfg)
	if err != nil {
		return nil, err
	}
	t := &topic{store: s, name: name}
	for _, n := range numbers {
		if a.partition.given && int64(n) != a.partition.value {
			continue
		}
		p := part{number: n, label: n}
		if slices.Equal(numbers, []int{0}) {
			p.label = recordline.NoPartition
		}
		p.Table, err = s.Partition(name, n, nil)
		if err != nil {
			return nil, err
		}
		t.parts = append(t.parts, p)
	}
	if len(t.parts) == 0 {
		return nil, fmt.Errorf("%w: table %q has no partition %d; choose from %v", store.ErrNotFound, name, a.partition.value, numbers)
	}
	return t, nil
}

func (a *app) partitionNumbers(s *store.Store, name string, cfg *store.Config) ([]int, error) {
	tables, err := s.Tables()
	if numbers := partitionsOf(tables, name); err != nil || numbers != nil {
		return numbers, err
	}
	if cfg == nil && name != brokerdir.MetadataLog { // That one is never listed, and opens by its name.
		return nil, a.errUnlisted(s, name)
	}
	first := int(a.partition.value)
	if err := a.createPartition(s, name, first, cfg); errors.Is(err, store.ErrNotFound) {
		return nil, a.errNoTable(name)
	} else if err != nil {
		return nil, err
	}
	return []int{first}, nil
}

// createPartition leaves alone the settings of one that the application has made since the command looked.
func (a *app) createPartition(s *store.Store, name string, n int, cfg *store.Config) (err error) {
	if cfg == nil || a.cluster.used() {
		_, err = s.Partition(name, n, cfg)
	} else {
		_, err = (*manager.Manager)(s).Ensure(manifest.Key{Name: name, Partition: n}, settings.Settings(*cfg))
	}
	return err
}

// place is the one place that chooses the partition to which a key is written: the same as Kafka's
// Java producer would. It returns an index into t.parts.
func (t *topic) place(key string) int {
	return kafka.PartitionOf(key, len(t.parts))
}

// refuseElsewhere fails if a producer that places keys otherwise has put key outside home, where a
// write to home would leave it standing.
func (t *topic) refuseElsewhere(key string, home part) error {
	for _, p := range t.parts {
		if p.number == home.number {
			continue
		}
		if _, err := p.Get(key); err == nil {
			return usagef("key %.200q is in partition %d of table %q, though its hash places it in %d; choose one with --partition",
				key, p.number, t.name, home.number)
		} else if !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

// requireOne refuses what, which involves an offset, where offsets of several partitions are in play.
func (t *topic) requireOne(what string) error {
	if len(t.parts) > 1 {
		return usagef("table %q has %d partitions, each with its own offsets; %s needs --partition", t.name, len(t.parts), what)
	}
	return nil
}

// title names a partition in a sentence.
func (t *topic) title(p part) string {
	if p.label == recordline.NoPartition {
		return t.name
	}
	return fmt.Sprintf("%s-%d", t.name, p.number)
}

// subject starts each JSON line that is about one partition.
type subject struct {
	Table     string `json:"table"`
	Partition *int   `json:"partition,omitempty"`
}

func (t *topic) subject(p part) subject {
	if p.label == recordline.NoPartition {
		return subject{Table: t.name}
	}
	return subject{Table: t.name, Partition: &p.number}
}

func (t *topic) errNoKey(key string) error {
	return fmt.Errorf("%w: table %q has no key %.200q; 'foldlog scan %s' lists its keys", store.ErrNotFound, t.name, key, t.name)
}
