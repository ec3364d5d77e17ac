package server

import (
	"cmp"
	"encoding/base64"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/engine/manager"
	"github.com/foldlog/foldlog/internal/engine/state"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// catalog shows a store's tables as topics.
type catalog struct {
	store  *manager.Manager
	logger hclog.Logger

	// changeMu lets one client at a time create, configure or drop. It is taken before mu.
	changeMu sync.Mutex

	mu     sync.RWMutex // guards served; never held across I/O
	served map[manifest.Key]*served
}

// served is an open partition, and what fetches have learnt about it.
type served struct {
	*table.Table
	clean cleanSpans
	tail  hiddenTail
}

func newCatalog(store *manager.Manager, logger hclog.Logger) *catalog {
	return &catalog{store: store, logger: logger, served: map[manifest.Key]*served{}}
}

// partition opens a partition that exists.
func (c *catalog) partition(topic string, n int32) (*served, error) {
	key := manifest.Key{Name: topic, Partition: int(n)}
	c.mu.RLock()
	p := c.served[key]
	c.mu.RUnlock()
	if p != nil && p.Closed() == nil {
		return p, nil
	}
	if err := key.Validate(); err != nil { // The store would open its own tables too.
		return nil, refuse(kerr.UnknownTopicOrPartition, "%v", err)
	}
	t, err := c.store.Existing(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	if err != nil {
		delete(c.served, key)
		return nil, err
	}
	p = c.served[key]
	if p == nil || p.Table != t {
		p = &served{Table: t}
		c.served[key] = p
	}
	return p, nil
}

// pin returns a partition and its state, for the caller to Release.
func (c *catalog) pin(topic string, n int32) (*served, *state.State, error) {
	p, err := c.partition(topic, n)
	if err != nil {
		return nil, nil, err
	}
	state, err := p.States().Pin()
	if errors.Is(err, errs.ErrClosed) {
		c.forget(manifest.Key{Name: topic, Partition: int(n)}) // Another process may have made it anew.
	}
	return p, state, err
}

func (c *catalog) forget(key manifest.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.served, key)
}

// forgetClosed lets go of the partitions that have been dropped by other means than a request.
func (c *catalog) forgetClosed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.served, func(_ manifest.Key, p *served) bool { return p.Closed() != nil })
}

// A topic is a table's partitions in rising order, at least one. Some numbers may be missing, as in
// the directory of one broker among several.
type topic []manifest.Entry

func (t topic) name() string { return t[0].Name }

// width is the number of partitions that clients are told of.
func (t topic) width() int { return t[len(t)-1].Partition + 1 }

func (t topic) has(n int) bool {
	_, ok := slices.BinarySearchFunc(t, n, func(e manifest.Entry, n int) int { return cmp.Compare(e.Partition, n) })
	return ok
}

// id changes when the table is dropped and made anew.
func (t topic) id() (id [16]byte) {
	be.PutUint64(id[:], xxhash.Sum64String(t.name()))
	be.PutUint64(id[8:], t[0].ID)
	return id
}

func (t topic) internal() bool {
	return t.name() == "__consumer_offsets" || t.name() == "__transaction_state"
}

// topics are in the order of their names.
type topics []topic

func (ts topics) named(name string) (topic, error) {
	if i, ok := slices.BinarySearchFunc(ts, name, func(t topic, name string) int { return cmp.Compare(t.name(), name) }); ok {
		return ts[i], nil
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	return nil, refuse(kerr.UnknownTopicOrPartition, "there is no table %s", name)
}

func (ts topics) withID(id [16]byte) (topic, error) {
	if i := slices.IndexFunc(ts, func(t topic) bool { return t[0].ID == be.Uint64(id[8:]) && t.id() == id }); i >= 0 {
		return ts[i], nil
	}
	return nil, refuse(kerr.UnknownTopicID, "there is no table with the id %x", id)
}

func checkName(name string) error {
	if err := (manifest.Key{Name: name}).Validate(); err != nil {
		return refuse(kerr.InvalidTopicException, "%v", err)
	}
	return nil
}

// topics lists the users' tables, whoever may read them.
func (c *catalog) topics() (all topics, err error) {
	entries, err := c.store.Entries()
	entries = slices.DeleteFunc(entries, func(e manifest.Entry) bool { return e.Key == manifest.Groups })
	for len(entries) > 0 {
		n := 1
		for n < len(entries) && entries[n].Name == entries[0].Name {
			n++
		}
		all, entries = append(all, entries[:n:n]), entries[n:]
	}
	return all, err
}

// clusterID is the same for as long as the store stays where it is. Package cluster knows this server
// by how the id starts, and refuses to keep a replica of it.
func (c *catalog) clusterID() string {
	return base64.RawURLEncoding.EncodeToString(be.AppendUint64([]byte("foldlog "), xxhash.Sum64String(c.store.Dir())))
}

// distinct drops the items whose key an earlier one has, so that a request cannot multiply the
// size of its response.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := make(map[K]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		k := key(item)
		again := seen[k]
		seen[k] = true
		return again
	})
}

// repeated returns the keys that several items have.
func repeated[T any, K comparable](items []T, key func(T) K) map[K]bool {
	twice := make(map[K]bool, len(items))
	for _, item := range items {
		_, seen := twice[key(item)]
		twice[key(item)] = seen
	}
	return twice
}
