package vfs

import "os"

// SameFile reports whether a and b are known to be one file, and not two that had one name in turn.
func SameFile(a, b File) bool {
	x, errX := OSFile(a).Stat()
	y, errY := OSFile(b).Stat()
	return errX == nil && errY == nil && os.SameFile(x, y)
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
