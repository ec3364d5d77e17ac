//go:build unix

package admin

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/foldlog/foldlog/internal/format/manifest"
)

// giveToOwner makes a file that root has made belong to the owner of the store in dir.
func giveToOwner(path, dir string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	info, err := os.Stat(filepath.Join(dir, manifest.File))
	if err != nil {
		return err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 {
		return os.Lchown(path, int(owner), -1)
	}
	return nil
}
