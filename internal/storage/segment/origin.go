package segment

import (
	"io/fs"
	"os"

	"github.com/foldlog/foldlog/internal/base/vfs"
)

// OpenMapped opens the very file that Memory shows, for sendfile and for the caller to close. It
// returns nil if the name has gone to another file, or if that cannot be ruled out. The mapping
// keeps the file alive, so no other can have taken its identity.
func (s *Segment) OpenMapped() *os.File {
	if s.origin == nil {
		return nil
	}
	f, err := s.OpenFile(LogExt)
	if err != nil {
		return nil
	}
	if !os.SameFile(s.origin, identify(f)) {
		_ = f.Close() // It was not even read.
		return nil
	}
	return vfs.OSFile(f)
}

// identify returns nil unless the operating system can say which file f is.
func identify(f vfs.File) fs.FileInfo {
	file := vfs.OSFile(f)
	if file == nil {
		return nil
	}
	info, err := file.Stat()
	if err != nil {
		return nil
	}
	return info
}
