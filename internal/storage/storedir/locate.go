package storedir

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
)

// Locate returns the manifest of the store in dir with its extra disks where they are now, which
// after a move or a copy is not where it has them. It changes no file, and returns mf if that is right.
//
// A listed disk that is not among extraDirs gives way to one of those that holds its tables. Failing
// that, in a store that has moved, it gives way to the same path relative to the store.
func Locate(fsys vfs.FS, dir string, mf *manifest.Manifest, extraDirs []string) (*manifest.Manifest, error) {
	listed, moves := mf.Disks(), map[string]string{}
	for _, disk := range listed {
		if slices.Contains(extraDirs, disk) {
			continue
		}
		found, err := holders(fsys, mf, disk, slices.DeleteFunc(slices.Clone(extraDirs), func(d string) bool { return slices.Contains(listed, d) }))
		if relative, relErr := filepath.Rel(mf.Home, disk); err == nil && len(found) == 0 && relErr == nil && mf.Home != dir {
			found, err = holders(fsys, mf, disk, []string{filepath.Join(dir, relative)})
		}
		switch {
		case err != nil:
			return nil, err
		case len(found) > 1:
			return nil, fmt.Errorf("%w: both %s and %s hold the tables that were in %s; give only one in ExtraDirs", errs.ErrInvalid, found[0], found[1], disk)
		case len(found) == 1 && found[0] != disk:
			moves[disk] = found[0]
		}
	}
	if len(moves) == 0 {
		return mf, nil
	}
	next := mf.Clone()
	for _, entries := range [][]manifest.Entry{next.Tables, next.Dropped} {
		for i := range entries {
			entries[i].Disk = cmp.Or(moves[entries[i].Disk], entries[i].Disk)
		}
	}
	return next, nil
}

// holders returns the candidates that have any of the tables which mf lists on disk.
func holders(fsys vfs.FS, mf *manifest.Manifest, disk string, candidates []string) (found []string, _ error) {
	for _, candidate := range candidates {
		for _, entry := range slices.Concat(mf.Tables, mf.Dropped) {
			if entry.Disk != disk {
				continue
			}
			meta, err := logmeta.Read(fsys, filepath.Join(candidate, entry.String()))
			if err != nil && !errors.Is(err, errs.ErrCorrupt) {
				return nil, err
			}
			if err == nil && meta.ID == entry.ID {
				found = append(found, candidate)
				break
			}
		}
	}
	return found, nil
}
