// Package storedir is a store's directory: whose it is, its lock, and the room that it keeps in reserve.
package storedir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/brokerdir"
	"github.com/foldlog/foldlog/internal/storage/keyindex"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/partition"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// Kind says whose a directory is.
type Kind int

// The kinds of directory.
const (
	// NoStore is missing, or holds nothing that foldlog or Kafka made. A store may be created in it.
	NoStore Kind = iota
	// Store has an intact manifest.
	Store
	// Damaged is a store whose manifest is lost or unreadable.
	Damaged
	// Broker is a Kafka broker's directory, or one of its partitions.
	Broker
	// OneLog is one table of a store, or a log of package log.
	OneLog
)

// Contents is what Inspect found.
type Contents struct {
	Kind Kind
	// Manifest is set in a Store.
	Manifest *manifest.Manifest
	// Err says why a directory of any other kind cannot be opened as a store.
	Err error
}

// Inspect decides whose dir is, and changes nothing. Opening, verifying and repairing all go by it. A
// plain file and an unfinished backup are errors, since none of them can do anything with those.
func Inspect(fsys vfs.FS, dir string) (Contents, error) {
	mf, err := manifest.Read(fsys, dir)
	if errors.Is(err, fs.ErrNotExist) {
		kind, listErr := classify(fsys, dir)
		if listErr != nil || kind != Damaged {
			return Contents{Kind: kind, Err: refusal(kind, dir)}, notADirectory(fsys, dir, listErr)
		}
		mf, err = manifest.Read(fsys, dir) // A writer elsewhere may have made the store meanwhile.
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Contents{Kind: Damaged, Err: refusal(Damaged, dir)}, nil
	case errors.Is(err, errs.ErrCorrupt):
		return Contents{Kind: Damaged, Err: fmt.Errorf("%w; %s", err, segment.Remedy)}, nil
	case err != nil:
		return Contents{}, notADirectory(fsys, dir, err)
	case mf.Unfinished:
		return Contents{}, fmt.Errorf("%w: %s is a backup that was never finished; remove it and back up again", errs.ErrCorrupt, dir)
	}
	return Contents{Kind: Store, Manifest: mf}, nil
}

// notADirectory replaces a failure to read dir by its cause, if that is that dir is a file.
func notADirectory(fsys vfs.FS, dir string, err error) error {
	if err == nil {
		return nil
	}
	if info, statErr := fsys.Stat(dir); statErr == nil && !info.IsDir {
		return fmt.Errorf("%w: %s is a file, and a store is a directory", errs.ErrInvalid, dir)
	}
	return err
}

func refusal(kind Kind, dir string) error {
	switch kind {
	case Damaged:
		return fmt.Errorf("%w: %s is missing; %s", errs.ErrCorrupt, filepath.Join(dir, manifest.File), segment.Remedy)
	case Broker:
		return fmt.Errorf("%w: %s: the directory belongs to a Kafka broker; open it read-only, or make a writable copy with 'foldlog backup'",
			errs.ErrReadOnly, dir)
	case OneLog:
		return fmt.Errorf("%w: %s is one table of a store; give the directory above it", errs.ErrInvalid, dir)
	}
	return fmt.Errorf("%w: there is no store in %s", errs.ErrNotFound, dir)
}

// classify judges a directory that has no manifest. One file of ours outweighs all signs of a broker,
// since our segments look just like Kafka's.
func classify(fsys vfs.FS, dir string) (Kind, error) {
	names, err := fsys.List(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return NoStore, nil
	case err != nil:
		return NoStore, err
	case slices.ContainsFunc(names, IsLogFile):
		return OneLog, nil
	case slices.Contains(names, ReserveFile): // It is made after the manifest, unlike the lock.
		return Damaged, nil
	}
	ours, segments := false, brokerdir.Marked(names)
	err = EachPartition(fsys, dir, func(_ manifest.Key, files []string) error {
		ours = ours || slices.ContainsFunc(files, IsLogFile)
		segments = segments || slices.ContainsFunc(files, isSegmentFile)
		return nil
	})
	switch {
	case ours:
		return Damaged, nil
	case segments:
		return Broker, err
	}
	return NoStore, err
}

// IsLogFile reports whether a file's name is one that only foldlog gives, in a log's directory.
func IsLogFile(name string) bool {
	return name == logmeta.File || name == logmeta.RecoveryFile || name == partition.WriterFile ||
		keyindex.IsIndexFile(name)
}

func isSegmentFile(name string) bool {
	_, ok := segment.ParseName(name)
	return ok
}

// EachPartition visits the directories in dir that are named like a partition's, with their files.
func EachPartition(fsys vfs.FS, dir string, visit func(key manifest.Key, files []string) error) error {
	names, err := fsys.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		key, ok := manifest.ParseKey(name)
		if !ok {
			continue
		}
		var files []string
		info, err := fsys.Stat(filepath.Join(dir, name))
		if err == nil && info.IsDir {
			files, err = fsys.List(filepath.Join(dir, name))
			if err == nil {
				err = visit(key, files)
			}
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // A writer may have dropped it.
			return err
		}
	}
	return nil
}
