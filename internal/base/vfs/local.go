package vfs

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/foldlog/foldlog/internal/base/errs"
)

// remotePath matches a path whose first element ends in a colon. That is s3://bucket, also once
// filepath.Join has made it s3:/bucket or, on Windows, .\s3:\bucket, and scp's host:/dir. One letter is a drive.
var remotePath = regexp.MustCompile(`^(\.\\)?[^/\\]{2,}:[/\\]`)

// CheckLocal returns ErrInvalid if a user's dir looks like a URL. The operating system would take it
// for a relative path, and the data would stay on a disk that the user believes it has left. Call it
// before filepath.Abs, which hides the evidence.
func CheckLocal(dir string) error {
	if remotePath.MatchString(dir) {
		return fmt.Errorf("%w: %s looks like a URL or a place on another host, and only a directory will do; "+
			"give a local or mounted one, or ./%[2]s for a directory of that name", errs.ErrInvalid, dir)
	}
	return nil
}

// Vacant reports whether a directory with these names counts as empty. The root of a new volume
// does, although its file system keeps lost+found there.
func Vacant(names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return name != "lost+found" })
}
