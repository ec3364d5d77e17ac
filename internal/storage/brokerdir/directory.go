// Package brokerdir reads the directory of a Kafka broker, stopped or running, and changes nothing in it.
//
// The files say less than a table's do: no topic settings, no list of segments, no record of what
// the cleaner removed. Where that leaves a doubt, the answer is ErrGap or ErrCorrupt, never a guess.
package brokerdir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
	"github.com/foldlog/foldlog/internal/storage/logmeta"
	"github.com/foldlog/foldlog/internal/storage/segment"
)

// MetadataLog is the name of the cluster's own log, which lies among the topics and is not one.
const MetadataLog = "__cluster_metadata"

// Marked reports whether the names in a directory show, without a look into its subdirectories,
// that it is a broker's, or is one of a broker's partitions.
func Marked(names []string) bool {
	return slices.Contains(names, "meta.properties") || hasSegments(names) && !slices.Contains(names, logmeta.File)
}

// List returns the partitions in dir, or dir itself if it is one. It takes those that known lists on
// trust, since a broker can have thousands.
func List(fsys vfs.FS, dir string, known []manifest.Entry) (*manifest.Manifest, error) {
	names, err := fsys.List(dir)
	if err != nil {
		return nil, err
	}
	if hasSegments(names) {
		key, ok := manifest.ParseKey(filepath.Base(dir))
		if !ok {
			return nil, fmt.Errorf("%w: %s holds a partition's segments; name it TOPIC-NUMBER, as in orders-0", errs.ErrInvalid, dir)
		}
		return &manifest.Manifest{Tables: []manifest.Entry{{Key: key, ID: idOf(key), Disk: filepath.Dir(dir)}}}, nil
	}
	trusted := make(map[manifest.Key]bool, len(known))
	for _, entry := range known {
		trusted[entry.Key] = true
	}
	list := new(manifest.Manifest)
	for _, name := range names {
		// No key is made of a name that ends in -delete, -stray or -future.
		if key, ok := manifest.ParseKey(name); ok && (trusted[key] || mayBePartition(fsys, filepath.Join(dir, name))) {
			list.Tables = append(list.Tables, manifest.Entry{Key: key, ID: idOf(key)})
		}
	}
	return list, nil
}

// mayBePartition is true of a directory that cannot be read: opening it then says why.
func mayBePartition(fsys vfs.FS, path string) bool {
	if info, err := fsys.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir {
		return false
	}
	names, err := fsys.List(path)
	return err != nil || hasSegments(names)
}

// idOf leaves out the topic's id, which a broker writes only some time after it makes the
// directory. The lineage is what tells a topic from an earlier one of its name.
func idOf(key manifest.Key) uint64 { return max(xxhash.Sum64String(key.String()), 1) }

const (
	cleanedSuffix = ".cleaned" // the cleaner's output while it is written
	swapSuffix    = ".swap"    // and once it is whole, until it has replaced its inputs
)

// A listedFile is a file of batches that a directory lists.
type listedFile struct {
	name string
	base int64
	swap bool
}

func hasSegments(names []string) bool { return len(logFiles(names)) > 0 }

// logFiles picks from sorted names the files that may hold the log, one for each base offset, in
// order. As in a broker's own recovery, a swap file stands in for the segment of its name, unless an
// unfinished file at or below its offset shows that the cleaner had not committed.
func logFiles(names []string) (files []listedFile) {
	const digits = 20
	unfinished := ""
	for _, name := range names {
		if len(name) > digits && strings.HasSuffix(name, cleanedSuffix) {
			unfinished = name[:digits]
			break
		}
	}
	for _, name := range names {
		plain, swap := strings.CutSuffix(name, swapSuffix)
		n, ok := segment.ParseName(plain)
		if !ok || n.Ext != segment.LogExt || n.Staged != 0 || swap && unfinished != "" && name >= unfinished {
			continue
		}
		if last := len(files) - 1; last >= 0 && files[last].base == n.Base {
			files = files[:last]
		}
		files = append(files, listedFile{name, n.Base, swap})
	}
	return files
}
