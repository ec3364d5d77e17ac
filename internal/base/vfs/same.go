package vfs

import "os"

// SameFile reports whether a and b are known to be one file, and not two that had one name in turn.
func SameFile(a, b File) bool {
	x, errX := OSFile(a).Stat()
	y, errY := OSFile(b).Stat()
	return errX == nil && errY == nil && os.SameFile(x, y)
}
