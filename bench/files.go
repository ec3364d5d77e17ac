package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// eachFile visits the files under dir, but for those that an engine removes meanwhile.
func eachFile(dir string, visit func(path string) error) error {
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			err = visit(path)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func diskUse(dir string) (size int64, err error) {
	err = eachFile(dir, func(path string) error {
		info, err := os.Stat(path)
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, err
}

// warm reads a store into the page cache. Some machines evict idle pages within seconds, and a trial
// would then measure whose turn came late.
func warm(dir string) error {
	return eachFile(dir, func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, file)
		return errors.Join(err, file.Close())
	})
}
