package brokerdir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/foldlog/foldlog/internal/base/errs"
	"github.com/foldlog/foldlog/internal/base/vfs"
	"github.com/foldlog/foldlog/internal/format/manifest"
)

// The broker's small text files: the first three beside its partitions, the others in each.
const (
	startsFile  = "log-start-offset-checkpoint"
	syncedFile  = "recovery-point-offset-checkpoint"
	cleanedFile = "cleaner-offset-checkpoint"
	epochsFile  = "leader-epoch-checkpoint"
	topicFile   = "partition.metadata"

	maxTextBytes = 64 << 20
)

// readText returns "" for a file that is missing.
func readText(fsys vfs.FS, path string) (string, error) {
	data, err := vfs.ReadFile(fsys, path, maxTextBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// readEntries returns the lines of a checkpoint that follow its version and their count. A file that
// is missing or empty has none.
func readEntries(fsys vfs.FS, path string) ([]string, error) {
	text, err := readText(fsys, path)
	text = strings.TrimSpace(text)
	if text == "" || err != nil {
		return nil, err
	}
	lines := strings.Split(strings.ReplaceAll(text, "\r", ""), "\n")
	if len(lines) < 2 || lines[0] != "0" || lines[1] != strconv.Itoa(len(lines)-2) {
		return nil, errCheckpoint(path)
	}
	return lines[2:], nil
}

func errCheckpoint(path string) error {
	return fmt.Errorf("%w: %s is no checkpoint of version 0; read a copy of the directory without that file", errs.ErrCorrupt, path)
}

// readOffset returns the offset that a checkpoint has for a partition, or else 0.
func readOffset(fsys vfs.FS, path string, key manifest.Key) (int64, error) {
	entries, err := readEntries(fsys, path)
	prefix := key.Name + " " + strconv.Itoa(key.Partition) + " "
	for _, entry := range entries {
		if number, ok := strings.CutPrefix(entry, prefix); ok {
			offset, err := strconv.ParseInt(number, 10, 64)
			if err != nil {
				return 0, errCheckpoint(path)
			}
			return offset, nil
		}
	}
	return 0, err
}

// A leaderEpoch is one leader's run of batches.
type leaderEpoch struct {
	number int32
	first  int64
}

// readOldestEpoch returns the epoch at the log's start, if the broker has noted one. It only spares a
// reader a gap, so a file that cannot be read has none.
func readOldestEpoch(fsys vfs.FS, dir string) []leaderEpoch {
	var e leaderEpoch
	if entries, _ := readEntries(fsys, filepath.Join(dir, epochsFile)); len(entries) > 0 {
		if _, err := fmt.Sscan(entries[0], &e.number, &e.first); err == nil {
			return []leaderEpoch{e}
		}
	}
	return nil
}

// readTopicID returns "" for a broker that is too old to keep one, or has yet to write it.
func readTopicID(fsys vfs.FS, dir string) (string, error) {
	text, err := readText(fsys, filepath.Join(dir, topicFile))
	_, id, _ := strings.Cut(text, "topic_id:")
	return strings.TrimSpace(id), err
}
