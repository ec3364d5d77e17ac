//go:build unix

package auth

import (
	"io/fs"
	"os"
	"syscall"
)

// keepOwner gives a file the owner of the one that it replaces. After an edit under sudo, the server
// could otherwise no longer read it.
func keepOwner(next *os.File, old fs.FileInfo) error {
	stat, ok := old.Sys().(*syscall.Stat_t)
	if !ok {
		return nil
	}
	return next.Chown(int(stat.Uid), int(stat.Gid))
}
