package vfs

// SameFile reports whether a and b are known to be one file, and not two that had one name in turn.
func SameFile(a, b File) bool {
	x, errX := a.Info()
	y, errY := b.Info()
	return errX == nil && errY == nil && x.ID == y.ID && x.ID != FileID{}
}

// SameDir reports whether two paths are known to lead to one directory.
func SameDir(fsys FS, a, b string) bool {
	if a == b {
		return true
	}
	x, errX := fsys.Stat(a)
	y, errY := fsys.Stat(b)
	return errX == nil && errY == nil && x.ID == y.ID && x.ID != FileID{}
}
