//go:build !unix

package auth

import (
	"io/fs"
	"os"
)

// keepOwner has nothing to do where a file inherits its directory's rights.
func keepOwner(*os.File, fs.FileInfo) error { return nil }
