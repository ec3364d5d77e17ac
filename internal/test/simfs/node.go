package simfs

import (
	"maps"
	"slices"
)

// A node is a file or a directory.
type node struct {
	content // of a file

	// Of a directory. Invariant: entries is synced with every one of changes applied.
	entries map[string]*node
	synced  map[string]*node
	changes []change

	allocated int64 // sectors; a file that was only truncated upwards has a hole beyond them
	id        uint64
	edits     int64 // It counts writes and truncations.
	removed   bool
	users     int // open files, mappings and locks
	mappings  []*mapping
	locked    bool
}

// A change to a directory survives a power cut whole or not at all. It gives node the name to, in
// place of any that it had; an empty one removes it.
type change struct {
	node *node
	to   string
}

func newDir() *node { return &node{entries: map[string]*node{}, allocated: 1} }

func (n *node) isDir() bool { return n.entries != nil }

func (c change) apply(entries map[string]*node) {
	maps.DeleteFunc(entries, func(_ string, n *node) bool { return n == c.node })
	if c.to != "" {
		entries[c.to] = c.node
	}
}

// relink moves child from one name to another, of which either may be empty.
func (n *node) relink(child *node, from, to string) {
	delete(n.entries, from)
	if to != "" {
		n.entries[to] = child
	}
	n.changes = append(n.changes, change{child, to})
}

func (n *node) syncEntries() {
	if len(n.changes) > 0 {
		n.synced, n.changes = maps.Clone(n.entries), nil
	}
}

func (n *node) sectorsBelow() int64 {
	var total int64
	for _, child := range n.entries {
		total += child.allocated + child.sectorsBelow()
	}
	return total
}

// clone copies n and all that a power cut could bring back under it.
func (n *node) clone(copies map[*node]*node) *node {
	if twin, ok := copies[n]; ok {
		return twin
	}
	twin := &node{allocated: n.allocated}
	copies[n] = twin
	if !n.isDir() {
		twin.content = n.content.clone()
		return twin
	}
	cloneAll := func(entries map[string]*node) map[string]*node {
		twins := make(map[string]*node, len(entries))
		for name, child := range entries {
			twins[name] = child.clone(copies)
		}
		return twins
	}
	twin.entries, twin.synced = cloneAll(n.entries), cloneAll(n.synced)
	for _, c := range n.changes {
		twin.changes = append(twin.changes, change{c.node.clone(copies), c.to})
	}
	return twin
}

// survivor returns what a power cut leaves of n.
func (n *node) survivor(l luck) *node {
	if !n.isDir() {
		left := n.content.survivor(l)
		return &node{content: left, allocated: sectorsFor(left.size())}
	}
	dir := newDir()
	maps.Copy(dir.entries, n.synced)
	for _, c := range n.changes {
		if l.survives(l.names) {
			c.apply(dir.entries)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dir.entries)) {
		dir.entries[name] = dir.entries[name].survivor(l)
	}
	dir.synced = maps.Clone(dir.entries)
	return dir
}
