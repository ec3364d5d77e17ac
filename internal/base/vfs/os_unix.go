//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

const mapsPastEnd = true

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

func rename(from, to string) error { return os.Rename(from, to) }

type osDir struct{ *os.File }

func openDir(name string) (Dir, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	return osDir{f}, nil
}

func (d osDir) Sync() error { return classify(d.File.Sync()) }

func fileID(_ string, info fs.FileInfo) FileID {
	stat := info.Sys().(*syscall.Stat_t)
	return FileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type differs between systems.
}

func openFileID(_ *os.File, info fs.FileInfo) FileID { return fileID("", info) }

func createUnnamed(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, ScratchPrefix)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
