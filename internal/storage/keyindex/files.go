package keyindex

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/storage/locator"
	"github.com/foldlog/foldlog/internal/storage/partition"
)

// RunPrefix starts the name of a run's file, and its id follows. A name is never used again, because Windows
// cannot replace a file that is mapped.
const RunPrefix = "foldlog.run."

// RunName is the name of the file of the run that has an id.
func RunName(id uint64) string { return fmt.Sprintf("%s%016x", RunPrefix, id) }

// IsRunFile reports whether a name is that of a finished run, of any format.
func IsRunFile(name string) bool {
	return (strings.HasPrefix(name, RunPrefix) || strings.HasPrefix(name, OldFilePrefix)) && !strings.HasSuffix(name, vfs.TempSuffix)
}

// IsIndexFile reports whether a name is that of a run or a locator, finished or not.
func IsIndexFile(name string) bool {
	return slices.ContainsFunc([]string{RunPrefix, OldFilePrefix, locator.FilePrefix, vfs.ScratchPrefix},
		func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// Open opens a run, of which it reads only the header and the directory.
func Open(fsys vfs.FS, path string) (r *Run, err error) {
	name := filepath.Base(path)
	if strings.HasPrefix(name, OldFilePrefix) {
		r, err = openOld(fsys, path)
	} else {
		r, err = openRun(fsys, path)
	}
	if err != nil {
		return nil, err
	}
	r.Name = name
	return r, nil
}

func openRun(fsys vfs.FS, path string) (*Run, error) {
	f, err := fsys.Open(path)
	if err != nil {
		return nil, err
	}
	r, err := readRun(f)
	if err == nil && RunName(r.ID) != filepath.Base(path) {
		r.Release()
		err = fmt.Errorf("%w: it is another run", ErrDamaged)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// OpenAll opens the runs in dir, for the caller to release, and takes from known those that are open already. It
// gives skip the error of each that cannot be read. A lack of descriptors is no reason to rebuild, so it fails.
func OpenAll(fsys vfs.FS, dir string, known []*Run, skip func(error)) (runs []*Run, _ error) {
	const tries = 5 // A writer in another process may be merging them just now.
	for try, raced := 1, true; raced; try++ {
		names, err := fsys.List(dir)
		raced = false
		for _, name := range names {
			named := func(r *Run) bool { return r.Name == name }
			if err != nil || !IsRunFile(name) || slices.ContainsFunc(runs, named) {
				continue
			}
			if i := slices.IndexFunc(known, named); i >= 0 {
				known[i].Acquire()
				runs = append(runs, known[i])
				continue
			}
			switch r, openErr := Open(fsys, filepath.Join(dir, name)); {
			case openErr == nil:
				runs = append(runs, r)
			case errors.Is(openErr, fs.ErrNotExist):
				raced = try < tries
			case vfs.OutOfDescriptors(openErr):
				err = openErr
			default:
				skip(openErr)
			}
		}
		if vfs.OutOfDescriptors(err) {
			Release(runs)
			return nil, err
		} else if err != nil {
			skip(err)
		}
	}
	return runs, nil
}

// Chain picks the runs that together reach furthest from the start of log. With the records after them, they give
// its state. A chain that ends at or below a removed tombstone does not: it may hold the key that was deleted.
func Chain(runs []*Run, log partition.Extent) (best []*Run) {
	runs = slices.DeleteFunc(slices.Clone(runs), func(r *Run) bool { return !r.Fits(log) || r.End <= log.Start() })
	// A crash can leave a merge's inputs beside its output, which comes first here.
	slices.SortFunc(runs, func(a, b *Run) int {
		return cmp.Or(cmp.Compare(b.End, a.End), cmp.Compare(b.Generation, a.Generation), cmp.Compare(b.Start, a.Start), cmp.Compare(b.Name, a.Name))
	})
	end := log.Start()
	for i, first := range runs {
		if first.From > log.Start() {
			continue
		}
		var chain []*Run
		for i >= 0 {
			last := runs[i]
			chain = append(chain, last)
			i = slices.IndexFunc(runs, func(r *Run) bool { return r.From == last.End && r.FromLink == last.EndLink && r.End > r.From })
		}
		if reached := chain[len(chain)-1].End; reached > end {
			best, end = chain, reached
		}
	}
	if log.Meta.Cleaning.MayMissDelete(end) {
		return nil
	}
	return best
}

// Prune durably removes the index files in dir, finished or not, that keep does not accept. It lists them before it
// first calls keep.
func Prune(fsys vfs.FS, dir string, keep func(name string) bool) error {
	names, err := fsys.List(dir)
	names = slices.DeleteFunc(names, func(name string) bool { return !IsIndexFile(name) || keep(name) })
	if err != nil || len(names) == 0 {
		return err
	}
	// The name of a merge's output must be durable before those of its inputs go.
	if err := fsys.SyncDir(dir); err != nil {
		return err
	}
	for _, name := range names {
		err = errors.Join(err, vfs.Discard(fsys, filepath.Join(dir, name)))
	}
	return errors.Join(err, fsys.SyncDir(dir))
}

// RemoveAll removes every index file in dir.
func RemoveAll(fsys vfs.FS, dir string) error {
	return Prune(fsys, dir, func(string) bool { return false })
}
