package simfs

import (
	"path"
	"slices"
)

// Files returns a copy of every file's cached contents, by its path from the root, as in "/a/b".
func (d *Disk) Files() map[string][]byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	files := map[string][]byte{}
	d.root.collect("/", files)
	return files
}

func (n *node) collect(name string, files map[string][]byte) {
	if !n.isDir() {
		files[name] = slices.Clone(n.data)
	}
	for base, child := range n.entries {
		child.collect(path.Join(name, base), files)
	}
}
