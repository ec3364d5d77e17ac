package vfs

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/windows"
)

// Unix lets a file live on without a name, and the engine leans on that for scratch files and for removed
// files that are still being read. Windows may keep a name until the last handle and mapping have gone. So
// here such a file gets a random name that starts with ScratchPrefix, is marked for deletion, and is left
// out of listings.

func scratchName(dir string) string {
	return filepath.Join(dir, ScratchPrefix+strconv.FormatUint(rand.Uint64(), 10))
}

func createUnnamed(dir string) (*os.File, error) {
	name := scratchName(dir)
	f, err := createFile(name, windows.GENERIC_READ|windows.GENERIC_WRITE, windows.CREATE_NEW, windows.FILE_FLAG_DELETE_ON_CLOSE)
	return f, named("open", name, err)
}

// remove frees a file's name at once, whoever of foldlog's processes is reading it.
func remove(name string) error {
	info, err := stat(name)
	if err == nil && info.IsDir {
		return named("remove", name, removeDir(name))
	}
	aside := scratchName(filepath.Dir(name))
	err = retry(shortWait, shortWait, func() error { return moveFile(name, aside, 0) })
	if err != nil {
		return named("remove", name, err)
	}
	err = markForDeletion(aside)
	if err == nil || Missing(err) || errors.Is(err, windows.ERROR_DELETE_PENDING) { // A listing can get there first.
		return nil
	}
	// The contents are staying, and under its own name the file will be removed again.
	if moveFile(aside, name, 0) != nil {
		return nil // It is marked after all, or the next listing sees to it.
	}
	return named("remove", name, err)
}

// markForDeletion has a file deleted now, or else when its last user lets go.
func markForDeletion(name string) error {
	if os.Remove(literal(name)) == nil {
		return nil
	}
	// The usual way can refuse a file that is mapped, and this one does not.
	f, err := createFile(name, windows.DELETE, windows.OPEN_EXISTING, windows.FILE_FLAG_DELETE_ON_CLOSE)
	if err != nil {
		return err
	}
	return f.Close()
}

// removeDir counts a directory as removed if only unnamed files keep it. It then stays, empty, and can be used again.
func removeDir(name string) error {
	names, listErr := osFS{}.List(name)
	err := retry(shortWait, 0, func() error { return os.Remove(literal(name)) })
	if errors.Is(err, windows.ERROR_DIR_NOT_EMPTY) && listErr == nil && len(names) == 0 {
		return nil
	}
	return err
}

// readNames leaves out the unnamed files. It marks them again, since a mark does not outlast a loss of power.
func readNames(dir *os.File) ([]string, error) {
	if info, err := dir.Stat(); err == nil && !info.IsDir() {
		return nil, named("readdir", dir.Name(), errNotDir)
	}
	names, err := dir.Readdirnames(0)
	return slices.DeleteFunc(names, func(name string) bool {
		unnamed := strings.HasPrefix(name, ScratchPrefix)
		if unnamed {
			_ = markForDeletion(filepath.Join(dir.Name(), name)) // It fails for one that is marked.
		}
		return unnamed
	}), err
}
