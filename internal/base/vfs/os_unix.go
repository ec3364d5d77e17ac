//go:build unix

package vfs

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"syscall"
)

const mapsPastEnd = true

const errNotDir = syscall.ENOTDIR

func isNoSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// descriptorLimit returns the soft limit, which Go has raised to the hard one at the start of the process.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return 0
	}
	return int(min(limit.Cur, math.MaxInt32))
}

func open(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, fileMode) }
func rename(from, to string) error                 { return os.Rename(from, to) }
func remove(name string) error                     { return os.Remove(name) }
func mkdir(name string) error                      { return os.Mkdir(name, dirMode) }
func readNames(dir *os.File) ([]string, error)     { return dir.Readdirnames(0) }

func stat(name string) (Info, error) {
	info, err := os.Stat(name)
	if err != nil {
		return Info{}, err
	}
	return describe(info, fileID(nil, info)), nil
}

type osDir struct{ *os.File }

func openDir(name string) (Dir, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	return osDir{f}, nil
}

func (d osDir) Sync() error { return classify(d.File.Sync()) }

func fileID(_ *os.File, info fs.FileInfo) FileID {
	stat := info.Sys().(*syscall.Stat_t)
	return FileID{uint64(stat.Dev), stat.Ino} //nolint:unconvert // The type differs between systems.
}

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
