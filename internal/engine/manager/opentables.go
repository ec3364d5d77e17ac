package manager

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/notify"
	"github.com/foldlog/foldlog/internal/engine/table"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// openTables is the tables that a store has open, and the names that are being opened or dropped. Its
// lock is never held across I/O: a slow opening claims its name, and delays no other.
type openTables struct {
	dir      string
	released notify.Signal

	mu      sync.Mutex
	byKey   map[manifest.Key]*table.Table
	visited map[manifest.Key]bool // These are open only for their upkeep: no caller has them.
	claimed map[string]bool
	closed  bool
}

func newOpenTables(dir string) *openTables {
	return &openTables{dir: dir, byKey: map[manifest.Key]*table.Table{}, visited: map[manifest.Key]bool{}, claimed: map[string]bool{}}
}

func (o *openTables) get(key manifest.Key) *table.Table {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byKey[key]
}

func (o *openTables) put(key manifest.Key, t *table.Table) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.byKey[key] = t
}

// remove returns the open table of a key, if any, which is then no longer the store's.
func (o *openTables) remove(key manifest.Key) *table.Table {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := o.byKey[key]
	delete(o.byKey, key)
	delete(o.visited, key)
	return t
}

// setVisited says whether an open table is one that no caller has.
func (o *openTables) setVisited(key manifest.Key, visited bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.visited[key] = visited
}

// given reports whether a caller has the table.
func (o *openTables) given(key manifest.Key) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.byKey[key] != nil && !o.visited[key]
}

func (o *openTables) keys() []manifest.Key {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Collect(maps.Keys(o.byKey))
}

// all returns the tables in the order of their names.
func (o *openTables) all() []*table.Table {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.SortedFunc(maps.Values(o.byKey), func(a, b *table.Table) int { return cmp.Compare(a.Name(), b.Name()) })
}

// allGiven returns the tables that a caller has, in no order.
func (o *openTables) allGiven() (given []*table.Table) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for key, t := range o.byKey {
		if !o.visited[key] {
			given = append(given, t)
		}
	}
	return given
}

// usable returns ErrClosed once the store has begun to close.
func (o *openTables) usable() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.usableLocked()
}

func (o *openTables) usableLocked() error {
	if o.closed {
		return fmt.Errorf("%w: the store in %s is no longer open", errs.ErrClosed, o.dir)
	}
	return nil
}

// claim waits until no one else is opening or dropping the name. The caller must then release it.
func (o *openTables) claim(name string) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.claimed[name] {
		o.awaitReleaseLocked()
	}
	if err := o.usableLocked(); err != nil {
		return err
	}
	o.claimed[name] = true
	return nil
}

func (o *openTables) release(name string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.claimed, name)
	o.released.Wake()
}

func (o *openTables) awaitReleaseLocked() {
	released := o.released.Next()
	o.mu.Unlock()
	<-released
	o.mu.Lock()
}

func (o *openTables) refuseClaims() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}

func (o *openTables) awaitClaims() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for len(o.claimed) > 0 {
		o.awaitReleaseLocked()
	}
}
