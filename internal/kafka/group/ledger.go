package group

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/commit"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/format/batch"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
)

// A Commit is how far a group has read one partition.
type Commit struct {
	Group     string `msgpack:"group"`
	Topic     string `msgpack:"topic"`
	Partition int32  `msgpack:"partition"`
	// Table is the partition's id in the manifest. A table that is made anew has another, so a commit
	// is void from the moment when its table is dropped, whoever drops it.
	Table    uint64 `msgpack:"table"`
	Offset   int64  `msgpack:"offset"`
	Metadata string `msgpack:"metadata,omitempty"`
}

const (
	groupPrefix  = "group/"
	commitPrefix = "commit/"
)

func groupKey(name string) string { return groupPrefix + name }

// commitsOf starts the keys of one group's commits, and of no other's.
func commitsOf(name string) string { return commitPrefix + url.PathEscape(name) + "/" }

func commitKey(name string, table uint64) string {
	return fmt.Sprintf("%s%016x", commitsOf(name), table)
}

// A ledger is the table manifest.Groups, which has a record for each group and each commit. A store
// has none until the first write.
type ledger struct{ store *manager.Manager }

// read calls use with the table's state, if there is a table.
func (l ledger) read(use func(*state.State) error) error {
	t, err := l.store.Existing(manifest.Groups)
	if errors.Is(err, errs.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	s, err := t.States().Pin()
	if err != nil {
		return err
	}
	defer s.Release()
	return use(s)
}

// write is atomic and durable. A nil value deletes its key.
func (l ledger) write(records ...batch.Record) error {
	if len(records) == 0 {
		return nil
	}
	t, err := l.store.Groups()
	if err != nil {
		return err
	}
	var builder batch.Builder
	builder.Reset(0, batch.None)
	now := t.Env().Clock.Now().UnixMilli()
	for i, r := range records {
		r.Offset, r.Time = int64(i), now
		builder.Add(&r)
	}
	b, err := builder.Finish()
	if err != nil {
		return err
	}
	return t.Write(context.Background(), &commit.Write{Batch: b})
}

// remove deletes keys in their order, in as many writes as it takes.
func (l ledger) remove(keys []string) error {
	const mostBytes = 4 << 20
	for len(keys) > 0 {
		var records []batch.Record
		for size := 0; len(keys) > 0 && size < mostBytes; keys = keys[1:] {
			records, size = append(records, batch.Record{Key: []byte(keys[0])}), size+len(keys[0])
		}
		if err := l.write(records...); err != nil {
			return err
		}
	}
	return nil
}

func encode[T any](key string, value T) (batch.Record, error) {
	data, err := msgpack.Marshal(value)
	return batch.Record{Key: []byte(key), Value: data}, err
}

func decode[T any](key string, data []byte) (value T, _ error) {
	if err := msgpack.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%w: record %q of table %s cannot be decoded: %w", errs.ErrCorrupt, key, manifest.Groups.Name, err)
	}
	return value, nil
}

// get returns nil for a key that has no value.
func get(s *state.State, key string) (data []byte, err error) {
	_, err = s.Get(key, s.Now(), func(r batch.Record) { data = bytes.Clone(r.Value) })
	return data, err
}

// scan visits the records whose keys have a prefix, and gives each key without it.
func scan[T any](s *state.State, prefix string, visit func(rest string, value T)) error {
	scanner := s.Scan(keyindex.Range{From: prefix, To: state.PrefixEnd(prefix)}, s.Now())
	for more := true; more; {
		var page []batch.Record
		var err error
		more, err = scanner.Page(func(r batch.Record) {
			page = append(page, batch.Record{Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		})
		if err != nil {
			return err
		}
		for _, r := range page {
			value, err := decode[T](string(r.Key), r.Value)
			if err != nil {
				return err
			}
			visit(strings.TrimPrefix(string(r.Key), prefix), value)
		}
	}
	return nil
}

// eachCommit visits the commits whose keys have a prefix, and says of each whether its table is still there.
func (l ledger) eachCommit(prefix string, visit func(c Commit, valid bool)) error {
	return l.read(func(s *state.State) error {
		// The state is pinned first, so a table that is missing here has gone, and is not yet to come.
		entries, err := l.store.Entries()
		if err != nil {
			return err
		}
		tables := make(map[uint64]bool, len(entries))
		for _, e := range entries {
			tables[e.ID] = true
		}
		return scan(s, prefix, func(_ string, c Commit) { visit(c, tables[c.Table]) })
	})
}

// validCommits returns them by group, topic and partition.
func (l ledger) validCommits(prefix string) (commits []Commit, err error) {
	err = l.eachCommit(prefix, func(c Commit, valid bool) {
		if valid {
			commits = append(commits, c)
		}
	})
	slices.SortFunc(commits, func(a, b Commit) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return commits, err
}

// ReadCommits returns the commits of every group, and needs neither a Coordinator nor a writable store.
func ReadCommits(store *manager.Manager) ([]Commit, error) {
	if kind := store.Kind(); kind == manager.Replica || kind == manager.Broker {
		return nil, nil // Their groups are Kafka's.
	}
	return ledger{store}.validCommits(commitPrefix)
}
